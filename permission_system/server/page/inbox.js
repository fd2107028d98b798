// The list of cards, and the count in the tab and the title.

import { byId, fill, notify } from "./dom.js";
import { Feed } from "./feed.js";
import { FORMS, PROMPTS } from "./kinds.js";
import { SteadyList } from "./steady.js";

const TITLE = document.title;

const cards = new SteadyList(byId("cards"), count);
export const prompts = new Feed(PROMPTS, cards, count);
export const forms = new Feed(FORMS, cards, count);
const feeds = [prompts, forms];

byId("tidy").addEventListener("click", tidy);
byId("more").addEventListener("click", () => {
  for (const feed of feeds) if (feed.unlisted) feed.showMore().catch((failure) => notify(failure.message));
});

export async function list() {
  for (const feed of feeds) await feed.list();
}

export function tidy() {
  cards.tidy((card) => card.finished);
}

/** A card that closed by itself is not skipped: the person may have been aiming at it. */
export function step(by) {
  const from = cards.items.findIndex((card) => card.node.contains(document.activeElement));
  const ahead = by > 0 ? cards.items.slice(from + 1) : cards.items.slice(0, Math.max(from, 0)).reverse();
  const next = ahead.find((card) => !card.answeredHere);
  if (next) focus(next, "nearest");
}

export async function goTo(feed, id) {
  const focused = document.activeElement;
  const card = await feed.reveal(id);
  if (!card) notify("That request is not in this inbox. It may have been settled long ago.");
  else if ([focused, document.body].includes(document.activeElement)) focus(card, "start").disarm();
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
}
