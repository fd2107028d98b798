// The list of cards, and the counts: in the tab, in the title and on cards that are alike.

import * as alike from "./alike.js";
import { byId, fill, notify } from "./dom.js";
import { keepDrafts } from "./drafts.js";
import { Feed } from "./feed.js";
import { FORMS, PROMPTS } from "./kinds.js";
import { SteadyList } from "./steady.js";
import { say } from "./typing.js";

const TITLE = document.title;

const cards = new SteadyList(byId("cards"), count);
export const prompts = new Feed(PROMPTS, cards, count);
export const forms = new Feed(FORMS, cards, count);
const feeds = [prompts, forms];

byId("cards").addEventListener("input", count);
byId("tidy").addEventListener("click", tidy);
byId("more").addEventListener("click", () => {
  for (const feed of feeds) if (feed.unlisted) feed.showMore().catch((failure) => notify(failure.message));
});

export async function list() {
  for (const feed of feeds) await feed.list();
  if (!feeds.some((feed) => feed.unlisted)) keepDrafts((key) => feeds.some((feed) => feed.cards.has(key)));
}

export function tidy() {
  cards.tidy((card) => card.finished && !card.kept && !card.isSending);
}

export const focused = () => cards.items.find((card) => card.node.contains(document.activeElement));

/** A card that closed by itself is not skipped: the person may have been aiming at it. */
export function step(by) {
  const from = cards.items.indexOf(focused());
  const ahead = by > 0 ? cards.items.slice(from + 1) : cards.items.slice(0, Math.max(from, 0)).reverse();
  const next = ahead.find((card) => card.kept || !card.answeredHere);
  if (next?.node.offsetParent) focus(next, "nearest");
  else say(`There is no ${by > 0 ? "next" : "earlier"} card here.`);
}

export async function goTo(feed, id) {
  const focused = document.activeElement;
  const card = await feed.reveal(id);
  if (!card) notify("That request is not in this inbox. It may have been settled long ago.");
  else if ([focused, document.body].includes(document.activeElement)) focus(card, "start").justShown();
}

function focus(card, block) {
  card.node.focus({ preventScroll: true });
  card.node.scrollIntoView({ block });
  return card;
}

function count() {
  const unlisted = prompts.unlisted + forms.unlisted;
  const total = prompts.cards.size + forms.cards.size + unlisted;
  const [title, badge] = total ? [`(${total}) ${TITLE}`, total > 999 ? "999+" : `${total}`] : [TITLE, ""];
  if (document.title !== title) document.title = title;
  fill(byId("count"), badge);
  fill(byId("more"), `Show more (${unlisted.toLocaleString("en")} not shown)`).hidden = !unlisted;
  byId("tidy").classList.toggle("unneeded", !cards.untidy);
  const sizes = new Map(alike.groups(cards.items).flatMap((group) => group.map((card) => [card, group.length])));
  for (const card of cards.items) card.alike = sizes.get(card) ?? 0;
  alike.shown()?.refresh();
}
