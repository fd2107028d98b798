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
  const isShown = (ask) => [value, ask.surface].includes(ask.value) || (ask.span && value?.includes(ask.value));
  const rule = (ask) => {
    const asking = (asks.length > 1 || !isShown(ask)) && clipped(ask.value);
    const which = ask.pattern ? h("code.chip", {}, `${ask.surface}: ${clipped(ask.pattern)}`) : "The default";
    const source = (ask.file ?? ask.origin) && h("span.hint", {}, ` in ${ask.file ?? `the ${ask.origin} policy`}`);
    const about = asking && [h("span.hint", {}, " asks about "), h("code", {}, asking)];
    return h("p", {}, which, source, about, ask.reason && h("em", {}, ask.reason));
  };
  return cwd === null
    ? []
    : [
        ["Directory", h("code", {}, cwd)],
        ["Rule", asks.length && asks.map(rule)],
      ];
}
