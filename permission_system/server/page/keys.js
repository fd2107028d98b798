// The shortcuts of the whole page. Those that answer belong to the card that has the focus.

import * as alike from "./alike.js";
import { CARD_KEYS } from "./answerable.js";
import { byId, isField } from "./dom.js";
import * as inbox from "./inbox.js";
import * as typing from "./typing.js";

const help = byId("keys");
const open = (view) => ({ kind: "page", act: () => (location.hash = view) });
const KEYS = new Map([
  ["j", { kind: "next", act: () => inbox.step(1) }],
  ["k", { kind: "previous", act: () => inbox.step(-1) }],
  ["c", { kind: "page", act: inbox.tidy }],
  ["?", { kind: "page", act: () => help.showModal() }],
  ["1", open("inbox")],
  ["2", open("agents")],
  ["3", open("history")],
  ["4", open("grants")],
]);
const SPACE = { kind: "page", act() {} }; // the browser scrolls, ticks or presses
const NO_CARD = { kind: "refused", act: () => typing.say("No card has the focus. Press j to go to the first.") };
const WRITES = /^(.|Backspace|Delete|Dead|Process|Unidentified)$/u;

let spaceWasKept = false;

byId("show-keys").addEventListener("click", () => help.showModal());
byId("hide-keys").addEventListener("click", () => help.close());

document.addEventListener("pointerdown", typing.movedOn);
document.addEventListener("keydown", (event) => {
  const isKept = !onKey(event);
  if (isKept) event.preventDefault();
  if (event.key === " ") spaceWasKept = isKept;
});
// Some browsers press a button when Space is let go, whatever became of its going down.
document.addEventListener("keyup", (event) => event.key === " " && spaceWasKept && event.preventDefault());

/** Returns whether the browser may do what it does with the key. */
function onKey({ target, key, repeat, isComposing, shiftKey, ctrlKey, metaKey, altKey }) {
  const owner = alike.shown() ?? inbox.focused();
  if (key === "Escape" && !isComposing) return !typing.reset() && !(isField(target) && owner?.leaveField());
  if (key === "Tab") typing.movedOn();
  if (isField(target) || help.open) {
    if (key === "Enter" && !shiftKey && !isComposing) {
      typing.movedOn();
      return repeat ? !owner : !owner?.sendFrom(target);
    }
    if (key === "Enter" || WRITES.test(key)) typing.typed();
    return true;
  }
  if (ctrlKey || metaKey || altKey) return true;
  const presses = target.matches("a, button, summary");
  if (key === "Enter") return !repeat && typing.enter(shiftKey, presses);
  if (!WRITES.test(key)) return true;
  const command = owner?.command(key, target) ?? commandOfPage(key, owner);
  if (repeat && command?.kind !== "next" && command?.kind !== "previous" && command !== SPACE) return false;
  return typing.press(command && { key, ...command }) && command === SPACE;
}

function commandOfPage(key, owner) {
  if (key === " ") return SPACE;
  if (!owner && CARD_KEYS.has(key)) return NO_CARD;
  return alike.shown() ? null : KEYS.get(key);
}
