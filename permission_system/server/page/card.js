// One prompt or form under one identity. Its fields are the draft, so a draft can reach no other identity.
// States are drawn over the row of buttons, so that a card keeps its size when it closes.

import { Operations, supports } from "./api.js";
import { avatar } from "./avatar.js";
import { clipped } from "./block.js";
import { fill, h, speak } from "./dom.js";
import { Incomplete } from "./fields.js";
import { contentOf } from "./questions.js";
import { Item } from "./steady.js";
import { since, until } from "./time.js";
import { agentName, folderName, isRemote, sourceOf, subjectOf, titleOf } from "./wording.js";

const LINGER_MS = { here: 1200, elsewhere: 5000 };
const WAITING = {
  resolving: "An answer is recorded, but the agent has not confirmed it yet.",
  submitting: "Submitted. The plugin has not replied yet.",
};

export class Card extends Item {
  answeredHere = false;
  #operations = new Operations();
  #error = h("p.error", { role: "alert" });
  #status = h("p.status");
  #sending = false;
  #aimed = false;
  #actions;
  #shortcuts;
  #ending;
  #finishedAt;

  /** `feed` has the `kind` that says how to send, and is told when the card turns out to be `stale`. */
  constructor(item, feed) {
    super();
    Object.assign(this, { item, feed, group: groupOf(item), heading: headingOf(item) });
    const { body, actions, shortcuts = {} } = contentOf(item);
    this.#actions = actions;
    this.#shortcuts = shortcuts;
    this.label = `${titleOf(item)} from ${agentName(item.agent)}: ${clipped(subjectOf(item), 120)}`;
    const attributes = {
      tabindex: 0,
      "aria-label": this.label,
      "data-ref": feed.kind.idOf(item.identity),
      onkeydown: (event) => this.#onKey(event),
      onfocusin: () => (this.#aimed = this.armed),
    };
    this.node = h(
      `article.card.${item.question?.kind ?? "form"}`,
      attributes,
      h(
        "header",
        {},
        h("h3", {}, titleOf(item)),
        h("code", {}, sourceOf(item)),
        item.expires ? until(item.expires) : since(item.created),
      ),
      h("div.body", {}, body, this.#error),
      h(
        "footer",
        {},
        actions.map((action) => this.#control(action)),
        this.#status,
      ),
    );
  }

  get removable() {
    const linger = this.answeredHere ? LINGER_MS.here : LINGER_MS.elsewhere;
    return super.removable && performance.now() - this.#finishedAt > linger;
  }

  update(changes) {
    this.item = { ...this.item, ...changes };
    this.refresh();
  }

  /** A reply to this page's own request is `definite`: it says more than the event that may come before or after it. */
  finish(ending, definite = false) {
    if (this.finished && !definite) return;
    this.finished = true;
    this.#ending = ending;
    this.#finishedAt = performance.now();
    this.node.classList.add("finished");
    // A field keeps the focus, so that what is still being typed is not taken for shortcuts.
    for (const box of this.node.querySelectorAll("input")) box.readOnly = true;
    if (definite || this.node.contains(document.activeElement)) speak(ending[1]);
    this.refresh();
    this.feed.finished(this);
  }

  refresh() {
    super.refresh();
    const [tone, text] = this.#obstacle() ?? [];
    this.#status.dataset.tone = tone ?? "";
    if (this.#status.textContent !== (text ?? "")) fill(this.#status, text);
  }

  #obstacle() {
    const { item } = this;
    if (this.finished) return this.#ending;
    if (!supports(this.feed.kind.capability)) {
      return ["wait", "This server cannot take answers safely. Upgrade permission-system to answer here."];
    }
    if (item.dialogOnly) return ["wait", `Answer this in ${item.agent ?? "the agent"}'s own dialog, in its terminal.`];
    if (item.state in WAITING) return ["wait", WAITING[item.state]];
    return this.#sending ? ["plain", "Sending…"] : null;
  }

  #control(action) {
    const label = [action.label, action.key && h("kbd", { "aria-hidden": "true" }, action.key)];
    const button = this.button(
      `button.${action.style ?? ""}`,
      { "aria-keyshortcuts": action.key },
      label,
      () => !this.#obstacle(),
      (event) => this.#send(action, event.detail > 0),
    );
    return action.box ? h("div.with-text", {}, action.box, button) : button;
  }

  #onKey(event) {
    if (event.repeat || event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape") return this.node.focus();
    // The focus may have reached this card only because the list changed as the person moved it.
    if (!this.armed && !this.#aimed) return;
    const typing = event.target.matches("input[type=text]");
    const box = this.#actions.find((action) => action.box)?.box;
    const action = this.#actions.find((each) =>
      typing ? event.key === "Enter" && each.box === event.target : each.key === event.key,
    );
    if (action) this.#send(action, false);
    else if (!typing && event.key === "r" && box) box.focus();
    else if (!typing && Object.hasOwn(this.#shortcuts, event.key)) this.#shortcuts[event.key]();
    else return;
    event.preventDefault();
  }

  async #send(action, byPointer) {
    if (this.#obstacle()) return;
    const { kind } = this.feed;
    const before = this.item;
    try {
      const answer = action.answer();
      this.#sending = true;
      this.refresh();
      const reply = await this.#operations.attempt(answer, (id) => kind.send(before.identity, answer, id));
      if (reply.ending) {
        this.answeredHere = true;
        if (byPointer && this.node.contains(document.activeElement)) document.activeElement.blur();
        this.finish(reply.ending, true);
      } else if (reply.declined) {
        this.update({ state: "open" });
        fill(this.#error, reply.declined);
      } else if (this.item === before) {
        this.update({ state: reply.state });
      }
    } catch (failure) {
      this.#fail(failure);
    } finally {
      this.#sending = false;
      this.refresh();
    }
  }

  #fail(failure) {
    const { code, status, message } = failure;
    if (code?.startsWith("stale_") || ["not_pending", "already_resolved"].includes(code) || status === 410) {
      this.finish(["wait", `Your answer was not used. ${message}`], true);
      this.feed.stale(this);
    } else if (!this.finished) {
      const advice = failure.uncertain ? ". It may not have arrived; trying again is safe." : "";
      fill(this.#error, failure instanceof Incomplete ? message : message + advice);
    }
  }
}

// Each ask of a remote agent has a session of its own.
const groupOf = (item) => JSON.stringify([item.agent, isRemote(item) ? item.project : item.identity.sessionId]);

function headingOf(item) {
  const name = agentName(item.agent);
  const role = isRemote(item) ? "remote" : item.question?.forwarding && "subagent";
  return h(
    "h2.group",
    {},
    avatar(name),
    h("span.name", {}, name),
    role && h("span.tag", {}, role),
    h("span.hint", { title: item.project }, folderName(item.project)),
    !isRemote(item) &&
      h("code.hint", { title: `Session ${item.identity.sessionId}` }, clipped(item.identity.sessionId, 12)),
  );
}
