// One running agent: its turn, a box to steer it, Stop, and what became of each message.

import { Operations, post, supports } from "./api.js";
import { avatar } from "./avatar.js";
import { clipped } from "./block.js";
import { fill, h } from "./dom.js";
import { Item } from "./steady.js";
import { WHY, agentName, folderName } from "./wording.js";

const CAPABILITY = "steering-v1";
const SETTLED_SHOWN = 4;
const TURNS = { idle: "Idle", starting: "Starting", running: "Working", stopping: "Stopping" };
const WAITING = {
  steering: "Queued for this turn",
  followup: "Queued for the next turn",
  turn_started: "Starting a turn",
};
const FATES = { admitted: "Delivered", retracted: "Withdrawn, never delivered", abandoned: "Never delivered" };

export const isSettled = (ticket) => ticket.state in FATES;

export class Agent extends Item {
  tickets = new Map();
  #operations = new Operations();
  #turn = h("span.turn");
  #note = h("p.note", { role: "status" });
  #messages = h("ul.messages", { "aria-label": "Messages" });
  #seen = null; // the guard when typing began
  #warned = false;
  #sending = false;
  #stopping = new Set();
  #box;

  constructor(session) {
    super();
    this.session = session;
    const name = agentName(session.agent);
    this.#box = h("textarea", {
      rows: 2,
      "aria-label": `Message to ${name}`,
      placeholder: "Steer this agent…",
      oninput: () => this.#onInput(),
      onkeydown: (event) => this.#onKey(event),
    });
    const send = this.button(
      "button",
      {},
      "Send",
      () => this.#canSend(),
      () => this.#send(),
    );
    const running = () => this.#usable() && ["starting", "running"].includes(this.session.turnState);
    const stop = this.button("button.danger", {}, "Stop", running, () => this.#stop({ turnId: this.session.turnId }));
    const where = [folderName(session.project), clipped(session.sessionId, 12)].filter(Boolean).join(" · ");
    this.node = h(
      "section.agent",
      { "aria-label": name },
      h(
        "header",
        {},
        avatar(name),
        h("div", {}, h("h2", {}, name), h("p.hint", { title: session.cwd }, where)),
        this.#turn,
      ),
      this.#box,
      h("div.buttons", {}, send, stop),
      this.#note,
      this.#messages,
    );
    this.update(session);
  }

  // Text that never reached the agent stays until the person has taken it.
  get removable() {
    return (
      super.removable &&
      !this.#box.value &&
      ![...this.tickets.values()].some((each) => each.state !== "admitted" && each.mine)
    );
  }

  update(session) {
    if (session.generation < this.session.generation) return;
    if (!sameTurn(session.guard, this.session.guard)) this.disarm();
    this.session = session;
    this.finished = Boolean(session.closed);
    this.#turn.dataset.turn = this.finished ? "ended" : session.turnState;
    fill(this.#turn, this.finished ? "Ended" : TURNS[session.turnState]);
    if (!supports(CAPABILITY)) this.#say("This server cannot steer agents. Upgrade permission-system.");
    this.refresh();
  }

  /** A fate is final: a slower reply that still says "queued" changes nothing. */
  record(ticket, mine = false) {
    const known = this.tickets.get(ticket.messageId);
    this.tickets.set(ticket.messageId, { ...(known && isSettled(known) ? known : ticket), mine: mine || known?.mine });
    if (known && (isSettled(known) || known.state === ticket.state)) return;
    const latest = [...this.tickets.values()].sort((a, b) => b.created - a.created);
    for (const old of latest.filter(isSettled).slice(SETTLED_SHOWN)) this.tickets.delete(old.messageId);
    fill(
      this.#messages,
      latest.filter((each) => this.tickets.has(each.messageId)).map((each) => this.#row(each)),
    );
    this.disarm();
  }

  #row(ticket) {
    const { messageId, state, text, why } = ticket;
    const fate = FATES[state] ?? WAITING[ticket.disposition];
    const hint = "If the agent has just taken it, this stops that turn";
    const action = !isSettled(ticket)
      ? this.button(
          "button.quiet",
          { title: hint },
          "Withdraw",
          () => this.#usable(),
          () => this.#stop({ messageId }),
        )
      : state !== "admitted" &&
        this.button(
          "button.quiet",
          {},
          "Edit again",
          () => true,
          () => this.#restore(ticket),
        );
    const cause = why && state !== "admitted" ? `: ${WHY[why]}` : "";
    return h("li", { "data-state": state }, h("p", {}, clipped(text, 400)), h("span.fate", {}, fate + cause), action);
  }

  #restore({ messageId, text }) {
    this.tickets.get(messageId).mine = false;
    this.#box.value = [this.#box.value, text].filter(Boolean).join("\n");
    this.#box.focus();
    this.#onInput();
  }

  #usable() {
    return supports(CAPABILITY) && !this.finished;
  }

  #canSend() {
    return this.#usable() && !this.#sending && this.#box.value.trim() !== "";
  }

  #onInput() {
    if (!this.#box.value) [this.#seen, this.#warned] = [null, false];
    else this.#seen ??= this.session.guard;
    this.refresh();
  }

  #onKey(event) {
    if (event.key === "Escape") this.#box.blur();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat && (this.armed || !this.#warned) && this.#canSend()) this.#send();
  }

  async #send() {
    const { sessionId, guard: now } = this.session;
    const text = this.#box.value;
    // After a refusal the person knows that this turn moves on, and sends to it all the same.
    const guard = this.#warned && sameTurn(now, this.#seen) ? now : this.#seen;
    const send = (messageId) =>
      post("sessions/steer", { messageId, text, guard, originEpoch: guard.runtimeEpoch }, { sessionId });
    this.#sending = this.#box.readOnly = true;
    this.refresh();
    try {
      this.record(await this.#operations.attempt(text, send), true);
      this.#box.value = "";
      this.#say("");
    } catch (failure) {
      this.#refused(failure, guard);
    }
    this.#sending = this.#box.readOnly = false;
    this.#onInput();
  }

  #refused(failure, guard) {
    if (failure.code === "guard_conflict" || (failure.code === "not_found" && !this.finished)) {
      const what = sameTurn(guard, this.session.guard) ? "the agent has moved on" : "the turn has changed";
      this.#say(`Not sent: ${what} since you began typing. Send it again if it still applies.`);
      [this.#seen, this.#warned] = [this.session.guard, true];
      this.disarm();
    } else {
      this.#say(
        failure.uncertain
          ? `${failure.message}. Sending the same text again cannot deliver it twice.`
          : failure.message,
      );
    }
  }

  async #stop(target) {
    const { sessionId, runtimeEpoch: originEpoch } = this.session;
    const key = JSON.stringify([target, originEpoch]);
    if (this.#stopping.has(key)) return;
    this.#stopping.add(key);
    try {
      const send = (operationId) => post("sessions/stop", { operationId, originEpoch, ...target }, { sessionId });
      const { outcome } = await this.#operations.attempt(key, send);
      const late = target.messageId ? "The agent had already taken the message. " : "";
      this.#say(outcome === "retracted" ? "" : `${late}The turn was told to stop.`);
    } catch (failure) {
      this.#say(
        failure.uncertain ? `${failure.message}. It is not known to have stopped; try again.` : failure.message,
      );
    }
    this.#stopping.delete(key);
  }

  #say(text) {
    fill(this.#note, text);
  }
}

const sameTurn = (one, other) => ["runtimeEpoch", "turnId", "run"].every((name) => one[name] === other[name]);
