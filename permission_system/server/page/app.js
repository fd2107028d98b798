// Wires the views to the address bar and the event stream.

import * as agents from "./agents.js";
import { server } from "./api.js";
import { byId, fill, notify } from "./dom.js";
import * as grants from "./grants.js";
import * as past from "./history.js";
import * as inbox from "./inbox.js";
import "./keys.js";
import * as signIn from "./sign-in.js";
import { follow, reconnect } from "./stream.js";

const VIEWS = ["inbox", "agents", "history", "grants"];
const STATES = { connecting: "Connecting", live: "Live", offline: "Offline" };
const LISTENERS = {
  "prompts:opened": (event) => inbox.prompts.opened(event),
  "prompts:closed": (event) => inbox.prompts.closed(event),
  "forms:published": (event) => inbox.forms.opened(event),
  "forms:closed": (event) => inbox.forms.closed(event),
  "sessions:changed": agents.changed,
  "steering:message_admission": agents.settled,
};

const page = document.body.dataset;
let loadView = null; // what the address asks for, until there is a connection

function route() {
  const address = new URLSearchParams(location.hash.slice(1));
  if (address.has("token")) {
    signIn.use(address.get("token"));
    address.delete("token");
    history.replaceState(null, "", location.pathname + location.search + (address.size ? `#${address}` : ""));
    reconnect();
  }
  const view = VIEWS.find((name) => address.has(name)) ?? "inbox";
  if (view !== page.view) scrollTo(0, 0);
  page.view = view;
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.hash === `#${page.view}` ? "page" : null;
  const ref = address.get("prompt");
  const goToCard = () => inbox.goTo(inbox.prompts, ref).catch((failure) => notify(failure.message));
  loadView = ref ? goToCard : { history: past.show, grants: grants.show }[page.view];
  if (page.state === "live") load();
}

function load() {
  loadView?.();
  loadView = null;
}

function setState(state, problem) {
  page.state = state;
  fill(byId("connection"), STATES[state]);
  if (byId("offline").textContent !== (problem ?? "")) fill(byId("offline"), problem);
}

async function list() {
  signIn.accepted();
  await Promise.all([inbox.list(), agents.list()]);
  setState("live");
  load();
}

function lost(failure) {
  const cause = failure.status ? failure.message : "The server cannot be reached";
  setState("offline", `${cause}. What you see may be out of date. Reconnecting…`);
}

addEventListener("hashchange", route);
route();
if (!server.token) await signIn.ask();
for (;;) {
  setState("connecting");
  await signIn.ask(await follow({ list, lost, hear: async (name, payload) => LISTENERS[name]?.(payload) }));
}
