// Text of any size. The beginning is shown, and a button says how much is left and shows it.

import { fill, h } from "./dom.js";

const FIRST = { lines: 30, characters: 3000 };
const GROWTH = 30;

/** `pieces` is a text, or a list of [text, element name, attributes]. */
export function block(pieces, style = "code", first = FIRST) {
  const waiting = (typeof pieces === "string" ? [[pieces]] : pieces).toReversed();
  const text = h("pre");
  const more = h("button.rest", { onclick: () => show() });
  let scale = 1;

  function show() {
    let [lines, characters] = [first.lines * scale, first.characters * scale];
    while (waiting.length && lines > 0 && characters > 0) {
      const [whole, name = "span", attributes] = waiting.pop();
      const part = beginning(whole, lines, characters);
      if (part.length < whole.length) waiting.push([whole.slice(part.length), name]);
      text.append(h(name, attributes, part));
      lines -= part.split("\n").length - 1;
      characters -= part.length;
    }
    scale *= GROWTH;
    const left = waiting.reduce((sum, [each]) => sum + each.length, 0);
    const hides = (name) => waiting.some((piece) => piece[1] === name);
    const asks = hides("mark") ? ", with a part that asks" : hides("del") ? ", with removed lines" : "";
    if (left) fill(more, `Show more: ${left.toLocaleString("en")} characters are not shown${asks}`);
    else if (more === document.activeElement) fill(more, "All of it is shown");
    else more.hidden = true;
  }

  show();
  return h(`div.block.${style}`, {}, text, more);
}

export const prose = (text) => text && block(text, "prose");

export const clipped = (text, length = 200) => (text.length > length ? `${beginning(text, Infinity, length)}…` : text);

export const linesOf = (text) => text.match(/[^\n]*\n|[^\n]+/g) ?? [];

function beginning(text, lines, characters) {
  const splitsPair = text.codePointAt(characters - 1) > 0xffff;
  return linesOf(text.slice(0, characters + splitsPair))
    .slice(0, lines)
    .join("");
}
