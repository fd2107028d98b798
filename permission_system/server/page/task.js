// What the agent was doing when it asked, and the warning that a call may leave its sandbox.

import { clipped } from "./block.js";
import { facts, h } from "./dom.js";

const BRIEF = 160; // characters

export const sandboxWarning = ({ leavesSandbox }) =>
  leavesSandbox && h("p.sandbox", { role: "note" }, "If you allow this, it may run outside the agent's sandbox.");

export function taskOf({ task, lastMessage, branch }) {
  const end = lastMessage && `…${Array.from(lastMessage).slice(-BRIEF).join("")}`; // it leads up to the question
  return facts(
    ["Task", task && folded(task, clipped(task, BRIEF))],
    ["It said", lastMessage && folded(lastMessage, end)],
    ["Branch", branch && h("code", {}, branch)],
  );
}

function folded(text, part) {
  const whole = h("p.said", {}, text);
  return text.length > BRIEF ? h("details.folded", {}, h("summary", {}, h("span", {}, part)), whole) : whole;
}
