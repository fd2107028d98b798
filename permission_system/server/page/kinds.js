// How prompts and forms differ on the wire. `send` gives an `ending`, a `declined` message, or a `state` to wait in,
// with the `approvers` so far if more are needed.
// An ending may have `failed`, and a decline may name `fields`.

import { post } from "./api.js";
import { ending } from "./wording.js";

export const PROMPTS = {
  path: "prompts",
  capability: "interaction-target-v1",
  identity: [
    "hostId",
    "sessionId",
    "sessionGeneration",
    "runtimeEpoch",
    "turnId",
    "promptId",
    "promptKind",
    "approvalGeneration",
    "permissionRevision",
    "inputDigest",
  ],
  open: ["pending", "resolving"],
  idOf: (identity) => identity.promptId,

  async send(identity, answer, operationId) {
    const outcome = await post("prompts/answer", { identity, answer, operationId });
    return this.open.includes(outcome.state) ? outcome : { ending: ending(outcome) };
  },
};

export const FORMS = {
  path: "forms",
  capability: "extension-form-instance-v1",
  identity: ["pluginId", "surfaceId", "sessionId", "generation", "formInstanceId"],
  open: ["open", "submitting"],
  idOf: (identity) => identity.formInstanceId,

  async send(identity, { values, dismiss }, operationId) {
    if (dismiss) {
      await post("forms/dismiss", { identity });
      return { ending: ending({ state: "dismissed" }) };
    }
    const { state, message, fields } = await post("forms/submit", { identity, values, operationId });
    const detail = message ? `: ${message}` : "";
    if (state === "submitting") return { state };
    if (state === "declined") return { declined: `The plugin declined it${detail}`, fields };
    const [tone, text] = ending({ state });
    return { ending: [tone, text + detail], failed: state === "failed" };
  },
};
