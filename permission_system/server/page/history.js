// History: settled prompts, the decisions in the audit log, and an overview of both. The server has masked them.

import { get } from "./api.js";
import { byId, fill } from "./dom.js";
import * as filters from "./filters.js";
import { decisionRow, promptRow } from "./history-rows.js";
import { overview } from "./overview.js";

const PAGE = 50;
const PROMPTS_SIFTED = 250; // in one request, when filters are set
const SEE_ALL = "Calls that a rule or a grant settled are under All decisions.";
const NOTHING = {
  prompts: { ever: `No prompt was settled in the last 7 days. ${SEE_ALL}`, matching: `No prompt matches. ${SEE_ALL}` },
  decisions: { ever: "The audit log has no decisions.", matching: "Nothing matches these filters." },
};

const [rows, older, status, summary] = ["past", "older", "past-status", "overview"].map(byId);
const SOURCES = { prompts, decisions };
const buttons = Object.fromEntries(["prompts", "decisions", "overview"].map((name) => [name, byId(`past-${name}`)]));

let shown = "prompts";
let listing = null; // the query, how far it has come, and whether it failed

for (const [name, button] of Object.entries(buttons)) button.addEventListener("click", () => start(name));
older.addEventListener("click", () => load(listing));
filters.onChange(() => start(shown));

export async function show(address) {
  filters.fromAddress(address);
  await start(Object.hasOwn(buttons, address.get("show")) ? address.get("show") : shown);
  filters.listNames();
}

export const retry = () => listing?.failed && document.body.dataset.view === "history" && load(listing);

function start(name) {
  shown = name;
  for (const [each, button] of Object.entries(buttons)) button.ariaPressed = each === name;
  const chosen = filters.chosen();
  if (document.body.dataset.view === "history") {
    history.replaceState(null, "", `#history&${new URLSearchParams([["show", name], ...chosen])}`);
  }
  listing = { query: filters.query(), isFiltered: chosen.length > 0, next: null, count: 0 };
  fill(rows);
  fill(summary);
  older.hidden = true;
  return load(listing);
}

async function load(own) {
  if (own.isLoading) return;
  const isCurrent = () => own === listing;
  Object.assign(own, { isLoading: true, failed: false });
  say("Loading…");
  try {
    if (shown === "overview") await overview(summary, own.query, isCurrent, say);
    else await addPage(own, isCurrent);
  } catch (failure) {
    own.failed = true;
    if (isCurrent()) say(`The history could not be read. ${failure.message}`, "error");
  }
  own.isLoading = false;
}

// A reply can be short without being the last, so it asks until the page is full.
async function addPage(own, isCurrent) {
  const wanted = own.count + PAGE;
  do {
    const page = await SOURCES[shown](own, wanted - own.count);
    if (!isCurrent()) return;
    rows.append(...page.rows);
    Object.assign(own, { next: page.next, count: own.count + page.rows.length });
    say(`Searching further back… ${own.count} so far`);
  } while (own.next && own.count < wanted && document.body.dataset.view === "history");
  older.hidden = !own.next;
  const count = own.count.toLocaleString("en");
  if (own.count) say(own.next ? `The latest ${count} are shown.` : `That is all: ${count}.`);
  else say(NOTHING[shown][own.isFiltered ? "matching" : "ever"], "empty");
}

async function prompts({ query, isFiltered, next: after }, limit) {
  const { items, next } = await get("prompts/history", { limit: isFiltered ? PROMPTS_SIFTED : limit, after });
  filters.offerNames({ agents: items.map((each) => each.agent), projects: items.map((each) => each.project) });
  const isPast = items.at(-1)?.closed * 1000 < Date.parse(query.since);
  return { rows: items.filter((each) => filters.finds(query, each)).map(promptRow), next: isPast ? null : next };
}

async function decisions({ query, next: after }, limit) {
  const { items, next } = await get("decisions/search", { ...query, limit, after });
  return { rows: items.map(decisionRow), next };
}

function say(text, style = "hint") {
  fill(status, text).className = style;
}
