// A tool call that asks for permission: its input, the rules that ask, and what a grant would cover.

import { clipped } from "./block.js";
import { facts, h } from "./dom.js";
import { Incomplete, textBox } from "./fields.js";
import { inputOf } from "./input.js";
import { EFFECTS, isRemote } from "./wording.js";

export function approval(prompt) {
  const { question } = prompt;
  const editable = question.cwd !== null; // a subagent that only describes its call keeps its own grants
  const offers = question.asks.filter((ask) => ask.grantPattern !== null);
  const boxes = offers.map((ask) => textBox({ "aria-label": `Grant pattern for ${ask.surface}` }, ask.grantPattern));
  const broadOffers = new Set(question.asks.map((ask) => editable && ask.broadOffer).filter(Boolean));
  const broad = h("input", { type: "checkbox", "aria-keyshortcuts": "b", onchange: showChoice });
  const reason = textBox({ "aria-label": "Reason for denying", placeholder: "Reason (optional)" });

  const allow = (scope, more) => () => {
    if (broad.checked) return { action: "allow", scope, ...more, broad: true };
    if (!offers.length) throw new Incomplete("This call has only a broad grant. Tick it, or allow the call once");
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

  const isWholeLine = (ask) => ask.surface === "bash" && ask.grantPattern === ask.line?.replace(/[*?]/g, "[$&]");
  const rows = offers.map((ask, index) =>
    h(
      "div.pattern",
      { hidden: isWholeLine(ask) && offers.findIndex(isWholeLine) < index && offers.every((each) => !each.broadOffer) },
      h("span.hint", {}, ask.surface === "write" ? "edit" : ask.surface),
      isWholeLine(ask) ? "exactly this command line" : editable ? boxes[index].node : h("code", {}, ask.grantPattern),
    ),
  );
  const broadRow =
    broadOffers.size > 0 &&
    h(
      "label.choice",
      {},
      broad,
      h("span", {}, h("span.hint", {}, "Broad: "), [...broadOffers].join("; ")),
      h("kbd", { "aria-hidden": "true" }, "b"),
    );
  const hasNoOffer = (ask) => ask.grantPattern === null && !ask.broadOffer;
  const always = question.asks.some(hasNoOffer) && h("p.hint", {}, "This call asks every time.");

  // A broad answer carries no patterns, so the boxes go back to what it would grant.
  function showChoice() {
    offers.forEach((ask, index) => {
      rows[index].classList.toggle("replaced", broad.checked && Boolean(ask.broadOffer));
      boxes[index].box.disabled = broad.checked;
      if (broad.checked) boxes[index].box.value = ask.grantPattern;
    });
  }

  return {
    body: [
      inputOf(question),
      facts(...context(question), ["Grant", (offers.length || broadRow || always) && [rows, broadRow, always]]),
    ],
    actions: [
      { label: "Allow once", key: "y", style: "primary", answer: () => ({ action: "allow" }) },
      ...(offers.length || broadRow ? lasting.filter(Boolean) : []),
      { label: "Deny", key: "n", style: "danger", answer: deny, box: reason.box },
    ],
    shortcuts: broadRow ? { b: () => broad.click() } : {},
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
