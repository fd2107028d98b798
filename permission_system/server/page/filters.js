// What History is asked to show. It is kept in the address, so that a reload or a link shows the same.

import { get, server } from "./api.js";
import { byId, h } from "./dom.js";
import { pause } from "./stream.js";
import { folderName, sourceOf, subjectOf } from "./wording.js";

const TYPING_MS = 250;
const PAUSE_MS = 150; // between requests that index the log, so that a search gets its turn

const form = byId("filters");
const { search, agentName, project, result, period, from, to } = form.elements;
const fields = [search, agentName, project, result, period, from, to];
let isListing = false;

form.addEventListener("submit", (event) => event.preventDefault());

export function onChange(listener) {
  let typing;
  const changed = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(listener, target === search ? TYPING_MS : 0);
  };
  form.addEventListener("input", changed);
  form.addEventListener("reset", changed);
}

export function fromAddress(address) {
  offer(agentName, [address.get("agentName")]);
  offer(project, [address.get("project")]);
  for (const field of fields) {
    field.value = address.get(field.name) ?? "";
    if (field.selectedIndex < 0) field.value = "";
  }
}

/** The filters that are set, as pairs for the address. It also shows the controls that go with them. */
export function chosen() {
  byId("between").hidden = period.value !== "between";
  const pairs = fields
    .filter((field) => field.value && !field.closest("[hidden]"))
    .map((each) => [each.name, each.value]);
  byId("clear-filters").classList.toggle("unneeded", !pairs.length);
  return pairs;
}

/** The filters as the server takes them. */
export function query() {
  const local = (field) => (period.value === "between" && Date.parse(field.value)) || null;
  const since = Number(period.value) ? Date.now() + (server.clockAhead - period.value) * 1000 : local(from);
  return {
    search: search.value.trim() || null,
    agentName: agentName.value || null,
    project: project.value || null,
    ...(result.value === "prompted" ? { prompted: true } : { result: result.value || null }),
    since: since && new Date(since).toISOString(),
    until: local(to) && new Date(local(to)).toISOString(),
  };
}

/** The same for a settled prompt, which is in the ledger and not in the audit log. */
export function finds(wanted, prompt) {
  const { agent, project, closed, outcome, identity } = prompt;
  const { reason, feedback } = outcome.answer ?? {};
  const texts = [subjectOf(prompt), sourceOf(prompt), agent, project, identity.sessionId, outcome.by, reason, feedback];
  const text = texts.join("\n").toLowerCase();
  return (
    (wanted.search?.toLowerCase().split(/\s+/) ?? []).every((word) => text.includes(word)) &&
    [null, agent].includes(wanted.agentName) &&
    [null, project].includes(wanted.project) &&
    (!wanted.result || wanted.result === (outcome.state === "answered" ? "allow" : "deny")) &&
    !(closed * 1000 < Date.parse(wanted.since)) &&
    !(closed * 1000 >= Date.parse(wanted.until))
  );
}

export function offerNames({ agents, projects }) {
  offer(agentName, agents);
  offer(project, projects);
}

/** Offers every agent and project in the log. */
export async function listNames() {
  if (isListing) return;
  isListing = true;
  try {
    for (let complete = false; !complete && document.body.dataset.view === "history";) {
      const overview = await get("decisions/overview");
      offerNames(overview);
      complete = overview.complete;
      await pause(PAUSE_MS);
    }
  } catch {
    // The list beside the filters says what failed.
  }
  isListing = false;
}

function offer(select, values) {
  const known = new Set([...select.options].map((option) => option.value));
  for (const value of new Set(values)) {
    if (!value || known.has(value)) continue;
    const label = select === project ? `${folderName(value)} (${value})` : value;
    const option = Object.assign(h("option", {}, label), { value });
    const next = [...select.options].find((each) => each.value && each.text.localeCompare(option.text) > 0);
    select.insertBefore(option, next ?? null);
  }
}
