// The messages to one agent, from this page or from elsewhere, and what has become of each.

import { clipped } from "./block.js";
import { fill, h } from "./dom.js";
import { WHY } from "./wording.js";

const SETTLED_SHOWN = 4;
const FATES = { admitted: "Delivered", retracted: "Withdrawn, never delivered", abandoned: "Never delivered" };

export const isSettled = (ticket) => ticket.state in FATES;

// Text that was typed here and has not reached the agent stays until the person has taken it back or discarded it.
const isKept = (ticket) => ticket.mine && ticket.state !== "admitted";

export class Messages {
  node = h("ul.messages", { "aria-label": "Messages" });
  #tickets = new Map(); // each with `mine`, and `sentIn`: the turn that was running when it was first seen waiting
  #shown = "[]";
  #agent;

  constructor(agent) {
    this.#agent = agent;
  }

  get all() {
    return [...this.#tickets.values()];
  }

  get kept() {
    return this.all.filter(isKept);
  }

  /** A fate is final: a slower reply that still says "queued" changes nothing. */
  record(ticket, notes = {}) {
    const known = this.#tickets.get(ticket.messageId) ?? {
      sentIn: isSettled(ticket) ? null : this.#agent.session.turnId,
    };
    this.#tickets.set(ticket.messageId, { ...known, ...(isSettled(known) ? {} : ticket), ...notes });
    this.show();
  }

  show() {
    const latest = this.all.sort((a, b) => b.created - a.created);
    const old = latest.filter((each) => isSettled(each) && !isKept(each)).slice(SETTLED_SHOWN);
    for (const { messageId } of old) this.#tickets.delete(messageId);
    const rows = latest.filter((each) => !old.includes(each)).map((each) => [each, fateOf(each, this.#agent.session)]);
    const shown = JSON.stringify(rows.map(([{ messageId, mine }, fate]) => [messageId, mine, fate]));
    if (shown === this.#shown) return;
    this.#shown = shown;
    fill(
      this.node,
      rows.map(([ticket, fate]) => this.#row(ticket, fate)),
    );
    this.#agent.messagesChanged();
  }

  #row(ticket, fate) {
    const { messageId, state, text, mine, by } = ticket;
    const agent = this.#agent;
    const action = (label, act, usable = () => true, title) =>
      agent.button("button.quiet", { title }, label, usable, act);
    const release = () => this.record(ticket, { mine: false });
    const withdraw = () => agent.stop({ messageId });
    const restore = () => {
      agent.restore(text);
      release();
    };
    const actions = !isSettled(ticket)
      ? action("Withdraw", withdraw, () => agent.usable, "If the agent has just taken it, this stops that turn")
      : state !== "admitted" && [action("Edit again", restore), mine && action("Discard", release)];
    const from = !mine && by && !isSettled(ticket) && h("span.hint", {}, ` · from ${by}`);
    return h(
      "li",
      { "data-state": state },
      h("p", {}, clipped(text, 400)),
      h("div", {}, h("span.fate", {}, fate), from),
      h("div", {}, actions),
    );
  }
}

function fateOf(ticket, { turnId, turnState }) {
  const { state, why, disposition, sentIn } = ticket;
  const wasForThatTurn = disposition === "steering";
  if (state === "admitted") {
    const isLater = wasForThatTurn && sentIn && ticket.turnId && ticket.turnId !== sentIn;
    return isLater ? "Delivered in a later turn" : FATES.admitted;
  }
  if (isSettled(ticket)) return FATES[state] + (why ? `: ${WHY[why]}` : "");
  if (wasForThatTurn) {
    return turnId && turnId === sentIn ? "Queued for this turn" : "Moved to the next turn: its own turn ended first";
  }
  if (turnState === "starting") return "Starting a turn";
  const hasBegun = turnState === "running" && (disposition === "turn_started" || turnId !== sentIn);
  return hasBegun ? "Queued for this turn" : "Queued for the next turn";
}
