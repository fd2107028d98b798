// The controls of forms, questions and MCP requests. The server checks what they hold, and words the errors.
//
// A field is {node, read, blame, focus}. `read` gives undefined for no value, and `blame` shows an error beside it.

import { fill, h, hasHidden } from "./dom.js";

const SECRET =
  /pass(word|phrase|code|wd)|secret|token|credential|apikey|card number|\b(key|code|pin|pwd|otp|cv[cv]|ssn)\b/i;
const FORMATS = {
  email: "an email address",
  uri: "a web address",
  date: "a date, as YYYY-MM-DD",
  "date-time": "a date and time, as YYYY-MM-DDThh:mm:ssZ",
};

let ids = 0;

/** What the person must put right before anything is sent. `fields` has a sentence for the key of each wrong field. */
export class Incomplete extends Error {
  constructor(message, fields) {
    super(message);
    this.fields = fields;
  }
}

/**
 * `kind` is confirm, input, select or multiselect. Options are [value, label]. `limits` are in JSON Schema's words.
 * `request` is the text above all fields. A confirm that `mayBeUnset` has no value until it is ticked.
 */
export function field({ key, request, label, hint, kind, options, preset, required, limits, mayBeUnset }) {
  const id = `field-${++ids}`;
  const title = [label, required && kind !== "confirm" && h("span.hint", {}, " (required)")];
  const help = [hint, inWords(limits ?? {})].filter(Boolean).join(" · ");
  const about = help && h("p.hint", { id: `${id}-hint` }, help);
  if (kind === "confirm") {
    const { node, read } = tickBox(title, preset, mayBeUnset);
    return framed(h("div.field", {}, node, about), read);
  }
  const control =
    kind === "input"
      ? textBox({ id, ...inputAttributes(`${key} ${label} ${hint} ${request}`, limits ?? {}) }, preset ?? "")
      : choices(
          kind === "select" && !required ? [...options, [undefined, "No choice"]] : options,
          kind !== "select",
          preset,
        );
  const caption = kind === "input" ? h("label.caption", { for: id }, title) : h("legend.caption", {}, title);
  return framed(h(kind === "input" ? "div.field" : "fieldset.field", {}, caption, about, control.node), () => {
    const value = control.read();
    return value === "" && kind === "input" ? undefined : kind === "multiselect" && !value.length ? undefined : value;
  });
}

/** Makes a field of an element that holds inputs. */
export function framed(node, read) {
  const error = h("p.fault", { id: `error-${++ids}`, role: "alert" });
  const boxes = [...node.querySelectorAll("input")];
  const described = [node.querySelector("p.hint[id]")?.id, error.id].join(" ").trim();
  for (const box of boxes) box.setAttribute("aria-describedby", described);
  node.append(error);

  function blame(text) {
    fill(error, text);
    for (const box of boxes) box.ariaInvalid = text ? "true" : null;
  }
  return { node, read, blame, focus: () => (boxes.find((box) => box.checked) ?? boxes[0])?.focus() };
}

/** `fields` is a list of [key, field]. A field's `read` may throw `Incomplete`. */
export function valuesOf(fields) {
  const [values, faults] = [[], []];
  for (const [key, { read }] of fields) {
    try {
      values.push([key, read()]);
    } catch (fault) {
      faults.push([key, fault.message]);
    }
  }
  if (faults.length) throw new Incomplete(faults[0][1], Object.fromEntries(faults));
  return Object.fromEntries(values.filter(([, value]) => value !== undefined));
}

/** Whether a field with this name may hold a secret, which no draft keeps. */
export const namesSecret = (name) => SECRET.test(name.replace(/_|(?<=[a-z])(?=[A-Z])/g, " "));

/** An input cannot show invisible characters or hold a newline, so such a preset is also spelled out below it. */
export function textBox(attributes, preset = "") {
  const plain = { type: "text", autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const box = h("input", { ...plain, ...attributes });
  box.value = preset;
  const untouched = box.value;
  const read = () => (box.value === untouched ? preset : box.value);
  const exact = (hasHidden(preset) || untouched !== preset) && h("code.exact", {}, preset);
  for (const name of exact ? ["input", "change"] : []) box.addEventListener(name, () => fill(exact, read()));
  return { node: [box, exact], box, read };
}

/** For a reason or feedback, which may have several lines. */
export function textArea(attributes) {
  const fit = () => (box.rows = Math.min(box.value.split("\n").length, 8));
  const box = h("textarea", { rows: 1, enterkeyhint: "send", oninput: fit, onchange: fit, ...attributes });
  return box;
}

export function choices(options, several, preset) {
  const name = `choice-${++ids}`;
  const type = several ? "checkbox" : "radio";
  const presets = [preset ?? []].flat().map((each) => JSON.stringify(each)); // a large integer is an object
  const boxes = options.map(([value]) => h("input", { type, name, checked: presets.includes(JSON.stringify(value)) }));
  const labels = options.map(([, label], index) => h("label.choice", {}, boxes[index], h("span", {}, label)));
  const chosen = () => options.filter((_, index) => boxes[index].checked).map(([value]) => value);
  return { node: h("div.choices", {}, labels), boxes, read: () => (several ? chosen() : chosen()[0]) };
}

function tickBox(title, preset, mayBeUnset) {
  const box = h("input", { type: "checkbox", checked: preset === true });
  box.indeterminate = mayBeUnset && preset == null;
  function clear() {
    Object.assign(box, { checked: false, indeterminate: true });
    box.dispatchEvent(new Event("input", { bubbles: true }));
    box.focus();
  }
  const unset = mayBeUnset && [h("span.hint", {}, "not set"), h("button.quiet", { onclick: clear }, "Clear")];
  return {
    node: h("div.tick", {}, h("label.choice", {}, box, h("span", {}, title)), unset),
    read: () => (box.indeterminate ? undefined : box.checked),
  };
}

function inputAttributes(name, { type, format, minimum, writeOnly }) {
  const isHidden = format === "password" || writeOnly === true;
  const keypad = typeof minimum === "number" && minimum >= 0 && { integer: "numeric", number: "decimal" }[type];
  return {
    type: isHidden ? "password" : "text",
    inputmode: keypad || { email: "email", uri: "url" }[format],
    "data-secret": isHidden || namesSecret(name),
  };
}

function inWords(limits) {
  const shown = (name) => limits[name] != null && typeof limits[name] !== "boolean" && JSON.stringify(limits[name]);
  const told = (words, name) => shown(name) && `${words} ${shown(name)}`;
  function range(low, high, unit = "") {
    const both = shown(low) && shown(high) && `${shown(low)} to ${shown(high)}`;
    const words = both || told("at least", low) || told("at most", high);
    return words && words + (words.endsWith(" 1") ? unit.slice(0, -1) : unit);
  }
  const words = [
    { integer: "a whole number", number: "a number", json: "JSON" }[limits.type] ?? FORMATS[limits.format],
    range("minimum", "maximum"),
    told("greater than", "exclusiveMinimum"),
    told("less than", "exclusiveMaximum"),
    told("a multiple of", "multipleOf"),
    range("minLength", "maxLength", " characters"),
    range("minItems", "maxItems", " choices"),
    typeof limits.pattern === "string" && `matching ${limits.pattern}`,
  ];
  return words
    .filter((each) => each && typeof each === "string")
    .join(", ")
    .replace(/^./, (first) => first.toUpperCase());
}
