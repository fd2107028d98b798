// A tool call that asks for permission: its input, the rules that ask, and what a grant would cover.

import { clipped } from "./block.js";
import { facts, h } from "./dom.js";
import { Incomplete, textBox } from "./fields.js";
import { inputOf } from "./input.js";
import { isRemote } from "./wording.js";

export function approval(prompt) {
  const { question } = prompt;
  const editable = question.cwd !== null; // a subagent that only describes its call keeps its own grants
  const offers = question.asks.filter((ask) => ask.grantPattern !== null);
  const boxes = offers.map((ask) => textBox({ "aria-label": `Grant pattern for ${ask.surface}` }, ask.grantPattern));
  const reason = textBox({ "aria-label": "Reason for denying", placeholder: "Reason (optional)" });

  const allow = (scope, more) => () => {
    const patterns = boxes.map((box) => box.read());
    if (patterns.some((pattern) => !pattern.trim())) throw new Incomplete("A grant pattern cannot be empty");
    const edited = patterns.some((pattern, index) => pattern !== offers[index].grantPattern);
    return { action: "allow", scope, ...more, ...(edited && { patterns }) };
  };
  const lasting =
    question.forwarding && !isRemote(prompt)
      ? [
          { label: "For this subagent", key: "s", answer: allow("session") },
          editable && { label: "For the whole session", key: "a", answer: allow("session", { wholeSession: true }) },
        ]
      : [{ label: "For this session", key: "s", answer: allow("session") }];
  if (editable && prompt.project) lasting.push({ label: "For this project", key: "p", answer: allow("project") });
  const deny = () => ({ action: "deny", ...(reason.read().trim() && { reason: reason.read() }) });

  const grant = (ask, index) =>
    h(
      "div.pattern",
      {},
      h("span.hint", {}, ask.surface),
      editable ? boxes[index].node : h("code", {}, ask.grantPattern),
    );
  const always = offers.length < question.asks.length && h("p.hint", {}, "This call asks every time.");
  return {
    body: [
      inputOf(question),
      facts(...context(question), ["Grant", (offers.length || always) && [offers.map(grant), always]]),
    ],
    actions: [
      { label: "Allow once", key: "y", style: "primary", answer: () => ({ action: "allow" }) },
      ...(offers.length ? lasting.filter(Boolean) : []),
      { label: "Deny", key: "n", style: "danger", answer: deny, box: reason.box },
    ],
  };
}

/** Where the call runs and why it asks, as facts. */
export function context({ cwd, asks, value }) {
  if (cwd === null) return [];
  const sourceOf = (ask) => ask.file ?? (ask.origin && `the ${ask.origin} policy`);
  const sources = new Set(asks.map(sourceOf));
  const isShown = (ask) => ask.value === ask.surface || (ask.surface === "bash" && value?.includes(ask.value));
  const rule = (same) => {
    const [{ surface, pattern, reason }] = same;
    const source = sources.size > 1 && sourceOf(same[0]);
    const values = [...new Set(same.filter((ask) => !isShown(ask)).map((ask) => clipped(ask.value)))];
    return h(
      "p",
      {},
      h("code.chip", {}, pattern ? `${surface}: ${clipped(pattern)}` : `${surface} (default)`),
      source && h("span.hint", {}, ` in ${source}`),
      values.map((each, index) => [h("span.hint", {}, index ? ", " : " asks about "), h("code", {}, each)]),
      reason && h("em", {}, reason),
    );
  };
  const rules = Map.groupBy(asks, (ask) => JSON.stringify([ask.surface, ask.pattern, sourceOf(ask), ask.reason]));
  const [only] = sources.size === 1 ? sources : [];
  return [
    ["Directory", h("code", {}, cwd)],
    ["Rule", asks.length && [[...rules.values()].map(rule), only && h("p.hint", {}, `in ${only}`)]],
  ];
}
