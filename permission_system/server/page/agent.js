// One running agent: what it is doing, a box to steer it, Stop, and its messages.

import { Operations, post, supports } from "./api.js";
import { avatar } from "./avatar.js";
import { clipped } from "./block.js";
import { fill, h } from "./dom.js";
import { Messages, isSettled } from "./messages.js";
import { Item } from "./steady.js";
import { since } from "./time.js";
import { agentName, folderName, sourceOf, subjectOf, titleOf } from "./wording.js";

const CAPABILITY = "steering-v1";
const SAVED = "agent:"; // in sessionStorage, before a session's id
const TURNS = { idle: "Idle", starting: "Starting", running: "Working", stopping: "Stopping" };

export class Agent extends Item {
  messages = new Messages(this);
  lastCall; // null if it has made none; undefined until that is known
  waiting = null; // the number of its open prompts, and the oldest
  #operations = new Operations();
  #title = h("h2");
  #turn = h("span.turn");
  #doing = h("p.doing");
  #doingShown;
  #note = h("p.note", { role: "status" });
  #noteHolds = null;
  #seen = null; // the guard when typing began
  #warned = false;
  #sending = false;
  #stopping = new Set();
  #box = h("textarea", {
    rows: 2,
    placeholder: "Steer this agent…",
    oninput: () => this.#onInput(),
    onkeydown: (event) => this.#onKey(event),
  });

  /** Those that had undelivered text before the page was loaded. Each counts as ended until the server lists it. */
  static saved() {
    const keys = Object.keys(sessionStorage).filter((key) => key.startsWith(SAVED));
    const all = keys.map((key) => JSON.parse(sessionStorage.getItem(key)));
    return all.map(({ session, ...text }) => new Agent({ ...session, generation: 0, closed: true }, text));
  }

  constructor(session, { draft = "", seen = null, tickets = [] } = {}) {
    super();
    this.session = session;
    [this.#box.value, this.#seen] = [draft, seen];
    const send = this.button(
      "button",
      {},
      "Send",
      () => this.#canSend(),
      () => this.#send(),
    );
    const running = () => this.usable && ["starting", "running"].includes(this.session.turnState);
    const stop = this.button("button.danger", {}, "Stop", running, () => this.stop({ turnId: this.session.turnId }));
    const tenant = session.tenant && [h("span.tag.tenant", { title: "Tenant" }, session.tenant), " "];
    const where = [tenant, session.project && `${folderName(session.project)} · `, "began ", since(session.opened)];
    const about = h("p.hint", { title: `${session.cwd}\nSession ${session.sessionId}` }, where);
    this.node = h(
      "section.agent",
      {},
      h("header", {}, avatar(agentName(session.agent)), h("div", {}, this.#title, about), this.#turn),
      this.#doing,
      this.#box,
      h("div.buttons", {}, send, stop),
      this.#note,
      this.messages.node,
    );
    for (const ticket of tickets) this.messages.record(ticket);
    this.update(session);
  }

  get removable() {
    return super.removable && !this.#box.value && !this.messages.kept.length;
  }

  get usable() {
    return supports(CAPABILITY) && !this.finished;
  }

  /** If others have its name, `id` is as much of its session's id as tells it from them. */
  label(id) {
    const name = agentName(this.session.agent);
    this.node.ariaLabel = fill(this.#title, name, id && [" ", h("code.hint", {}, id)]).textContent;
    this.#box.ariaLabel = `Message to ${this.node.ariaLabel}`;
  }

  update(session) {
    if (session.generation < this.session.generation) return;
    if (!sameTurn(session.guard, this.session.guard)) this.disarm();
    this.session = session;
    this.finished = Boolean(session.closed);
    this.messages.show();
    this.showActivity();
    const isOutdated = () => !supports(CAPABILITY) && !this.finished;
    if (isOutdated()) this.#say("This server cannot steer agents. Upgrade permission-system.", isOutdated);
    this.#changed();
  }

  showActivity() {
    const { sessionId, turnState } = this.session;
    const [waiting, call] = [!this.finished && this.waiting, this.lastCall];
    const [state, words] = this.finished ? ["ended", "Ended"] : [turnState, TURNS[turnState]];
    this.#turn.dataset.turn = state;
    fill(this.#turn, words);
    const shown = JSON.stringify([waiting?.count, waiting?.prompt?.ref, call?.requestId, call === null]);
    if (shown === this.#doingShown) return;
    this.#doingShown = shown;
    this.#doing.classList.toggle("waiting", Boolean(waiting));
    if (waiting) {
      const { count, prompt } = waiting;
      const label = `Waiting for you${count > 1 ? ` (${count})` : ""}`;
      const link = h("a", { href: `#prompt=${prompt.ref}` }, label);
      fill(this.#doing, link, h("code", {}, `${sourceOf(prompt) ?? titleOf(prompt)} ${clipped(subjectOf(prompt))}`));
    } else if (call) {
      const link = h("a", { href: `#history&${new URLSearchParams({ show: "decisions", search: sessionId })}` });
      const what = h("code", {}, call.value && call.value !== call.tool ? `${call.tool} ${call.value}` : call.tool);
      const label = call.result === "deny" ? "Denied" : "Last call";
      fill(this.#doing, fill(link, label), what, since(Date.parse(call.time) / 1000));
    } else {
      fill(this.#doing, call === null ? "No calls in the log" : "");
    }
  }

  messagesChanged() {
    this.disarm();
    this.#changed();
  }

  restore(text) {
    this.#box.value = [this.#box.value, text].filter(Boolean).join("\n");
    this.#box.focus();
    this.#onInput();
  }

  async stop(target) {
    const { sessionId, runtimeEpoch: originEpoch, guard } = this.session;
    const key = JSON.stringify([target, originEpoch]);
    if (this.#stopping.has(key)) return;
    this.#stopping.add(key);
    const isIn = (turn) => !this.finished && sameTurn(turn, this.session.guard);
    try {
      const send = (operationId) => post("sessions/stop", { operationId, originEpoch, ...target }, { sessionId });
      const { outcome, turnId } = await this.#operations.attempt(key, send);
      const late = target.messageId ? "The agent had already taken the message. " : "";
      const isStopping = () => !this.finished && this.session.turnId === turnId;
      this.#say(outcome === "retracted" ? "" : `${late}The turn was told to stop.`, isStopping);
    } catch (failure) {
      const now = this.session.guard;
      const isUnstopped = () =>
        target.messageId
          ? this.messages.all.some((each) => each.messageId === target.messageId && !isSettled(each))
          : isIn(guard) && this.session.turnState !== "stopping";
      if (failure.uncertain) this.#say(`${failure.message}. It is not known to have stopped; try again.`, isUnstopped);
      else this.#say(failure.message, () => isIn(now));
    }
    this.#stopping.delete(key);
  }

  #canSend() {
    return this.usable && !this.#sending && this.#box.value.trim() !== "";
  }

  #onInput() {
    if (!this.#box.value) [this.#seen, this.#warned] = [null, false];
    else this.#seen ??= this.session.guard;
    this.#changed();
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
      this.messages.record(await this.#operations.attempt(text, send), { mine: true, sentIn: guard.turnId });
      this.#box.value = "";
      this.#say("");
    } catch (failure) {
      this.#say(this.#whyUnsent(failure, guard), () => this.#box.value !== "");
    }
    this.#sending = this.#box.readOnly = false;
    this.#onInput();
  }

  #whyUnsent({ code, message, uncertain }, guard) {
    if (code !== "guard_conflict" && (code !== "not_found" || this.finished)) {
      return uncertain ? `${message}. Sending the same text again cannot deliver it twice.` : message;
    }
    const what = sameTurn(guard, this.session.guard) ? "the agent has moved on" : "the turn has changed";
    [this.#seen, this.#warned] = [this.session.guard, true];
    this.disarm();
    return `Not sent: ${what} since you began typing. Send it again if it still applies.`;
  }

  /** The note is shown for as long as it `holds`. */
  #say(text, holds) {
    this.#noteHolds = text ? holds : null;
    fill(this.#note, text && holds() && text);
  }

  #changed() {
    if (this.#noteHolds?.() === false) this.#say("");
    this.refresh();
    const [key, draft, tickets] = [SAVED + this.session.sessionId, this.#box.value, this.messages.kept];
    sessionStorage.removeItem(key);
    if (!draft && !tickets.length) return;
    try {
      sessionStorage.setItem(key, JSON.stringify({ session: this.session, draft, seen: this.#seen, tickets }));
    } catch {
      this.#say("This text is too long to be kept across a reload.", () => this.#box.value === draft);
    }
  }
}

const sameTurn = (one, other) => ["runtimeEpoch", "turnId", "run"].every((name) => one[name] === other[name]);
