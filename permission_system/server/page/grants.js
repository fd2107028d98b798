// The grants in force. A revoked one keeps its row, so that the next Revoke does not slide under the pointer.

import { get, remove } from "./api.js";
import { byId, fill, h, notify } from "./dom.js";
import { since, until } from "./time.js";

export async function show() {
  fill(byId("granted")).classList.add("loading");
  try {
    fill(byId("granted"), (await get("grants")).map(row)).classList.remove("loading");
  } catch (failure) {
    notify(`The grants could not be read. ${failure.message}`);
  }
}

function row(grant) {
  const holder = grant.holder && grant.holder !== grant.sessionId ? `, only ${grant.holder}` : "";
  const where = grant.scope === "project" ? grant.project : `Session ${grant.sessionId}${holder}`;
  const name = grant.broad ? grant.description : grant.pattern;
  const limit = h("span.hint", {}, ` ${grant.description}`);
  const allows = grant.broad ? name : [h("span.hint", {}, `${grant.surface} `), h("code", {}, name), limit];
  const button = h("button.danger", { "aria-label": `Revoke ${name}`, onclick: revoke }, "Revoke");
  const node = h(
    "div.row.grant",
    { "data-id": grant.id },
    h("span.result", { "data-tone": "plain" }, grant.scope === "project" ? "Project" : "Session"),
    h(
      "div",
      {},
      h("p", {}, allows),
      h(
        "p.hint",
        {},
        where,
        grant.by && ` · by ${grant.by}`,
        " · ",
        since(grant.created),
        grant.expires && [" · ", until(grant.expires)],
      ),
    ),
    button,
  );

  async function revoke() {
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = true;
    try {
      await remove(`grants/${encodeURIComponent(grant.id)}`);
    } catch (failure) {
      if (failure.status !== 404) {
        button.ariaDisabled = false;
        return notify(`The grant was not revoked. ${failure.message}`);
      }
    }
    markRevoked(node);
    // The other grants of the same answer went with it.
    const left = await get("grants").catch(() => null);
    for (const other of left ? byId("granted").children : []) {
      if (!left.some(({ id }) => id === other.dataset.id)) markRevoked(other);
    }
  }

  return node;
}

function markRevoked(node) {
  const button = node.querySelector("button");
  node.classList.add("revoked");
  fill(button, "Revoked").classList.add("off");
  Object.assign(button, { ariaLabel: null, ariaDisabled: true });
}
