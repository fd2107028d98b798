// A tool call that asks for permission: its input, the rules that ask, and what a grant would cover.

import { additionsOf } from "./additions.js";
import { clipped } from "./block.js";
import { facts, fill, h } from "./dom.js";
import { textArea } from "./fields.js";
import { inputOf } from "./input.js";
import { offersOf } from "./offers.js";
import { EFFECTS, isRemote } from "./wording.js";

const SOURCES = { builtin: "the built-in rules", global: "the policy that the agent's program set" };

export function approval(prompt) {
  const { offers, actions, shortcuts } = approvalAnswers(prompt, { editable: true, grants: true });
  const { question } = prompt;
  const needed = Math.max(1, ...question.asks.map((ask) => ask.approvers));
  const [once] = actions;
  const canCount = question.cwd !== null && actions.some((each) => each.weighty);
  const relabel = (isEdited) => once.relabel(isEdited ? "Allow as edited" : "Allow once");
  const additions = additionsOf(question, canCount, relabel);
  function withAdditions(answer) {
    if (answer.action === "allow") return { ...answer, ...additions.read(answer.scope) };
    const reason = [answer.reason, additions.note()].filter(Boolean).join("\n"); // a denial has no other place for it
    return { ...answer, ...(reason && { reason }) };
  }
  for (const action of actions) {
    const plain = action.answer;
    action.answer = () => withAdditions(plain());
  }
  const people = h("p.remark", { "data-tone": "wait", role: "status" });
  function update({ approvals }) {
    const given = approvals.map(({ by, note }) => (note ? `${by} (${clipped(note)})` : by)).join("; ");
    const text = `${needed} people must allow this. So far: ${given || "nobody"}`;
    if (people.textContent !== text) fill(people, text);
  }
  update(prompt);
  const editor = question.editedBy && h("p.remark", { "data-tone": "wait" }, `Edited by ${question.editedBy}`);
  const about = facts(...context(question), ["Grant", offers]);
  const body = [needed > 1 && people, editor, inputOf(question), about, additions.node];
  return { body, actions, shortcuts, update };
}

/** The ways to answer, and the `offers` that show what a grant would cover. */
export function approvalAnswers(prompt, { editable, grants }) {
  const { question } = prompt;
  const offers = grants ? offersOf(question, editable) : {};
  const isExact = question.cwd !== null;
  const isSubagent = question.forwarding && !isRemote(prompt);
  const grant = (label, key, terms) => ({
    label,
    key,
    weighty: true,
    answer: () => ({ action: "allow", ...terms, ...offers.read() }),
  });
  const lasting = [
    grant(isSubagent ? "For this subagent" : "For this session", "s", { scope: "session" }),
    isSubagent && isExact && grant("For the whole session", "a", { scope: "session", wholeSession: true }),
    isExact && prompt.project && grant("For this project", "p", { scope: "project" }),
  ];
  const box = textArea({ "aria-label": "Reason for denying", placeholder: "Reason (optional)" });
  const deny = () => ({ action: "deny", ...(box.value.trim() && { reason: box.value }) });
  return {
    offers: offers.node,
    actions: [
      { label: "Allow once", key: "y", style: "primary", answer: () => ({ action: "allow" }) },
      ...(offers.read ? lasting.filter(Boolean) : []),
      { label: "Deny", key: "n", style: "danger", answer: deny, box },
    ],
    shortcuts: offers.shortcuts,
  };
}

export const effectFact = (effect) => [
  "Effect",
  effect in EFFECTS && h("strong.effect", { "data-effect": effect }, `It ${EFFECTS[effect]}`),
];

// A word in angle brackets stands for a rule on an effect, or else for a check that its reason explains.
const isWritten = (pattern) => pattern === "<effect>" || (Boolean(pattern) && !/^<[a-z-]+>$/.test(pattern));
const hasRule = ({ origin, pattern }) => origin && (origin !== "builtin" || isWritten(pattern));

/** What the call does, where it runs and why it asks, as facts. */
export function context({ cwd, asks, value, effect }) {
  if (cwd === null) return [];
  const sourceOf = (ask) => ask.file ?? (hasRule(ask) ? (SOURCES[ask.origin] ?? `the ${ask.origin} policy`) : null);
  const sources = new Set(asks.map(sourceOf));
  const isShown = (ask) => ask.value === ask.surface || (ask.surface === "bash" && value?.includes(ask.value));
  const rule = (same) => {
    const [{ surface, pattern, reason }] = same;
    const written = pattern === "<effect>" ? `effects: ${same[0].effect}` : `${surface}: ${clipped(pattern ?? "")}`;
    const unwritten = pattern ? !reason && "A built-in check asks" : "No rule covers this, and the default is to ask";
    const name = isWritten(pattern) ? h("code.chip", {}, written) : unwritten;
    const lead = isWritten(pattern) ? " asks about " : name ? ": " : "";
    const source = sources.size > 1 && sourceOf(same[0]);
    const values = [...new Set(same.filter((ask) => !isShown(ask)).map((ask) => clipped(ask.value)))];
    return h(
      "p",
      {},
      name,
      source && h("span.hint", {}, ` in ${source}`),
      values.map((each, index) => [h("span.hint", {}, index ? ", " : lead), h("code", {}, each)]),
      reason && h("em", {}, reason),
    );
  };
  const nameOf = ({ surface, pattern, effect }) => pattern && [surface, pattern, pattern === "<effect>" && effect];
  const rules = Map.groupBy(asks, (ask) => JSON.stringify([nameOf(ask), sourceOf(ask), ask.reason]));
  const [only] = sources.size === 1 ? sources : [];
  return [
    effectFact(effect),
    ["Directory", h("code", {}, cwd)],
    ["Rule", asks.length && [[...rules.values()].map(rule), only && h("p.hint", {}, `in ${only}`)]],
  ];
}
