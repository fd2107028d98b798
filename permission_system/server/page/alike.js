// Prompts that are alike, answered together.
//
// The dialog lists the prompts that were open when it opened, each with its whole input. One that comes later, or that
// is asked again under a new identity, is not in it. Each answer goes out through its own card.

import { Answerable } from "./answerable.js";
import { approvalAnswers, effectFact } from "./approval.js";
import { facts, fill, h } from "./dom.js";
import { inputOf } from "./input.js";
import { sandboxWarning } from "./task.js";
import { say } from "./typing.js";
import { agentName, folderName } from "./wording.js";

let current = null;

export const shown = () => current;

/** Open permission cards, in groups of one agent that uses one tool or program to one effect, under the same rules. */
export function groups(cards) {
  // The dialog would drop a card's draft, and does not show who edited a call or who else must allow it.
  const isPlain = ({ kind, editedBy, asks } = {}) =>
    kind === "approval" && !editedBy && asks.every((ask) => ask.approvers < 2);
  const open = cards.filter((card) => isPlain(card.item.question) && !card.hasDraft && !card.obstacle());
  return [...Map.groupBy(open, (card) => (card.likeness ??= likeness(card.item))).values()];
}

/** With no cards, it closes the dialog. */
export function show(cards) {
  current?.close();
  if (cards) current = new Group(cards);
}

function likeness({ tenant, agent, project, leavesSandbox, question }) {
  const { tool, effect, forwarding, cwd, asks } = question;
  const parts = setOf(asks, (ask) => [ask.surface, ask.pattern, ask.surface === "bash" && ask.value.split(" ", 1)]);
  const who = [tenant, agent, project, Boolean(forwarding)];
  return JSON.stringify([who, leavesSandbox, tool, effect, cwd === null, parts]);
}

const setOf = (items, describe) => [...new Set(items.map((item) => JSON.stringify(describe(item))))].sort();
const offersOf = ({ question }) =>
  setOf(question.asks, (ask) => [ask.surface, ask.grantPattern, ask.broadOffer, ask.line]);

class Group extends Answerable {
  #rows;
  #title = h("h2", { id: "alike-title" });
  #sending = false;

  constructor(cards) {
    super();
    const items = cards.map((card) => card.item);
    const [first] = items;
    const hasSameOffers = setOf(items, offersOf).length === 1;
    const { offers, actions, shortcuts } = approvalAnswers(first, { editable: false, grants: hasSameOffers });
    const isOnePlace = setOf(items, (item) => item.question.cwd).length === 1;
    this.#rows = cards.map((card, index) => row(card, index, isOnePlace));
    this.node = h(
      "dialog.together",
      { tabindex: -1, "aria-labelledby": "alike-title", oninput: () => this.refresh(), onclose: () => this.close() },
      h("header", {}, this.#title, h("button.quiet", { onclick: () => this.close() }, "Close")),
      h(
        "div.body",
        {},
        sandboxWarning(first),
        h(
          "ol",
          {},
          this.#rows.map(({ node }) => node),
        ),
        facts(
          ["Tenant", first.tenant],
          ["Agent", `${agentName(first.agent)} in ${folderName(first.project)}`],
          ["Tool", h("code", {}, first.question.tool)],
          effectFact(first.question.effect),
          ["Directory", isOnePlace && first.question.cwd && h("code", {}, first.question.cwd)],
          [
            "Grant",
            offers && [offers, h("p.hint", {}, "A grant also covers calls that are not ticked or not listed.")],
          ],
        ),
        this.error,
      ),
      this.footer(
        actions.map((action) => ({ ...action, weighty: true })),
        shortcuts,
      ),
      h("div.notices"),
    );
    document.body.append(this.node);
    this.node.showModal();
    this.node.focus();
    this.justShown();
  }

  get #chosen() {
    return this.#rows.filter(({ box }) => box.checked).map(({ card }) => card);
  }

  obstacle() {
    if (this.#sending) return ["plain", "Sending…"];
    return this.#chosen.length ? null : ["plain", "No prompt is ticked."];
  }

  refresh() {
    for (const { card, box, fate } of this.#sending ? [] : this.#rows) {
      if (!card.obstacle() || box.disabled) continue;
      Object.assign(box, { checked: false, disabled: true });
      fill(fate, `Left out. ${card.obstacle()[1]}`);
      this.disarm(); // the buttons have moved
    }
    const title = `Answer ${this.#chosen.length} of ${this.#rows.length} alike prompts`;
    if (this.#title.textContent !== title) fill(this.#title, title);
    super.refresh();
  }

  /** A grant would close the prompts that it covers, so it is given last, and once for each agent that it is for. */
  async send(action) {
    const cards = this.#chosen;
    let answer;
    try {
      answer = action.answer();
    } catch (failure) {
      return fill(this.error, failure.message);
    }
    const holder = ({ item }) => JSON.stringify([item.identity.sessionId, item.question.forwarding]);
    const granting = answer.scope ? [...new Map(cards.map((card) => [holder(card), card])).values()] : [];
    const all = (some, each) => Promise.all(some.map((card) => card.send({ answer: () => each })));
    this.#sending = true;
    this.refresh();
    const others = cards.filter((card) => !granting.includes(card));
    const taken = [
      ...(await all(others, answer.scope ? { action: "allow" } : answer)),
      ...(await all(granting, answer)),
    ];
    this.close();
    const count = taken.filter(Boolean).length;
    say(
      count < cards.length
        ? `Answered ${count} of ${cards.length}. The other cards say why not.`
        : `Answered ${count}.`,
    );
  }

  close() {
    if (current === this) current = null;
    this.node.close();
    this.node.remove();
  }
}

function row(card, index, isOnePlace) {
  const { question } = card.item;
  const box = h("input", { type: "checkbox", checked: true, "aria-label": `Include ${index + 1}: ${card.label}` });
  const fate = h("p.left-out");
  const place = !isOnePlace && h("p.hint", {}, "in ", h("code", {}, question.cwd));
  return {
    card,
    box,
    fate,
    node: h("li", {}, h("label.choice", {}, box), h("div.labelled", {}, inputOf(question), place, fate)),
  };
}
