// The controls of forms, questions and MCP requests. Each field is {node, read}; `read` gives undefined for no value.

import { fill, h, hasHidden } from "./dom.js";

let groups = 0;

/** What the person must put right before anything is sent. */
export class Incomplete extends Error {}

/** `kind` is confirm, input, select or multiselect. Options are [value, label]. */
export function field({ label, hint, kind, options, preset, required }) {
  const title = [label, required && kind !== "confirm" && h("span.hint", {}, " (required)")];
  const help = hint && h("span.hint", {}, hint);
  if (kind === "confirm") {
    const box = h("input", { type: "checkbox", checked: preset === true });
    return {
      node: h("div.field", {}, h("label.choice", {}, box, h("span", {}, title)), help),
      read: () => box.checked,
    };
  }
  const optional = kind === "select" && !required && preset == null ? [[undefined, "No choice"]] : [];
  const control =
    kind === "input" ? textBox({}, preset ?? "") : choices([...options, ...optional], kind === "multiselect", preset);
  const [outer, caption] = kind === "input" ? ["label", "span"] : ["fieldset", "legend"];
  return {
    node: h(`${outer}.field`, {}, h(`${caption}.caption`, {}, title), help, control.node),
    read() {
      const value = control.read();
      const empty = value === undefined || value.length === 0;
      if (empty && required) throw new Incomplete(`${label} is required`);
      return empty && preset == null ? undefined : value;
    },
  };
}

/** `fields` is a list of [key, field]. */
export function valuesOf(fields) {
  return Object.fromEntries(fields.map(([key, { read }]) => [key, read()]).filter(([, value]) => value !== undefined));
}

/** An input cannot show invisible characters or hold a newline, so such a preset is also spelled out below it. */
export function textBox(attributes, preset = "") {
  const box = h("input", {
    type: "text",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
  });
  box.value = preset;
  const untouched = box.value;
  const read = () => (box.value === untouched ? preset : box.value);
  const exact = (hasHidden(preset) || untouched !== preset) && h("code.exact", {}, preset);
  if (exact) box.addEventListener("input", () => fill(exact, read()));
  return { node: [box, exact], box, read };
}

export function choices(options, several, preset) {
  const name = `choice-${++groups}`;
  const type = several ? "checkbox" : "radio";
  const boxes = options.map(([value]) => h("input", { type, name, checked: [preset].flat().includes(value) }));
  const labels = options.map(([, label], index) => h("label.choice", {}, boxes[index], h("span", {}, label)));
  const chosen = () => options.filter((_, index) => boxes[index].checked).map(([value]) => value);
  return { node: h("div.choices", {}, labels), boxes, read: () => (several ? chosen() : chosen()[0]) };
}
