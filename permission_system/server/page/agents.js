// The list of running agents, kept in step with the server.

import { Agent, isSettled } from "./agent.js";
import { find } from "./api.js";
import { byId } from "./dom.js";
import { SteadyList } from "./steady.js";
import { reconnect } from "./stream.js";

const agents = new SteadyList(byId("sessions"));

const agentOf = (sessionId) => agents.items.find((agent) => agent.session.sessionId === sessionId);

export async function list() {
  const sessions = (await find("sessions")) ?? [];
  const open = new Set(sessions.map((session) => session.sessionId));
  for (const agent of agents.items) {
    if (!open.has(agent.session.sessionId)) agent.update({ ...agent.session, closed: true });
  }
  take(sessions);
  listMessages().catch(reconnect);
}

export function changed({ session }) {
  if (!session.sessionId.startsWith("remote:")) take([session]);
}

export async function settled({ sessionId, messageId }) {
  const ticket = agentOf(sessionId) && (await find("sessions/ticket", { sessionId, messageId }));
  if (ticket) agentOf(sessionId)?.record(ticket);
}

function take(sessions) {
  const fresh = sessions.filter((session) => !agentOf(session.sessionId) && !session.closed);
  for (const session of sessions) agentOf(session.sessionId)?.update(session);
  if (fresh.length) agents.add(fresh.map((session) => new Agent(session)));
}

// One request at a time, to leave the browser's connections to the cards.
async function listMessages() {
  const past = await find("sessions/tickets");
  for (const ticket of past?.items ?? []) agentOf(ticket.sessionId)?.record(ticket);
  for (const agent of [...agents.items]) {
    for (const ticket of [...agent.tickets.values()]) if (!isSettled(ticket)) await settled(ticket);
    const snapshot = await find("sessions/snapshot", { sessionId: agent.session.sessionId });
    for (const ticket of snapshot?.tickets ?? []) agent.record(ticket);
  }
}
