// Prompts, forms and their endings in a few words. An ending is [tone, text].

const TITLES = { approval: "Permission", ask: "Question", plan: "Plan", recovery: "Tool failed", mcp: "MCP request" };
const ACTIONS = {
  deny: "Denied",
  start_execution: "Plan accepted",
  revise_plan: "Plan sent back",
  exit_plan: "Plan dropped",
  continue: "Told to continue",
  continue_task: "Told to continue the task",
  revise: "Told to revise",
  accept: "Accepted",
  decline: "Declined",
  cancel: "Cancelled",
};
const STATES = {
  answered: ["good", "Answered"],
  rejected: ["bad", "Rejected"],
  accepted: ["good", "Submitted"],
  failed: ["bad", "The plugin failed"],
  dismissed: ["plain", "Dismissed"],
};

// Each ends a sentence that starts with "It".
export const EFFECTS = {
  read: "only reads",
  query: "reads from a service",
  edit: "edits the project",
  check: "runs the project's checks",
  run: "runs code",
  install: "installs packages",
  publish: "changes something beyond this machine",
  unknown: "has an unknown effect",
  destroy: "can lose work or data",
};

export const WHY = {
  timed_out: "it timed out",
  cancelled: "it was withdrawn",
  superseded: "it was replaced, or the rules or grants changed",
  turn_ended: "its turn ended",
  stopped: "its turn was stopped",
  closed: "its session was closed",
  replaced: "its session was opened again",
  owner_gone: "the program that waited for it is gone",
};

/** A session's id without its tenant. */
export const localId = (sessionId) => sessionId.replace(/^tenant:[^/]+\//, "");
export const isUnlisted = (item) => localId(item.identity.sessionId).startsWith("remote:");

// A remote agent's own call is forwarded too, but by the very session that lists it.
export const isRemote = (item) =>
  isUnlisted(item) || item.question?.forwarding?.requesterSessionId === item.identity.sessionId;
export const agentName = (name) => name || "Unnamed agent";
export const folderName = (path) => path?.split("/").findLast(Boolean) ?? path;

export const titleOf = ({ question }) => (question ? TITLES[question.kind] : "Form");
export const sourceOf = ({ question, identity }) => question?.tool ?? question?.server ?? identity.pluginId;

/** A call's command, path or target. A tool that has none is told by its input. */
export const targetOf = ({ tool, value, input }) => (value && value === tool ? JSON.stringify(input ?? {}) : value);

export function subjectOf({ question, title, message }) {
  if (!question) return title || message;
  const { diagnosis, plan, questions } = question;
  const subject = targetOf(question) || question.message || diagnosis;
  return subject || plan?.trim().split("\n", 1)[0] || questions?.[0].text || "";
}

export function ending({ state, answer, why, promptKind }) {
  if (why) return ["plain", `Closed: ${WHY[why] ?? why}`];
  const [tone, text] = STATES[state] ?? ["plain", "Closed"];
  if (answer?.action === "allow") {
    const whose = answer.wholeSession ? "whole session" : answer.scope;
    if (answer.input) return [tone, "Allowed as edited"];
    if (answer.uses === 1) return [tone, "Allowed once"];
    if (answer.uses) return [tone, `Allowed ${answer.uses} times in the ${whose}`];
    return [tone, answer.scope === "once" ? "Allowed once" : `Allowed for the ${whose}`];
  }
  if (promptKind === "approval" && state in STATES) return [tone, state === "answered" ? "Allowed" : "Denied"];
  if (!answer && state === "rejected") return ["plain", "Answered"]; // an event does not say if it was only sent back
  return [answer?.action?.startsWith("revise") ? "wait" : tone, ACTIONS[answer?.action] ?? text];
}
