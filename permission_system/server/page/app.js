// Wires the views to the address bar and the event stream.

// First, because it clears the drafts of an earlier sign-in before any other module reads them.
import * as signIn from "./sign-in.js";

import * as agents from "./agents.js";
import * as away from "./away.js";
import { byId, fill, notify } from "./dom.js";
import * as grants from "./grants.js";
import * as past from "./history.js";
import * as inbox from "./inbox.js";
import "./keys.js";
import { follow } from "./stream.js";

const VIEWS = ["inbox", "agents", "history", "grants"];
const STATES = { connecting: "Connecting", live: "Live", offline: "Offline" };
const LISTENERS = {
  "prompts:opened": [(event) => inbox.prompts.opened(event), agents.watch],
  "prompts:changed": [(event) => inbox.prompts.opened(event)],
  "prompts:closed": [(event) => inbox.prompts.closed(event), agents.watch],
  "forms:published": [(event) => inbox.forms.opened(event)],
  "forms:changed": [(event) => inbox.forms.opened(event)],
  "forms:closed": [(event) => inbox.forms.closed(event)],
  "sessions:changed": [agents.changed, grants.refresh],
  "steering:message_queued": [agents.fetchTicket],
  "steering:message_admission": [agents.fetchTicket],
  "grants:changed": [grants.refresh],
  "inbox:away_changed": [away.list],
};

const page = document.body.dataset;
let loadView = null; // what the address asks for, until there is a connection

/** A link's token, which is taken out of the address. */
function takeToken() {
  const address = new URLSearchParams(location.hash.slice(1));
  const token = address.get("token");
  address.delete("token");
  const rest = address.size ? `#${address}` : "";
  if (token !== null) history.replaceState(null, "", location.pathname + location.search + rest);
  return token;
}

function route() {
  const address = new URLSearchParams(location.hash.slice(1));
  const view = VIEWS.find((name) => address.has(name)) ?? "inbox";
  if (view !== page.view) scrollTo(0, 0);
  page.view = view;
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.hash === `#${page.view}` ? "page" : null;
  const ref = address.get("prompt");
  const goToCard = () => inbox.goTo(inbox.prompts, ref).catch((failure) => notify(failure.message));
  loadView = ref ? goToCard : { history: () => past.show(address), grants: grants.show, agents: agents.watch }[view];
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
  await Promise.all([inbox.list(), agents.list(), away.list()]);
  setState("live");
  load();
  grants.refresh();
  past.retry();
}

function lost(failure) {
  const cause = failure.status ? failure.message : "The server cannot be reached";
  setState("offline", `${cause}. What you see may be out of date. Reconnecting…`);
}

const hear = async (name, payload) => Promise.all(LISTENERS[name]?.map((listener) => listener(payload)) ?? []);

addEventListener("hashchange", () => {
  const token = takeToken();
  fill(byId("notice")); // it was about the view that is left
  if (token) signIn.use(token);
  route();
});
const token = takeToken();
route();
await signIn.begin(token);
setState("connecting");
signIn.refused(await follow({ channels: Object.keys(LISTENERS), list, lost, hear }));
