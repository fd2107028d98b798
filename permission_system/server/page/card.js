// One prompt or form under one identity. Its draft is kept under that identity, so it can reach no other.

import { Answerable } from "./answerable.js";
import { Operations, supports } from "./api.js";
import { avatar } from "./avatar.js";
import { clipped } from "./block.js";
import { fill, h, kbd, speak } from "./dom.js";
import { Draft } from "./drafts.js";
import { Incomplete } from "./fields.js";
import { contentOf } from "./questions.js";
import { sandboxWarning, taskOf } from "./task.js";
import { since, until } from "./time.js";
import { say } from "./typing.js";
import { agentName, folderName, isRemote, isUnlisted, localId, sourceOf, subjectOf, titleOf } from "./wording.js";

const LINGER_MS = { here: 1200, elsewhere: 5000 };
const WAITING = {
  resolving: "An answer is recorded, but the agent has not confirmed it yet.",
  submitting: "Submitted. The plugin has not replied yet.",
};

export class Card extends Answerable {
  answeredHere = false;
  kept = false; // it ended badly, and stays until the person closes it
  #operations = new Operations();
  #alike = h("button.alike", { hidden: true, "aria-keyshortcuts": "g", onclick: () => this.feed.showAlike(this) });
  #close = h("button.close", { hidden: true, onclick: () => this.feed.remove(this) }, "Close");
  #sending = false;
  #hoped = null; // the tone of the ending that an unconfirmed answer or submission should have
  #fields;
  #draft;
  #ending;
  #finishedAt;

