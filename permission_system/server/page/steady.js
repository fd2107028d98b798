// A live list in which a click lands on what it was aimed at.
//
// While the pointer is over the list, and always on a touch screen, nothing in view moves: a new item goes at the end,
// and a finished one keeps its place. The list is tidied once the pointer has left, or on request. An item that has
// just appeared or moved, for whatever reason, ignores its buttons for a moment. While the focus is in the list, its
// order stays, so that a key goes to the item that was seen to be next.

import { h } from "./dom.js";

export const ARMING_MS = 400;

let touching = matchMedia("(hover: none)").matches;
for (const name of ["pointerdown", "pointermove"]) {
  addEventListener(name, (event) => (touching = event.pointerType !== "mouse"), true);
}

/** Subclasses set `node`, and may set `group` and `heading`. */
export class Item {
  finished = false;
  armed = false;
  #buttons = new Map();
  #arming;

  /** Whether a finished item has been seen for long enough. */
  get removable() {
    return this.finished && !this.node.contains(document.activeElement);
  }

  /** Buttons are never `disabled`: that would drop the focus, or let Tab slip into the next item. */
  button(name, attributes, label, usable, act) {
    const onclick = (event) => event.detail < 2 && (this.armed && usable() ? act(event) : this.ignored());
    const button = h(name, { ...attributes, onclick }, label);
    this.#buttons.set(button, usable);
    return button;
  }

  /** Called for a click that came too early, or that cannot be acted on. */
  ignored() {}

  /** Items that move together share one `moment`. */
  disarm(moment = aMoment()) {
    this.#arming = moment;
    this.#arm(false);
    moment.then(() => this.#arming === moment && this.#arm(true));
  }

  refresh() {
    for (const [button, usable] of this.#buttons) {
      if (!this.node.contains(button)) this.#buttons.delete(button);
      button.ariaDisabled = !(this.armed && usable());
      button.classList.toggle("off", !usable());
    }
  }

  #arm(armed) {
    this.armed = armed;
    this.refresh();
  }
}

export class SteadyList {
  items = [];
  #element;
  #changed;
  #tops = new WeakMap();
  #sizes = new ResizeObserver(() => this.#disarmMoved());

  constructor(element, changed) {
    this.#element = element;
    this.#changed = changed;
    setInterval(() => (this.#held ? this.#trim() : this.tidy(undefined, !this.#hasFocus)), 500);
  }

  get untidy() {
    return (
      this.items.some((item) => item.finished && !item.kept) ||
      grouped(this.items).some((item, at) => item !== this.items[at])
    );
  }

  add(items) {
    const free = !this.#held || this.items.length === 0;
    const outOfView = (item) => item.node.getBoundingClientRect().bottom > innerHeight;
    for (const item of grouped(items)) {
      const last = this.items.findLastIndex((each) => each.group === item.group);
      const joins = last >= 0 && !this.#hasFocus && (free || outOfView(this.items[last]));
      this.items.splice(joins ? last + 1 : this.items.length, 0, item);
      this.#sizes.observe(item.node);
    }
    this.#show(this.items);
  }

  tidy(goes = (item) => item.removable, regroup = true) {
    const staying = this.items.filter((item) => !goes(item));
    this.#element.style.minHeight = "";
    this.#show(regroup ? grouped(staying) : staying);
  }

  get #hasFocus() {
    return this.#element.contains(document.activeElement);
  }

  get #held() {
    return !document.hidden && this.#element.offsetParent && (touching || this.#element.parentNode.matches(":hover"));
  }

  // Nothing lies below the last items, so they can go, as long as the page does not shrink and scroll.
  #trim() {
    const kept = this.items.slice(0, this.items.findLastIndex((item) => !item.removable) + 1);
    if (kept.length === this.items.length) return;
    this.#element.style.minHeight = kept.length ? `${this.#element.offsetHeight}px` : "";
    this.#show(kept);
  }

  #show(items) {
    const staying = new Set(items);
    for (const item of this.items) if (!staying.has(item)) this.#sizes.unobserve(item.node);
    this.items = items;
    const opensGroup = (item, at) => item.heading && item.group !== items[at - 1]?.group;
    arrange(
      this.#element,
      items.flatMap((item, at) => (opensGroup(item, at) ? [item.heading, item.node] : item.node)),
    );
    this.#disarmMoved();
    this.#changed?.();
  }

  #disarmMoved() {
    const tops = this.items.map(({ node }) => (node.offsetParent ? node.offsetTop : null));
    let moment;
    this.items.forEach((item, at) => {
      if (this.#tops.get(item) !== tops[at]) item.disarm((moment ??= aMoment()));
      this.#tops.set(item, tops[at]);
    });
  }
}

const aMoment = () => new Promise((resolve) => setTimeout(resolve, ARMING_MS));

const grouped = (items) => [...Map.groupBy(items, (item) => item.group).values()].flat();

// Moving a node drops its focus, so the others move around that one.
function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
