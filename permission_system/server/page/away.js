// The switch for away mode, in which asks come to the inbox first and wait there for up to a day.

import { getUnlessLimited, post } from "./api.js";
import { byId, notify } from "./dom.js";

const button = byId("away");

button.addEventListener("click", () => {
  const failed = (failure) => notify(`Away mode could not be switched. ${failure.message}`);
  post("away", { on: button.ariaChecked !== "true" }).then(show, failed);
});

export async function list() {
  const mode = await getUnlessLimited("away");
  button.hidden = !mode;
  if (mode) show(mode);
}

function show({ on }) {
  if (button.ariaChecked !== `${on}` && byId("notice").textContent.startsWith("Away")) byId("notice").replaceChildren();
  button.ariaChecked = on;
}
