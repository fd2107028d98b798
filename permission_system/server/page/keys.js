// The shortcuts of the whole page. Those that answer belong to the card that has the focus.

import { byId } from "./dom.js";
import * as inbox from "./inbox.js";

const help = byId("keys");
const open = (view) => () => (location.hash = view);
const KEYS = new Map([
  ["j", () => inbox.step(1)],
  ["k", () => inbox.step(-1)],
  ["c", inbox.tidy],
  ["?", () => help.showModal()],
  ["1", open("inbox")],
  ["2", open("agents")],
  ["3", open("history")],
  ["4", open("grants")],
]);

byId("show-keys").addEventListener("click", () => help.showModal());
byId("hide-keys").addEventListener("click", () => help.close());

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (event.repeat && key === "Enter" && target.matches("button")) return event.preventDefault();
  const typing = target.matches("textarea, input[type=text], input[type=password]");
  if (typing || help.open || event.ctrlKey || event.metaKey || event.altKey || !KEYS.has(key)) return;
  event.preventDefault();
  KEYS.get(key)();
});
