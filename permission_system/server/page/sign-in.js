// The token: from a link, from this browser's storage, or from the person.

import { server } from "./api.js";
import { byId, fill } from "./dom.js";

const STORED = "permission-system-token"; // in localStorage, as a notification's link opens a new tab

let entered = null;

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  use(byId("token").value.trim().split("token=").pop());
  byId("token").value = "";
});
byId("sign-out").addEventListener("click", () => {
  localStorage.removeItem(STORED);
  location.reload();
});

server.token = localStorage.getItem(STORED);

export function use(token) {
  server.token = encodeURI(token.toWellFormed()); // a header takes only ASCII
  entered?.();
}

export function accepted() {
  localStorage.setItem(STORED, server.token);
}

/** Shows the form until there is a token to try. */
export function ask(failure) {
  if (localStorage.getItem(STORED) === server.token) localStorage.removeItem(STORED);
  document.body.dataset.state = "signed-out";
  fill(byId("sign-in-error"), failure?.status === 401 ? "That token is not valid, or was revoked." : failure?.message);
  byId("token").focus();
  return new Promise((resolve) => (entered = resolve));
}
