// What a person can add to an allow: other arguments, a note for the agent, and a number of uses for the grant.

import { fill, h, hasHidden } from "./dom.js";
import { Incomplete, namesSecret, textArea, textBox } from "./fields.js";
import { parseExactly } from "./numbers.js";

/** `read(scope)` gives their part of an answer. `onEdit` is told whether the call now differs from the agent's. */
export function additionsOf(question, canCount, onEdit) {
  const { tool, input, canEdit, canNote } = question;
  const isNested = canEdit && tool === "mcp" && input.arguments?.constructor === Object;
  const original = Object.entries(canEdit ? (isNested ? input.arguments : input) : {});
  const offered = [original.length && "edit the call", canNote && "add a note", canCount && "limit the grant"];
  const title = offered.filter(Boolean).join(", ");
  if (!title) return { read: () => ({}), note: () => "" };

  const note = textArea({ maxlength: 4000 });
  const uses = textBox({ inputmode: "numeric", placeholder: "No limit" });
  const editor = h("div.editor");
  let boxes = null; // made when first opened, since an argument may be very long
  const changed = () => boxes?.filter((each) => each.isChanged()) ?? [];
  const stored = h("input", { type: "hidden", onchange: restore }); // stands for those boxes in the card's draft
  function open() {
    boxes ??= original.map(([name, value]) => argument(name, value, edited));
    if (!editor.firstChild) editor.append(...boxes.map(({ node }) => node));
  }
  function edited() {
    stored.value = changed().length ? JSON.stringify(boxes.map((each) => each.change())) : "";
    onEdit(stored.value !== "");
  }
  function restore() {
    open();
    node.open = true;
    for (const [index, change] of JSON.parse(stored.value).entries()) if (change) boxes[index].restore(change);
    edited();
  }
  const node = h(
    "details.additions",
    { ontoggle: open },
    h("summary", {}, title[0].toUpperCase() + title.slice(1)),
    editor,
    stored,
    canNote && row("Note for the agent", note),
    canCount && row("Calls to allow in all, counting this one", uses.node),
  );
  for (const box of [note, uses.box]) box.addEventListener("change", () => (node.open ||= box.value !== ""));

  function read(scope) {
    const count = uses.read().trim();
    if (count && !/^[1-9]\d{0,5}$/.test(count)) throw new Incomplete("The number of calls is a whole number from 1");
    if (count && !scope) throw new Incomplete("To allow several calls, choose the session or the project");
    if (changed().length && scope) throw new Incomplete("An edited call is allowed once, with no grant");
    const answer = { ...(note.value.trim() && { note: note.value.trim() }), ...(count && { uses: Number(count) }) };
    if (!changed().length) return answer;
    const values = Object.fromEntries([...original, ...changed().map((each) => each.read())]);
    return { ...answer, input: isNested ? { ...input, arguments: values } : values };
  }
  return { node, read, note: () => note.value.trim() };
}

/** Text is edited as it stands, unless a box would hide or change some of it. All else is edited as JSON. */
function argument(name, value, oninput) {
  const isPlain = typeof value === "string" && !hasHidden(value);
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const spelled = (run) => (hasHidden(run) ? run.replace(/[^]/g, escape) : run);
  const box = textArea({ spellcheck: "false", autocapitalize: "off", enterkeyhint: null });
  box.value = isPlain ? value : JSON.stringify(value, null, 2).replace(/[^\n -~]+/g, spelled);
  box.rows = Math.min(box.value.split("\n", 8).length, 8);
  const first = box.value;
  const fault = h("span.fault", { role: "alert" });
  let isLost = false; // an edit was made before a reload, and not kept
  box.addEventListener("input", () => {
    isLost = false;
    fill(fault);
    oninput();
  });
  const isChanged = () => isLost || box.value !== first;

  // Only the stretch that differs is kept, since the rest may hold the agent's secrets.
  function change() {
    if (!isChanged()) return null;
    const [start, end] = sharedEnds(first, box.value);
    const text = box.value.slice(start, box.value.length - end);
    return isLost || namesSecret(`${name} ${text}`) ? {} : { start, end, text };
  }
  function restore({ start, end, text }) {
    isLost = text === undefined;
    if (isLost) fill(fault, "Your edit was not kept, as it may hold a secret. Make it again.");
    else box.value = first.slice(0, start) + text + first.slice(first.length - end);
  }
  function read() {
    if (isLost) throw new Incomplete(`Your edit of ${name} was not kept. Make it again`);
    try {
      return [name, isPlain ? box.value : parseExactly(box.value)];
    } catch (failure) {
      const why = failure instanceof RangeError ? "has a number that cannot be sent exactly" : "must be JSON";
      throw new Incomplete(`The value of ${name} ${why}`);
    }
  }
  const label = [h("code", {}, name), !isPlain && " as JSON"];
  return { node: row(label, [box, fault]), read, isChanged, change, restore };
}

/** How many characters two texts share at their start, and how many more at their end. */
function sharedEnds(one, other) {
  const most = Math.min(one.length, other.length);
  let [start, end] = [0, 0];
  while (start < most && one[start] === other[start]) start++;
  while (start + end < most && one.at(-1 - end) === other.at(-1 - end)) end++;
  return [start, end];
}

const row = (label, control) => h("label", {}, h("span.hint", {}, label), control);
