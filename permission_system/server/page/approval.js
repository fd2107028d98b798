// A tool call that asks for permission: its input, the rules that ask, and what a grant would cover.

import { additionsOf } from "./additions.js";
import { clipped } from "./block.js";
import { facts, fill, h } from "./dom.js";
import { textArea } from "./fields.js";
import { inputOf } from "./input.js";
import { offersOf } from "./offers.js";
import { EFFECTS, isRemote } from "./wording.js";

export function approval(prompt) {
  const { offers, actions, shortcuts } = approvalAnswers(prompt, { editable: true, grants: true });
  const { question } = prompt;
  const needed = Math.max(1, ...question.asks.map((ask) => ask.approvers));
  const [once] = actions;
  const canCount = question.cwd !== null && actions.some((each) => each.weighty);
  let isEdited = false;
  const additions = additionsOf(question, canCount, (now) => {
    isEdited = now;
    once.relabel(now ? "Allow as edited" : "Allow once");
  });
  for (const action of actions.filter((each) => !each.box)) {
    const plain = action.answer;
    action.answer = () => ({ ...plain(), ...additions.read(plain().scope) });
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
  return {
    body: [needed > 1 && people, editor, inputOf(question), about, additions.node],
    actions,
    shortcuts,
    update,
    isEdited: () => isEdited,
  };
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

/** What the call does, where it runs and why it asks, as facts. */
export function context({ cwd, asks, value, effect }) {
  if (cwd === null) return [];
  const sourceOf = (ask) => ask.file ?? (ask.origin && `the ${ask.origin} policy`);
  const sources = new Set(asks.map(sourceOf));
  const isShown = (ask) => ask.value === ask.surface || (ask.surface === "bash" && value?.includes(ask.value));
  const rule = (same) => {
    const [{ surface, pattern, reason }] = same;
    // A word in angle brackets is no rule: it stands for a rule on an effect, or for what the reason says.
    const written = /^<[a-z-]+>$/.test(pattern) ? surface : `${surface}: ${clipped(pattern ?? "")}`;
    const name = pattern === "<effect>" ? `effects: ${same[0].effect}` : pattern ? written : `${surface} (default)`;
    const source = sources.size > 1 && sourceOf(same[0]);
    const values = [...new Set(same.filter((ask) => !isShown(ask)).map((ask) => clipped(ask.value)))];
    return h(
      "p",
      {},
      h("code.chip", {}, name),
      source && h("span.hint", {}, ` in ${source}`),
      values.map((each, index) => [h("span.hint", {}, index ? ", " : " asks about "), h("code", {}, each)]),
      reason && h("em", {}, reason),
    );
  };
  const rules = Map.groupBy(asks, (ask) =>
    JSON.stringify([ask.surface, ask.pattern, sourceOf(ask), ask.reason, ask.pattern === "<effect>" && ask.effect]),
  );
  const [only] = sources.size === 1 ? sources : [];
  return [
    effectFact(effect),
    ["Directory", h("code", {}, cwd)],
    ["Rule", asks.length && [[...rules.values()].map(rule), only && h("p.hint", {}, `in ${only}`)]],
  ];
}
