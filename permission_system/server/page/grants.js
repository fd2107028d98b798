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
  const button = h("button.danger", { "aria-label": `Revoke ${grant.pattern}`, onclick: revoke }, "Revoke");
  const node = h(
    "div.row.grant",
    {},
    h("span.result", { "data-tone": "plain" }, grant.scope === "project" ? "Project" : "Session"),
    h(
      "div",
      {},
      h("p", {}, h("span.hint", {}, `${grant.surface} `), h("code", {}, grant.pattern)),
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
    node.classList.add("revoked");
    fill(button, "Revoked").classList.add("off");
    button.ariaLabel = null;
  }

  return node;
}
