// A row of History: a line that says what happened, which opens to show the rest.

import { get } from "./api.js";
import { context, effectFact } from "./approval.js";
import { block, clipped, prose } from "./block.js";
import { facts, fill, h } from "./dom.js";
import { termsOf } from "./grants.js";
import { asText, inputOf } from "./input.js";
import { markdown } from "./markdown.js";
import { exact } from "./time.js";
import { agentName, ending, folderName, localId, sourceOf, subjectOf, targetOf, titleOf } from "./wording.js";

const RESULTS = { allow: ["good", "Allowed"], defer: ["plain", "Left to the host"], deny: ["bad", "Denied"] };
const DECIDERS = { policy: "by the policy", host: null, nobody: "nobody answered" };

export function promptRow(prompt) {
  const { question, outcome, tenant, agent, project, identity } = prompt;
  const { reason, feedback, answers, patterns, broad, input, note } = outcome.answer ?? {};
  const granted = broad ? [...new Set(question.asks.map((ask) => ask.broadOffer ?? ask.grantPattern))] : patterns;
  const isApproval = question.kind === "approval";
  const by = outcome.by && `by ${outcome.by}`;
  const about = { tenant, agent, project, sessionId: identity.sessionId, time: prompt.closed, by };
  return row(ending(outcome), sourceOf(prompt) ?? titleOf(prompt), subjectOf(prompt), about, () => [
    isApproval
      ? inputOf(question)
      : question.plan
        ? markdown(question.plan)
        : prose(question.questions?.map((each) => each.text).join("\n") ?? subjectOf(prompt)),
    facts(
      ...(isApproval ? context(question) : []),
      ["Outcome", ending(outcome)[1]],
      ["Answered by", outcome.by],
      ["Reason", prose(reason ?? feedback)],
      ["Edited to", input && block(asText(input))],
      ["Note", prose(note)],
      ["Answer", answers && block(asText(answers))],
      ["Granted", granted && block(granted.filter(Boolean).join("\n"))],
      ...whereabouts(about),
    ),
  ]);
}

export function decisionRow(entry) {
  const { tenant, agentName: agent, project, sessionId, decidedBy, grants, matchedPattern } = entry;
  const about = { tenant, agent, project, sessionId, time: Date.parse(entry.time) / 1000, by: decider(entry) };
  const rule = matchedPattern === "<effect>" ? `effects: ${entry.effect}` : matchedPattern;
  const grantId = decidedBy.match(/^grant (\w+)$/)?.[1];
  return row(RESULTS[entry.result], entry.tool, targetOf(entry) ?? "", about, () => [
    isOnlyCommand(entry.input) ? block(entry.input.command, "command") : block(asText(entry.input)),
    facts(
      ["Decided by", `${decidedBy} (${entry.resolution.replaceAll("_", " ")})`],
      ["Grant", grants.length ? grants.map(grantUsed) : grantId && grantInForce(grantId)],
      ["Rule", rule && h("p", {}, h("code.chip", {}, rule), entry.file && ` in ${entry.file}`)],
      ["Reason", prose(entry.reason)],
      ["Edited by", entry.editedBy],
      ["Original", entry.originalInput && block(asText(entry.originalInput))],
      ["Note", prose(entry.note)],
      effectFact(entry.effect),
      ["Directory", entry.cwd !== project && h("code", {}, entry.cwd)],
      ...whereabouts(about),
    ),
  ]);
}

const isOnlyCommand = (input) => typeof input.command === "string" && Object.keys(input).length === 1;

function decider({ decidedBy, grants }) {
  const givers = [...new Set(grants.map((grant) => grant.by))].filter(Boolean);
  if (givers.length) return `by a grant from ${givers.join(" and ")}`;
  return Object.hasOwn(DECIDERS, decidedBy) ? DECIDERS[decidedBy] : `by ${decidedBy}`;
}

function grantUsed(grant) {
  const given = `Given${grant.by ? ` by ${grant.by}` : ""} for the ${grant.scope} on ${exact(grant.created)}`;
  return h("div", {}, h("p", {}, termsOf(grant)), h("p.hint", {}, given, " · ", link(grant.id, "Calls it allowed")));
}

// For an entry that has only the grant's id.
function grantInForce(id) {
  const node = h("div");
  get("grants").then(
    (all) => {
      const grant = all.find((each) => each.id === id);
      fill(node, grant ? grantUsed(grant) : "It has ended, and this entry does not say who gave it.");
    },
    (failure) => fill(node, failure.message),
  );
  return node;
}

const link = (search, text) => h("a", { href: `#history&${new URLSearchParams({ show: "decisions", search })}` }, text);

function whereabouts({ tenant, project, sessionId }) {
  return [
    ["Tenant", tenant],
    ["Project", project && h("code", {}, project)],
    ["Session", h("p", {}, h("code", {}, sessionId), h("span.hint", {}, " · ", link(sessionId, "All its calls")))],
  ];
}

function row([tone, result], source, subject, { tenant, agent, project, sessionId, time, by }, details) {
  const id = localId(sessionId);
  const session = id.length > 20 ? `${id.slice(0, 8)}…${id.slice(-6)}` : id;
  const about = [tenant && `tenant ${tenant}`, agentName(agent), folderName(project), `session ${session}`, by];
  const summary = h(
    "summary.row",
    {},
    h("span.result", { "data-tone": tone, title: result }, result.split(":")[0]),
    h("span.subject", {}, h("span.hint", {}, `${source} `), h("code", {}, clipped(subject))),
    h("time.hint", { datetime: new Date(time * 1000).toISOString() }, exact(time)),
    h("span.hint.about", {}, about.filter(Boolean).join(" · ")),
  );
  const node = h("details", {}, summary);
  node.addEventListener("toggle", () => node.append(h("div.body", {}, details())), { once: true });
  return node;
}
