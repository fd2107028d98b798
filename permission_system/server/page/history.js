// Settled prompts, and the end of the audit log. Both are masked by the server.

import { get } from "./api.js";
import { context, effectFact } from "./approval.js";
import { block, clipped, prose } from "./block.js";
import { byId, facts, fill, h, notify } from "./dom.js";
import { asText, inputOf } from "./input.js";
import { since } from "./time.js";
import { agentName, ending, sourceOf, subjectOf, titleOf } from "./wording.js";

const PAGE = 50;
const DECISIONS = 300;
const RESULTS = { allow: ["good", "Allowed"], defer: ["plain", "Left to the host"] };

const [rows, older, ofPrompts, ofDecisions] = ["past", "older", "past-prompts", "past-decisions"].map(byId);
let next = null;
let latest = 0;

for (const button of [ofPrompts, ofDecisions]) {
  button.addEventListener("click", () => {
    for (const each of [ofPrompts, ofDecisions]) each.ariaPressed = each === button;
    show();
  });
}
older.addEventListener("click", () => show(next));

export async function show(after = null) {
  const request = ++latest;
  try {
    const page = await (ofPrompts.ariaPressed === "true" ? prompts(after) : decisions());
    if (request !== latest) return;
    if (!after) fill(rows);
    rows.append(...page.rows);
    next = page.next;
    older.hidden = !next;
  } catch (failure) {
    notify(`The history could not be read. ${failure.message}`);
  }
}

async function prompts(after) {
  const page = await get("prompts/history", { limit: PAGE, after });
  return { rows: page.items.map(promptRow), next: page.next };
}

async function decisions() {
  return { rows: (await get("decisions", { limit: DECISIONS })).map(decisionRow) };
}

function promptRow(prompt) {
  const { question, outcome } = prompt;
  const { reason, feedback, answers, patterns, broad } = outcome.answer ?? {};
  const granted = broad ? [...new Set(question.asks.map((ask) => ask.broadOffer ?? ask.grantPattern))] : patterns;
  const isApproval = question.kind === "approval";
  return row(
    ending(outcome),
    sourceOf(prompt) ?? titleOf(prompt),
    subjectOf(prompt),
    prompt.agent,
    prompt.closed,
    () => [
      isApproval
        ? inputOf(question)
        : prose(question.plan ?? question.questions?.map((each) => each.text).join("\n") ?? subjectOf(prompt)),
      facts(
        ...(isApproval ? context(question) : []),
        ["Outcome", ending(outcome)[1]],
        ["Answered by", outcome.by],
        ["Reason", prose(reason ?? feedback)],
        ["Answer", answers && block(asText(answers))],
        ["Granted", granted && block(granted.filter(Boolean).join("\n"))],
      ),
    ],
  );
}

function decisionRow(entry) {
  const result = RESULTS[entry.result] ?? ["bad", "Denied"];
  return row(result, entry.tool, entry.value ?? "", entry.agentName, Date.parse(entry.time) / 1000, () => [
    block(asText(entry.input)),
    facts(
      effectFact(entry.effect),
      ["Directory", h("code", {}, entry.cwd)],
      ["Decided by", `${entry.decidedBy} (${entry.resolution.replaceAll("_", " ")})`],
      ["Rule", entry.matchedPattern && [h("code.chip", {}, entry.matchedPattern), entry.file && ` in ${entry.file}`]],
      ["Reason", prose(entry.reason)],
    ),
  ]);
}

function row([tone, result], source, subject, agent, time, details) {
  const summary = h(
    "summary.row",
    {},
    h("span.result", { "data-tone": tone, title: result }, result.split(":")[0]),
    h("span.subject", {}, h("span.hint", {}, `${source} `), h("code", {}, clipped(subject))),
    h("span.hint", {}, `${agentName(agent)} · `, since(time)),
  );
  const node = h("details", {}, summary);
  node.addEventListener("toggle", () => node.append(h("div.body", {}, details())), { once: true });
  return node;
}