  /** `feed` has the `kind` that says how to send, and is told when the card turns out to be `stale`. */
  constructor(item, feed) {
    super();
    Object.assign(this, { item, feed, group: groupOf(item), heading: headingOf(item) });
    const { body, actions, shortcuts, fields = [], update } = contentOf(item);
    this.showNews = update;
    const kind = item.question?.kind ?? "form";
    const warning = item.leavesSandbox ? ", outside its sandbox" : "";
    this.#fields = new Map(fields);
    const from = agentName(item.agent) + (item.tenant ? ` of ${item.tenant}` : "");
    this.label = `${titleOf(item)} from ${from}${warning}: ${clipped(subjectOf(item), 120)}`;
    this.node = h(
      `article.card.${kind}`,
      { tabindex: 0, "aria-label": this.label, "data-ref": feed.kind.idOf(item.identity) },
      h("header", {}, h("h3", {}, titleOf(item)), h("code", {}, sourceOf(item)), timeOf(item), this.#alike),
      h(
        "div.body",
        {},
        sandboxWarning(item),
        kind === "approval" ? [body, taskOf(item)] : [taskOf(item), body],
        this.error,
      ),
      this.footer(actions, { ...shortcuts, g: this.#grouping() }),
    );
    this.node.lastChild.append(this.#close);
    this.#draft = new Draft(feed.key(item.identity), this.node);
  }

  get removable() {
    const linger = this.answeredHere ? LINGER_MS.here : LINGER_MS.elsewhere;
    return super.removable && !this.kept && !this.#sending && performance.now() - this.#finishedAt > linger;
  }

  get isSending() {
    return this.#sending;
  }

  /** Whether it holds something that the person entered, and that has not gone out. */
  get hasDraft() {
    return this.#draft.isChanged && !this.#sending && (this.kept || !this.finished);
  }

  /** How many open prompts are like this one, itself included. */
  set alike(count) {
    const label = `${count} alike`;
    this.#alike.hidden = count < 2;
    if (count > 1 && this.#alike.firstChild?.data !== label) fill(this.#alike, label, kbd("g"));
  }

  update(changes) {
    const { expires } = this.item;
    this.item = { ...this.item, ...changes };
    this.showNews?.(this.item);
    if (this.item.expires !== expires) this.node.querySelector("time").replaceWith(timeOf(this.item));
    this.refresh();
  }

  /** Puts a remark at the top of the card. */
  remark(text) {
    this.node.querySelector(".body").prepend(h("p.remark", { "data-tone": "wait" }, text));
  }

  /** It was settled elsewhere. Called again when more is known, but a reply to this page's own answer says most. */
  closed([tone, text]) {
    if (this.answeredHere) return;
    const { hasDraft } = this;
    const isFailure = this.#hoped !== null && tone !== this.#hoped;
    if (isFailure && this.item.question) fill(this.error, "Your answer was not used.");
    this.#finish([tone, hasDraft ? `${text}. What you entered was not sent.` : text], hasDraft || isFailure);
  }

  obstacle() {
    const { item } = this;
    if (this.finished) return this.#ending;
    if (!supports(this.feed.kind.capability)) {
      return ["wait", "This server cannot take answers safely. Upgrade permission-system to answer here."];
    }
    if (item.dialogOnly) {
      return ["wait", item.hint ?? `Answer this in ${item.agent ?? "the agent"}'s own dialog, in its terminal.`];
    }
    if (item.state in WAITING) return ["wait", WAITING[item.state]];
    return this.#sending ? ["plain", "Sending…"] : null;
  }

  /** Returns whether the answer was taken. */
  async send(action, byPointer) {
    if (this.obstacle()) return false;
    const { kind } = this.feed;
    const before = this.item;
    try {
      this.#blame();
      const answer = action.answer();
      this.#sending = true;
      this.refresh();
      const reply = await this.#operations.attempt(answer, (id) => kind.send(before.identity, answer, id));
      if (reply.ending) {
        if (byPointer && this.node.contains(document.activeElement)) document.activeElement.blur();
        this.#settle(reply.ending, reply.failed);
      } else if (reply.declined) {
        this.update({ state: "open" });
        this.#blame(reply.declined, reply.fields);
      } else if (reply.approvers) {
        this.#draft.sent();
        if (this.item === before) this.update({ approvals: reply.approvers.map((by) => ({ by })) });
        say("Your approval counts once. The call waits for another person.");
      } else {
        this.#draft.sent();
        this.#hoped = { allow: "good", deny: "bad" }[answer.action] ?? (answer.values ? "good" : null);
        if (this.item === before) this.update({ state: reply.state });
      }
      return !reply.declined;
    } catch (failure) {
      await this.#fail(failure);
      return false;
    } finally {
      this.#sending = false;
      this.refresh();
    }
  }

  async #fail(failure) {
    const { code, status, message } = failure;
    if (code?.startsWith("stale_") || ["not_pending", "already_resolved"].includes(code) || status === 410) {
      const winner = code === "already_resolved" && (await this.feed.endingOf(this));
      this.#settle(["wait", `Your answer was not used. ${winner ? `${winner[1]} first.` : message}`], true);
      this.feed.stale(this);
    } else {
      const advice = failure.uncertain ? ". It may not have arrived; trying again is safe." : "";
      this.#blame(failure instanceof Incomplete ? message : message + advice, failure.fields);
    }
  }

  /** Shows errors beside their fields, and the message if that does not say all. With neither, it clears them. */
  #blame(message, faults = {}) {
    const sentences = new Map(Object.entries(faults));
    const wrong = [...this.#fields].filter(([key]) => sentences.has(key));
    for (const [key, field] of this.#fields) field.blame(sentences.get(key));
    if (message && this.finished) this.#keep(true);
    fill(this.error, (wrong.length === 0 || wrong.length < sentences.size) && message);
    // The focus is not taken from another card: the keys that are meant for that one would land here.
    const isHere = [this.node, null].includes(document.activeElement.closest(".card, #agents, dialog"));
    if (isHere) wrong[0]?.[1].focus();
    else if (message) say(`An answer to ${agentName(this.item.agent)} did not go through. Its card says why.`);
  }

  #settle(ending, isKept) {
    this.answeredHere = true;
    this.#finish(ending, Boolean(isKept));
    speak(ending[1]);
    if (isKept && !this.node.contains(document.activeElement)) say(ending[1]);
  }

  #finish(ending, isKept) {
    this.finished = true;
    this.#ending = ending;
    this.#finishedAt = performance.now();
    this.#draft.discard();
    this.#keep(isKept);
    this.alike = 0;
    this.node.classList.add("finished");
    // A field keeps the focus, so that what is still being typed is not taken for shortcuts.
    for (const box of this.node.querySelectorAll("input, textarea")) box.readOnly = true;
    if (this.node.contains(document.activeElement)) speak(ending[1]);
    this.refresh();
    this.feed.finished(this);
  }

  #keep(isKept) {
    this.kept = isKept;
    this.#close.hidden = !isKept;
    this.node.classList.toggle("kept", isKept);
  }

  #grouping() {
    const why = () =>
      this.hasDraft ? "A card that you have changed is answered alone." : "No other prompt is like this one.";
    const act = () => (this.#alike.hidden ? say(why()) : this.feed.showAlike(this));
    return { kind: "undoable", act, undo: () => this.feed.showAlike(null) };
  }
}

const timeOf = (item) => (item.expires ? until(item.expires) : since(item.created));

// Each ask of a remote agent whose session is not listed has a session of its own.
const groupOf = (item) =>
  JSON.stringify([item.tenant, item.agent, isUnlisted(item) ? item.project : item.identity.sessionId]);

function headingOf(item) {
  const name = agentName(item.agent);
  const role = isRemote(item) ? "remote" : item.question?.forwarding && "subagent";
  return h(
    "h2.group",
    {},
    avatar(name),
    h("span.name", {}, name),
    item.tenant && h("span.tag.tenant", { title: "Tenant" }, item.tenant),
    role && h("span.tag", {}, role),
    h("span.hint", { title: item.project }, folderName(item.project)),
    !isUnlisted(item) &&
      h("code.hint", { title: `Session ${item.identity.sessionId}` }, clipped(localId(item.identity.sessionId), 12)),
  );
}
