// Signing in and out. A token is exchanged for a sign-in, which this browser's tabs share and the server can end.
//
// A tab shows one sign-in only. When that ends the tab loads afresh, so that nothing it showed or kept is left.

import { request, server } from "./api.js";
import { byId, fill, notify } from "./dom.js";

const SHARED = "permission-system-token"; // in localStorage, as a notification's link opens a new tab
const DRAFTS_OF = "drafts-of"; // in sessionStorage: the end of the sign-in that the rest of it belongs to
const FAREWELL = "farewell"; // in sessionStorage: what to say after the reload
const SIGN_IN_PREFIX = "pst_page_";
const INVALID = "That token is not valid, or was revoked.";
const PATIENCE_MS = { in: 20_000, out: 3000 };

const stored = localStorage.getItem(SHARED);
let secret = stored?.startsWith(SIGN_IN_PREFIX) ? stored : null;
let isShowing = false;
let isLeaving = false;
let entered = null;

fill(byId("sign-in-error"), sessionStorage.getItem(FAREWELL));
dropOthersDrafts();

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  use(byId("token").value.trim().split("token=").pop());
});
byId("sign-out").addEventListener("click", () => leave());
for (const name of ["storage", "pageshow"]) {
  addEventListener(name, () => (isShowing || entered) && localStorage.getItem(SHARED) !== secret && leave());
}

/** Waits until the browser is signed in: by a link's token, from before, or through the form. */
export async function begin(token) {
  token ??= secret ? null : stored;
  if (stored && !secret) localStorage.removeItem(SHARED); // a token itself is not kept
  if (token) await use(token);
  if (!secret) {
    document.body.dataset.state = "signed-out";
    byId("token").focus();
    await new Promise((resolve) => (entered = resolve));
  }
  server.token = secret;
  isShowing = true;
}

export async function use(token) {
  const sendable = encodeURI(token.toWellFormed()); // a header takes only ASCII
  try {
    const [body, signal] = [{ previous: localStorage.getItem(SHARED) }, AbortSignal.timeout(PATIENCE_MS.in)];
    const given = (await (await request("POST", "sign-in", {}, body, signal, sendable)).json()).secret;
    byId("token").value = "";
    localStorage.setItem(SHARED, given);
    if (given === secret) return;
    if (secret) return leave();
    secret = given;
    dropOthersDrafts();
    entered?.();
  } catch (failure) {
    const cause = failure.status === 401 ? INVALID : failure.message;
    if (secret) return notify(`${cause} This browser keeps the sign-in that it had.`);
    byId("token").value = failure.uncertain ? token : "";
    fill(byId("sign-in-error"), cause);
  }
}

/** The server no longer takes the sign-in. */
export const refused = (failure) => leave(failure.status === 401 ? INVALID : failure.message);

async function leave(farewell) {
  if (isLeaving) return;
  isLeaving = true;
  if (localStorage.getItem(SHARED) === secret) localStorage.removeItem(SHARED);
  document.body.hidden = true;
  try {
    if (secret) await request("DELETE", "sign-in", {}, undefined, AbortSignal.timeout(PATIENCE_MS.out), secret);
  } catch (failure) {
    if (failure.uncertain) farewell ??= "This browser has forgotten its sign-in, but the server could not be told.";
  }
  sessionStorage.clear();
  if (farewell) sessionStorage.setItem(FAREWELL, farewell);
  history.replaceState(null, "", location.href.replace(/&.*/, "")); // without what was searched for
  location.reload();
}

function dropOthersDrafts() {
  const mark = secret?.slice(-8) ?? "";
  if (!mark || sessionStorage.getItem(DRAFTS_OF) !== mark) sessionStorage.clear();
  if (mark) sessionStorage.setItem(DRAFTS_OF, mark);
}
