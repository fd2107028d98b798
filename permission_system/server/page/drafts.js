// What was entered in a card, kept for this tab across a reload. Signing out clears the storage.

const PREFIX = "draft:";

export class Draft {
  #name;
  #boxes;
  #sent;

  /** Puts back what was stored under the key, and stores each change. A box marked `data-secret` is never stored. */
  constructor(key, node) {
    this.#name = PREFIX + key;
    this.#boxes = [...node.querySelectorAll("input, textarea")];
    this.sent();
    const first = this.#boxes.map(valueOf);
    for (const [index, value] of JSON.parse(sessionStorage.getItem(this.#name)) ?? [])
      restore(this.#boxes[index], value);
    node.addEventListener("input", () => this.#store(first));
  }

  /** Whether it holds something that has not been sent. */
  get isChanged() {
    return this.#boxes.some((box, index) => valueOf(box) !== this.#sent[index]);
  }

  sent() {
    this.#sent = this.#boxes.map(valueOf);
  }

  discard() {
    if (this.#name) sessionStorage.removeItem(this.#name);
    this.#name = null;
  }

  #store(first) {
    const isStored = ([index, value]) => value !== first[index] && !("secret" in this.#boxes[index].dataset);
    try {
      const changes = [...this.#boxes.map(valueOf).entries()].filter(isStored);
      if (this.#name) sessionStorage.setItem(this.#name, JSON.stringify(changes));
    } catch {
      sessionStorage.removeItem(this.#name); // the storage is full, and an older draft would mislead
    }
  }
}

/** Forgets the drafts of what was settled while the page was away. */
export function keepDrafts(isOpen) {
  for (const name of Object.keys(sessionStorage)) {
    if (name.startsWith(PREFIX) && !isOpen(name.slice(PREFIX.length))) sessionStorage.removeItem(name);
  }
}

const isTicked = (box) => ["checkbox", "radio"].includes(box.type);

const valueOf = (box) => (box.indeterminate ? null : isTicked(box) ? box.checked : box.value);

function restore(box, value) {
  if (!box) return;
  Object.assign(box, isTicked(box) ? { checked: value === true, indeterminate: value === null } : { value });
  box.dispatchEvent(new Event("change"));
}
