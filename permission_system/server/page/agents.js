// The list of running agents, kept in step with the server.

import { Agent } from "./agent.js";
import { find, get } from "./api.js";
import { byId } from "./dom.js";
import { isSettled } from "./messages.js";
import { SteadyList } from "./steady.js";
import { coalesced, reconnect } from "./stream.js";
import { localId } from "./wording.js";

const WATCH_MS = 2000; // calls are asked for, because a busy agent makes far more than a person can follow
const SHORTEST_ID = 12; // as above the cards

const agents = new SteadyList(byId("sessions"));
const saved = Agent.saved();

const agentOf = (sessionId) => agents.items.find((agent) => agent.session.sessionId === sessionId);

/** Brings up to date what each agent is doing, if they are in view. */
export const watch = coalesced(async () => {
  if (document.hidden || !byId("agents").offsetParent || !agents.items.length) return;
  const { waiting, lastCalls } = await get("sessions/activity");
  for (const agent of [...agents.items]) {
    const { sessionId } = agent.session;
    const own = (bySession) => Object.hasOwn(bySession, sessionId) && bySession[sessionId];
    agent.waiting = await withPrompt(own(waiting), agent.waiting?.prompt);
    agent.lastCall = own(lastCalls) || agent.lastCall;
    if (agent.lastCall === undefined) agent.lastCall = await earlierCall(agent.session);
    agent.showActivity();
  }
});
setInterval(() => document.body.dataset.state === "live" && watch(), WATCH_MS);

export async function list() {
  const sessions = (await find("sessions")) ?? [];
  agents.add(saved.splice(0));
  const open = new Set(sessions.map((session) => session.sessionId));
  for (const agent of agents.items) {
    if (!open.has(agent.session.sessionId)) agent.update({ ...agent.session, closed: true });
  }
  take(sessions);
  label();
  listMessages().catch(reconnect);
}

export function changed({ session }) {
  if (!localId(session.sessionId).startsWith("remote:")) take([session]);
}

export async function fetchTicket({ sessionId, messageId }) {
  const ticket = agentOf(sessionId) && (await find("sessions/ticket", { sessionId, messageId }));
  if (ticket) agentOf(sessionId)?.messages.record(ticket);
  return ticket;
}

function take(sessions) {
  const fresh = sessions.filter((session) => !agentOf(session.sessionId) && !session.closed);
  for (const session of sessions) agentOf(session.sessionId)?.update(session);
  if (!fresh.length) return;
  agents.add(fresh.map((session) => new Agent(session)));
  label();
  watch();
}

function label() {
  for (const namesakes of Map.groupBy(agents.items, (agent) => agent.session.agent).values()) {
    const idOf = (agent) => localId(agent.session.sessionId);
    const ids = namesakes.map(idOf).sort();
    for (const agent of namesakes) agent.label(ids.length > 1 && uniqueStart(idOf(agent), ids));
  }
}

function uniqueStart(id, sorted) {
  const at = sorted.indexOf(id);
  let length = SHORTEST_ID;
  const isShared = (other) => other?.startsWith(id.slice(0, length));
  while (length < id.length && [sorted[at - 1], sorted[at + 1]].some(isShared)) length++;
  return id.slice(0, length);
}

// One request at a time, to leave the browser's connections to the cards.
async function listMessages() {
  const waiting = (await find("sessions/activity"))?.tickets ?? [];
  const past = (await find("sessions/tickets"))?.items ?? [];
  for (const ticket of [...waiting, ...past]) agentOf(ticket.sessionId)?.messages.record(ticket);
  const listed = new Set(waiting.map((ticket) => ticket.messageId));
  for (const { messages } of [...agents.items]) {
    for (const ticket of messages.all.filter((each) => !isSettled(each) && !listed.has(each.messageId))) {
      if (!(await fetchTicket(ticket))) messages.record({ ...ticket, state: "abandoned" }); // the ledger was replaced
    }
  }
}

async function withPrompt(waiting, known) {
  const prompt = waiting && (known?.ref === waiting.promptId ? known : await find(`prompts/${waiting.promptId}`));
  return prompt ? { count: waiting.count, prompt } : null;
}

async function earlierCall({ sessionId, opened }) {
  const since = new Date(opened * 1000 - 60_000).toISOString(); // a session is listed only once it has begun
  const { items, next } = await get("decisions/search", { sessionId, since, limit: 1 });
  return items[0] ?? (next ? undefined : null);
}
