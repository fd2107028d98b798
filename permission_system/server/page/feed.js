// Keeps the cards of one kind, prompts or forms, in step with the server: the oldest ones, a page at a time.

import * as alike from "./alike.js";
import { find, get } from "./api.js";
import { Card } from "./card.js";
import { speak } from "./dom.js";
import { reconnect } from "./stream.js";
import { ending } from "./wording.js";

const PAGE = 50;
const LARGEST_REQUEST = 1000;
const RELIST_MS = 300;
const MOST_REMEMBERED = 10_000;
const REPUBLISHED = "The plugin has published this form anew. What you entered is still in the earlier card.";

export class Feed {
  cards = new Map(); // the open ones, by whole identity
  unlisted = 0;
  #wanted = PAGE;
  #gone = new Set(); // a slow reply must not bring these back
  #fetching = 0;
  #earlier = null; // replies overtake each other, but cards keep the order of their events
  #relisting = null;
  #list;
  #changed;

  constructor(kind, list, changed) {
    this.kind = kind;
    this.#list = list;
    this.#changed = changed;
  }

  async list() {
    const known = [...this.cards];
    const items = [];
    let page = { next: null };
    do {
      const limit = Math.min(this.#wanted - items.length, LARGEST_REQUEST);
      page = await get(this.kind.path, { limit, after: page.next });
      items.push(...page.items);
    } while (page.next && items.length < this.#wanted);
    this.#take(items);
    const listed = new Set(items.map((item) => this.key(item.identity)));
    const missing = known.filter(([key, card]) => !listed.has(key) && !card.finished);
    await Promise.all(missing.map(([, card]) => this.#check(card)));
    this.unlisted = page.next ? Math.max(page.total - this.cards.size, 0) : 0;
    this.#changed();
  }

  showMore() {
    this.#wanted += PAGE;
    return this.list();
  }

  async opened(identity) {
    const known = this.cards.has(this.key(identity));
    if (!known && (this.unlisted || this.cards.size + this.#fetching >= this.#wanted)) return this.#listSoon();
    this.#fetching++;
    const reply = Promise.all([this.#fetch(this.kind.idOf(identity)), this.#earlier]);
    this.#earlier = Promise.allSettled([reply]).then(() => null);
    const [item] = await reply.finally(() => this.#fetching--);
    const [card] = this.#take(item ? [item] : []);
    if (card) speak(card.label);
  }

  /** An event does not say what the answer was, so that is fetched for a card that is shown. */
  closed(event) {
    const key = this.key(event);
    const card = this.cards.get(key);
    this.#forget(key);
    card?.closed(elsewhere(event));
    if (this.unlisted) this.#listSoon();
    if (card && event.promptId && !event.why && !card.isSending)
      this.endingOf(card).then((told) => told && card.closed(told));
  }

  /** How a card's prompt was answered, and by whom. Null if that cannot be learned. */
  async endingOf(card) {
    const item = await this.#fetch(this.kind.idOf(card.item.identity)).catch(() => null);
    return item?.outcome ? elsewhere(item.outcome) : null;
  }

  /** Opens the dialog for the cards that are like this one. With null, it closes that. */
  showAlike(card) {
    alike.show(card && alike.groups([...this.cards.values()]).find((group) => group.includes(card)));
  }

  /** Takes a finished card away. The focus does not pass to another. */
  remove(card) {
    this.#list.tidy((each) => each === card, false);
  }

  /** The card for a link, even if it is settled or beyond the page. Null if the server does not know it. */
  async reveal(id) {
    const item = await this.#fetch(id);
    if (!item) return null;
    const key = this.key(item.identity);
    this.#take([item]);
    if (this.unlisted) this.#listSoon();
    const shown = this.#list.items.find((card) => card.feed === this && this.key(card.item.identity) === key);
    if (shown) return shown;
    const card = new Card(item, this);
    card.closed(elsewhere(item.outcome ?? item));
    this.#list.add([card]);
    return card;
  }

  finished(card) {
    const key = this.key(card.item.identity);
    this.#forget(key);
    this.cards.delete(key);
    this.#changed();
  }

  /** Asks once what that session has pending. Only a new identity gets a card. */
  stale(card) {
    get(this.kind.path, { sessionId: card.item.identity.sessionId, limit: PAGE }).then(({ items }) => {
      if (this.unlisted) this.#listSoon();
      else this.#take(items);
    }, reconnect);
  }

  #take(items) {
    const fresh = [];
    for (const item of items) {
      const key = this.key(item.identity);
      if (this.#gone.has(key)) continue;
      if (!this.kind.open.includes(item.state)) {
        this.cards.get(key)?.closed(elsewhere(item.outcome ?? item));
      } else if (this.cards.has(key)) {
        this.cards.get(key).update(item);
      } else {
        fresh.push(new Card(item, this));
        this.cards.set(key, fresh.at(-1));
        if (this.#replacesDraft(item.identity)) fresh.at(-1).remark(REPUBLISHED);
      }
    }
    if (fresh.length) this.#list.add(fresh);
    return fresh;
  }

  #replacesDraft({ pluginId, surfaceId, sessionId }) {
    const isSame = (old) => old.pluginId === pluginId && old.surfaceId === surfaceId && old.sessionId === sessionId;
    return pluginId && this.#list.items.some((card) => card.hasDraft && isSame(card.item.identity));
  }

  async #check(card) {
    const item = await this.#fetch(this.kind.idOf(card.item.identity));
    if (item) this.#take([item]);
    else card.closed(ending({}));
  }

  #listSoon() {
    this.#relisting ??= setTimeout(() => {
      this.#relisting = null;
      this.list().catch(reconnect);
    }, RELIST_MS);
  }

  #forget(key) {
    this.#gone.add(key);
    if (this.#gone.size > MOST_REMEMBERED) this.#gone.delete(this.#gone.values().next().value);
  }

  #fetch(id) {
    return find(`${this.kind.path}/${encodeURIComponent(id)}`);
  }

  key(identity) {
    return JSON.stringify(this.kind.identity.map((name) => identity[name]));
  }
}

function elsewhere(outcome) {
  const [tone, text] = ending(outcome);
  return [tone, outcome.by && !outcome.why ? `${text} by ${outcome.by}` : text];
}
