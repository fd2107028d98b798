// The grants that a permission prompt offers: each narrow pattern once, and the broad offer.

import { h, kbd } from "./dom.js";
import { Incomplete, textBox } from "./fields.js";

const surfaceOf = (ask) => (ask.surface === "write" ? "edit" : ask.surface);
const offerOf = (ask) => JSON.stringify([surfaceOf(ask), ask.grantPattern]);
const isWholeLine = (ask) => ask.surface === "bash" && ask.grantPattern === ask.line?.replace(/[*?]/g, "[$&]");

/** `read` gives what an answer says of the grant. It is null if nothing can be granted. */
export function offersOf({ asks, cwd }, editable) {
  const isOurs = cwd !== null; // a subagent that only describes its call keeps its own grants
  const offered = asks.filter((ask) => ask.grantPattern !== null);
  const narrow = new Map([...Map.groupBy(offered, offerOf)].map(([key, same]) => [key, row(same, editable && isOurs)]));
  const broadOffers = new Set(asks.map((ask) => isOurs && ask.broadOffer).filter(Boolean));
  const showChoice = () => narrow.forEach((each) => each.showBroad(broad.checked));
  const broad = h("input", { type: "checkbox", "aria-keyshortcuts": "b", onchange: showChoice });
  const broadRow =
    broadOffers.size > 0 &&
    h("label.choice", {}, broad, h("span", {}, h("span.hint", {}, "Broad: "), [...broadOffers].join("; ")), kbd("b"));
  const hasNoOffer = (ask) => ask.grantPattern === null && !ask.broadOffer;
  const always = asks.some(hasNoOffer) && h("p.hint", {}, "This call asks every time.");
  const rows =
    narrow.size > 0 &&
    h(
      "div.patterns",
      {},
      [...narrow.values()].map(({ node }) => node),
    );

  function read() {
    if (broad.checked) return { broad: true };
    if (!narrow.size) throw new Incomplete("This call has only a broad grant. Tick it, or allow the call once");
    const patterns = offered.map((ask) => narrow.get(offerOf(ask)).read());
    if (patterns.some((pattern) => !pattern.trim())) throw new Incomplete("A grant pattern cannot be empty");
    return patterns.some((pattern, index) => pattern !== offered[index].grantPattern) ? { patterns } : {};
  }

  const toggle = () => broad.click();
  return {
    node: (rows || broadRow || always) && [rows, broadRow, always],
    read: rows || broadRow ? read : null,
    shortcuts: broadRow ? { b: { kind: "undoable", act: toggle, undo: toggle } } : {},
  };
}

function row(same, editable) {
  const [ask] = same;
  const { node: boxes, box, read } = textBox({ "aria-label": `Grant pattern for ${ask.surface}` }, ask.grantPattern);
  const shown = isWholeLine(ask) ? "exactly this command line" : editable ? boxes : h("code", {}, ask.grantPattern);
  const node = h("div.pattern", {}, h("span.hint", {}, surfaceOf(ask)), shown);
  const first = box.value;

  // A broad answer carries no patterns, so the box goes back to what it would grant.
  function showBroad(isBroad) {
    node.classList.toggle("replaced", isBroad && same.every((each) => each.broadOffer));
    box.disabled = isBroad;
    if (isBroad) box.value = first;
  }
  return { node, read, showBroad };
}
