// Builds elements. Every string becomes text, with the characters that could hide or disguise it spelled out.

// The one exception is the selector that gives an emoji its colour.
const HIDDEN = /((?:(?![ \n\t]|(?<=\p{Extended_Pictographic})\ufe0f)[\p{C}\p{Z}\p{DI}\u2800]){1,500})/u;

export const byId = (id) => document.getElementById(id);

export const hasHidden = (text) => HIDDEN.test(text);

/** Attributes that are null, undefined or false are left out, and so are such children. `onname` adds a listener. */
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : spelled(`${value}`));
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (typeof child === "string") appendText(element, child);
    else if (child) element.append(child);
  }
  return element;
}

/** The hint on a control that has a shortcut. */
export const kbd = (key) => h("kbd", { "aria-hidden": "true" }, key);

/** Whether keys write in it. */
export const isField = (element) => element.matches("textarea, select, input:not([type=checkbox], [type=radio])");

export function notify(text) {
  fill(byId("notice"), text, h("button.quiet", { onclick: () => fill(byId("notice")) }, "Dismiss"));
}

export const speak = (text) => fill(byId("spoken"), text);

/** Pairs of a label and its content; a pair with no content is left out. */
export function facts(...pairs) {
  const given = pairs.filter(([, content]) => content);
  return (
    given.length > 0 &&
    h(
      "dl.facts",
      {},
      given.map(([label, content]) => [h("dt", {}, label), h("dd", {}, content)]),
    )
  );
}

function appendText(element, text) {
  text.split(HIDDEN).forEach((part, index) => {
    if (part) element.append(index % 2 ? h("span.escape", { title: "Invisible characters" }, escaped(part)) : part);
  });
}

function spelled(text) {
  return text
    .split(HIDDEN)
    .map((part, index) => (index % 2 ? escaped(part) : part))
    .join("");
}

function escaped(characters) {
  return Array.from(characters, (character) => {
    const code = character.codePointAt(0);
    const [letter, width] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
    return character === "\r" ? "\\r" : `\\${letter}${code.toString(16).padStart(width, "0")}`;
  }).join("");
}
