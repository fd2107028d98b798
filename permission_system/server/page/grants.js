// The grants in force, the newest first. One that is revoked here keeps its row, so that the next Revoke does not slide
// under the pointer; when rows do move, their buttons ignore clicks for a moment.

import { get, remove, server } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { Item } from "./steady.js";
import { coalesced } from "./stream.js";
import { since, until } from "./time.js";
import { agentName, folderName, localId } from "./wording.js";

const LONGEST_WAIT_MS = 3_600_000;

const [list, dormant, showDormant] = ["granted", "dormant", "show-dormant"].map(byId);
const rows = new Map();
const revoking = new Set(); // the answers whose grants this page has asked to revoke
let expiry;

showDormant.addEventListener("click", () => {
  showDormant.ariaExpanded = showDormant.ariaExpanded !== "true";
  arrange();
});

export function show() {
  rows.clear();
  revoking.clear();
  fill(dormant);
  fill(list).classList.add("loading");
  refresh();
}

export const refresh = coalesced(async () => {
  if (document.body.dataset.view !== "grants") return;
  try {
    take(await get("grants"));
    fill(byId("grants-error"));
  } catch (failure) {
    fill(byId("grants-error"), `The grants could not be read. ${failure.message}`);
  }
});

/** What a grant allows, for it and for the calls that it has allowed. */
export function termsOf({ broad, description, surface, pattern }) {
  if (broad) return description;
  return [h("span.hint", {}, `${surface} `), h("code", {}, pattern), h("span.hint", {}, ` ${description}`)];
}

function take(grants) {
  const listed = new Set(grants.map((grant) => grant.id));
  for (const [id, row] of rows) {
    if (listed.has(id)) continue;
    if (revoking.has(answerOf(row.grant))) row.markRevoked();
    else rows.delete(id);
  }
  for (const grant of grants) {
    if (!rows.has(grant.id)) rows.set(grant.id, new GrantRow(grant));
    rows.get(grant.id).update(grant);
  }
  arrange();
  list.classList.remove("loading");
  // Nothing is written when a grant expires, so no event says so.
  const next = Math.min(...grants.map((grant) => grant.expires ?? Infinity)) - server.clockAhead;
  clearTimeout(expiry);
  expiry = setTimeout(refresh, Math.min(Math.max(next * 1000 - Date.now(), 250), LONGEST_WAIT_MS));
}

function arrange() {
  const newest = [...rows.values()].sort((a, b) => b.grant.created - a.grant.created);
  const { true: closed = [], false: live = [] } = Object.groupBy(newest, (row) => row.grant.sessionClosed);
  fill(showDormant, `Of closed sessions (${closed.length}): these apply again only if the session is resumed`);
  showDormant.hidden = !closed.length;
  const tops = newest.map((row) => row.node.offsetParent && row.node.offsetTop);
  place(list, live);
  place(dormant, showDormant.ariaExpanded === "true" ? closed : []);
  newest.forEach((row, at) => row.node.offsetTop !== tops[at] && row.disarm());
}

// The order of those that stay never changes, so they are left alone and keep the focus.
function place(parent, wanted) {
  const nodes = new Set(wanted.map((row) => row.node));
  for (const child of [...parent.children]) if (!nodes.has(child)) child.remove();
  [...nodes].forEach(
    (node, at) => parent.children[at] !== node && parent.insertBefore(node, parent.children[at] ?? null),
  );
}

const answerOf = (grant) => grant.answerId ?? grant.created;

class GrantRow extends Item {
  #expiry = h("span");
  #error = h("p.error", { role: "alert" });
  #sending = false;
  #button;

  constructor(grant) {
    super();
    this.grant = grant;
    const { id, scope, project, by, created } = grant;
    const name = grant.broad ? grant.description : grant.pattern;
    const usable = () => !this.finished && !this.#sending;
    this.#button = this.button("button.danger", { "aria-label": `Revoke ${name}` }, "Revoke", usable, () =>
      this.#revoke(),
    );
    const uses = h("a", { href: `#history&show=decisions&search=${encodeURIComponent(id)}` }, "Calls it allowed");
    this.node = h(
      "div.row.grant",
      { "data-id": id },
      h("span.result", { "data-tone": "plain" }, scope === "project" ? "Project" : "Session"),
      h(
        "div",
        {},
        h("p", {}, termsOf(grant)),
        h("p.hint", { title: project }, holderOf(grant)),
        h("p.hint", {}, by ? `Given by ${by} ` : "Given ", since(created), this.#expiry, " · ", uses),
        this.#error,
      ),
      this.#button,
    );
  }

  update(grant) {
    this.grant = grant;
    fill(this.#expiry, grant.usesLeft && ` · ${grant.usesLeft} left`, grant.expires && [" · ", until(grant.expires)]);
  }

  markRevoked() {
    this.finished = true;
    this.node.classList.add("revoked");
    fill(this.#error);
    fill(this.#button, "Revoked").ariaLabel = null;
    this.refresh();
  }

  async #revoke() {
    this.#sending = true;
    this.refresh();
    revoking.add(answerOf(this.grant));
    try {
      await remove(`grants/${encodeURIComponent(this.grant.id)}`);
      this.markRevoked();
    } catch (failure) {
      if (failure.status === 404) this.markRevoked();
      else if (!this.finished) fill(this.#error, `The grant was not revoked. ${failure.message}`);
    }
    this.#sending = false;
    this.refresh();
    refresh();
  }
}

function holderOf({ scope, tenant, agent, project, sessionId, holder }) {
  const of = tenant ? ` of tenant ${tenant}` : "";
  if (scope === "project") return `For every agent${of} in ${project}${agent ? `, asked for by ${agent}` : ""}`;
  const who = !holder ? `the whole session${agent ? `, asked for by ${agent}` : ""}` : `${agentName(agent)} alone`;
  const where = [folderName(project), `session ${localId(holder ?? sessionId)}${of}`];
  return [`For ${who}`, ...where].filter(Boolean).join(" · ");
}
