// An agent's initial, in a colour that follows from its name.

import { h } from "./dom.js";

export function avatar(name) {
  const letters = [...name];
  const node = h("span.avatar", { "aria-hidden": "true" }, letters[0].toUpperCase());
  node.style.setProperty(
    "--hue",
    letters.reduce((hue, letter) => (hue * 31 + letter.codePointAt(0)) % 360, 0),
  );
  return node;
}
