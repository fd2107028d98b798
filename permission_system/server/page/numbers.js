// Typed numbers, sent with every digit. JavaScript's own would round an integer beyond 2^53.

const NUMBER = /^([+-]?)(?=\.?\d)(\d{0,1000})(?:\.(\d{0,1000}))?(?:e([+-]?\d{1,3}))?$/i;

/** Text that is no number, or that would arrive rounded, stays text. The server says what is wrong with it. */
export function numberOf(text) {
  const typed = digitsOf(text.trim());
  if (!typed) return text;
  const near = Number(text);
  if (typed.power < 0) return JSON.stringify(digitsOf(`${near}`)) === JSON.stringify(typed) ? near : text.trim();
  if (Number.isSafeInteger(near)) return near;
  return JSON.rawJSON?.(typed.digits + "0".repeat(typed.power)) ?? text;
}

/** Throws a SyntaxError for what is not JSON, and a RangeError for a number in it that would arrive rounded. */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, read) => {
    const exact = typeof value === "number" ? numberOf(read?.source ?? `${value}`) : value;
    if (typeof value === "number" && typeof exact === "string") throw new RangeError();
    return exact;
  });
}

/** The number is `digits` times ten to the `power`, with no zero at either end of the digits. */
function digitsOf(text) {
  const [isNumber, sign, whole, fraction = "", exponent = 0] = text.match(NUMBER) ?? [];
  if (!isNumber) return null;
  const all = (whole + fraction).replace(/^0+/, "");
  const digits = all.replace(/0+$/, "");
  const power = Number(exponent) - fraction.length + all.length - digits.length;
  return digits ? { digits: sign.replace("+", "") + digits, power } : { digits: "0", power: 0 };
}
