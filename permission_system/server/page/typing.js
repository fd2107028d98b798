// Tells shortcuts from typing, so that a sentence that misses its field answers nothing.
//
// One key proves little: `y` is a shortcut, and also how "yes" begins. So an answer is held until `j` or Enter shows
// that it was meant, and a grant waits for Shift+Enter. A pause shows nothing: people stop in mid-word too. A key that
// is no shortcut, or that cannot follow the one before, is typing. It takes back all that is held, and no shortcut
// counts again until Escape, Enter, a click or quiet.
//
// A command is {kind, key, act}. An answer also has `hold` and `undo`, an undoable `undo`, and a grant a `question`.

import { fill, h } from "./dom.js";

const PAUSE_MS = 1000;
const HOLD_MS = 5000; // an answer that is not confirmed by then is taken back
const QUIET_MS = 3000;
const LATE_MS = 200;
const TYPING = "That looks like typing, so shortcuts are off. Press Esc to use them again.";

// What may follow each kind of command without a pause. Anything may follow the kinds that are not listed.
const FOLLOWERS = {
  answer: ["next", "previous"],
  grant: [],
  refused: ["next", "page"],
  undoable: ["grant"],
  page: ["next", "page"],
};

const notice = h("p", { id: "key-notice", role: "status" });
let held = [];
let proposed = null;
let last = null;
let typing = false;
let tookBack = false; // this run of typing cost an answer
let timer, fading;

say();

/** Says why a key did nothing, or what it waits for. */
export function say(text, lasts = 6000) {
  const place = document.querySelector("dialog[open] .notices") ?? document.querySelector(".notices");
  if (notice.parentNode !== place) place.append(notice);
  if (notice.textContent !== (text ?? "")) fill(notice, text);
  clearTimeout(fading);
  if (text && lasts < Infinity) fading = setTimeout(say, lasts);
}

/** Returns whether it counted as a shortcut. `command` is null for a key that is none. */
export function press(command) {
  const follows = FOLLOWERS[last?.kind]?.includes(command?.kind) ?? true;
  if (typing || !command || !follows) return mistyped();
  withdraw();
  if (command.kind === "next" || command.kind === "write") release();
  if (command.kind === "answer") command.hold();
  else if (command.kind === "grant") propose(command);
  else command.act();
  if (command.kind === "answer" || command.kind === "undoable") held.push(command);
  last = command.kind === "write" ? null : command;
  if (holdsAnswer()) after(HOLD_MS, () => holdsAnswer() && lapse());
  else after(PAUSE_MS, release);
  return true;
}

/** Returns whether Enter is left to the link or button that has the focus, if `presses` says that there is one. */
export function enter(withShift, presses) {
  const grant = proposed;
  if (grant && withShift) {
    withdraw();
    release();
    grant.act();
  } else if (grant) {
    reset();
    say("Nothing was sent. That takes Shift+Enter.");
  } else if (holdsAnswer()) {
    release();
  } else if (presses) {
    return typing || last ? mistyped() : true;
  } else {
    const wasTyping = typing;
    reset();
    say(wasTyping ? "What you typed went nowhere. To give a reason, press r first." : "Enter has nothing to send.");
  }
  return false;
}

/** A key in a field. If the field loses the focus in mid-word, the rest is still typing. */
export function typed() {
  takeBack();
  typing = true;
  after(QUIET_MS, () => (typing = false));
}

/** The person has moved on deliberately, and left behind any answer that is held. */
export function movedOn() {
  if (holdsAnswer()) return lapse();
  withdraw();
  [typing, last] = [false, null];
}

/** Returns whether there was anything to take back. */
export function reset() {
  const wasBusy = Boolean(proposed) || holdsAnswer();
  held = held.filter(({ kind }) => kind === "answer");
  takeBack();
  typing = false;
  if (wasBusy) say("Taken back.");
  return wasBusy;
}

const holdsAnswer = () => held.some(({ kind }) => kind === "answer");

function lapse() {
  if (reset()) say("The answer was not sent. Press Enter or j after its key.");
}

function mistyped() {
  tookBack = (typing && tookBack) || holdsAnswer();
  typed();
  say(tookBack ? `The answer was not sent. ${TYPING}` : TYPING);
  return false;
}

function propose(command) {
  proposed = command;
  say(command.question, Infinity);
}

function withdraw() {
  proposed = null;
  say();
}

function release() {
  last = null;
  for (const command of held.splice(0)) if (command.kind === "answer") command.act();
}

function takeBack() {
  last = null;
  for (const command of held.splice(0).reverse()) command.undo();
  withdraw();
}

// A timer that is late shows that the page was busy, and the rest of a word may be waiting in line behind it.
function after(delay, act) {
  const due = performance.now() + delay;
  const actOrWait = () => (performance.now() - due > LATE_MS ? (timer = setTimeout(act, LATE_MS)) : act());
  clearTimeout(timer);
  timer = setTimeout(actOrWait, delay);
}
