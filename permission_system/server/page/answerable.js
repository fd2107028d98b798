// What a card and a group of cards share: a row of actions, their shortcuts, and a place for errors and states.
//
// An action is {label, answer}, and may have a `key`, a `style` and a text `box`. One that is `weighty` is confirmed
// when it is chosen by its key. States are drawn over the buttons, so that a card keeps its size when it closes.

import { fill, h, kbd } from "./dom.js";
import { ARMING_MS, Item } from "./steady.js";
import { say } from "./typing.js";

export const CARD_KEYS = new Set("ynspabrg");

/** Subclasses set `node`, and have `obstacle()`, which gives [tone, text] while nothing can be sent, and `send`. */
export class Answerable extends Item {
  error = h("p.error", { role: "alert" });
  status = h("p.status");
  #actions = new Map(); // by button
  #shortcuts;
  #held = null;
  #shownAt = performance.now();

  /** `shortcuts` has more commands, by key. */
  footer(actions, shortcuts = {}) {
    this.#shortcuts = new Map(Object.entries(shortcuts));
    const controls = actions.map((action) => this.#control(action));
    return h("footer", {}, h("div.actions", {}, controls), this.status);
  }

  /** The person has not had time to see it, so for a moment it takes neither clicks nor keys. */
  justShown() {
    this.#shownAt = performance.now();
    this.disarm();
  }

  refresh() {
    super.refresh();
    const [tone, text] =
      this.obstacle() ?? (this.#held ? ["plain", `${this.#held.label}… Enter sends it, Esc takes it back.`] : []);
    this.status.dataset.tone = tone ?? "";
    if (this.status.textContent !== (text ?? "")) fill(this.status, text);
  }

  ignored() {
    say(this.#whyNot() ?? "That has only just moved, so nothing was sent. Try again.");
  }

  /** What a key means here, for typing.js. */
  command(key, target) {
    const action = key === " " ? this.#actions.get(target) : this.#find((each) => each.key === key);
    if (key === "r") return this.#writing();
    if (this.#shortcuts.has(key)) return this.#shortcuts.get(key);
    if (!action) return CARD_KEYS.has(key) ? this.#refusal(`The key ${key} is not on offer here.`) : null;
    const why = this.#whyNot();
    if (why) return this.#refusal(why);
    if (action.weighty) {
      const act = () => this.node.contains(document.activeElement) && this.#try(action);
      return { kind: "grant", question: `${action.label}? Press Shift+Enter to confirm.`, act };
    }
    const [hold, undo] = [() => this.#hold(action), () => this.#hold(null)];
    return { kind: "answer", hold, undo, act: () => this.#try(action) };
  }

  /** Enter in an action's box sends it, and frees the keys for shortcuts. Returns whether it is such a box. */
  sendFrom(box) {
    const action = this.#find((each) => each.box === box);
    if (!action) {
      say("Enter sends nothing from this field. Press Esc to leave it, and then a shortcut.");
      return false;
    }
    this.leaveField();
    this.#try(action);
    return true;
  }

  leaveField() {
    this.node.focus({ preventScroll: true });
    return true;
  }

  #find(test) {
    return [...this.#actions.values()].find(test);
  }

  #control(action) {
    const button = this.button(
      `button.${action.style ?? ""}`,
      { "aria-keyshortcuts": action.key },
      [action.label, action.key && kbd(action.key)],
      () => !this.obstacle(),
      (event) => this.send(action, event.detail > 0),
    );
    this.#actions.set(button, action);
    action.relabel = (label) => (button.firstChild.data = action.label = label);
    return action.box ? h("div.with-text", {}, action.box, button) : button;
  }

  #whyNot() {
    const isNew = performance.now() - this.#shownAt < ARMING_MS;
    const why = this.obstacle()?.[1] ?? (isNew ? "This has only just appeared. Read it, and try again." : null);
    return why && `Nothing was sent. ${why}`;
  }

  #refusal(why) {
    return { kind: "refused", act: () => say(why) };
  }

  #writing() {
    const box = this.#find((each) => each.box)?.box ?? this.node.querySelector(".field input:not(.choice *)");
    return box ? { kind: "write", act: () => box.focus() } : this.#refusal("This card has no field to write in.");
  }

  #hold(action) {
    this.#held = action;
    this.refresh();
  }

  #try(action) {
    this.#hold(null);
    if (this.obstacle()) say(this.#whyNot());
    else this.send(action, false);
  }
}
