// An MCP server's request: fields made from its JSON Schema, or a link to visit.

import { block, prose } from "./block.js";
import { facts, h } from "./dom.js";
import { Incomplete, field, valuesOf } from "./fields.js";

export function mcp({ question: { message, requestedSchema: schema, url } }) {
  const required = [schema?.required].flat();
  const fields = Object.entries(schema?.properties ?? {}).map(([key, part]) => [
    key,
    schemaField(key, resolved(part, schema), required.includes(key)),
  ]);
  const accept = () => ({ action: "accept", ...(schema && { content: valuesOf(fields) }) });
  return {
    body: [prose(message), url && link(url), fields.map(([, { node }]) => node)],
    actions: [
      { label: "Accept", key: "y", style: "primary", answer: accept },
      { label: "Decline", key: "n", style: "danger", answer: () => ({ action: "decline" }) },
      { label: "Cancel", answer: () => ({ action: "cancel" }) },
    ],
  };
}

function link(address) {
  const url = URL.canParse(address) && new URL(address);
  if (!["http:", "https:"].includes(url.protocol)) {
    return [block(address), h("p.hint", {}, "This is not a web address, so it is not a link.")];
  }
  const anchor = h("a", { href: url.href, target: "_blank", rel: "noopener noreferrer" }, address);
  return facts(["Open", anchor], ["Site", h("strong", {}, url.host)]);
}

// Schemas made from classes put enumerations under $defs, and write an optional value as "this or null".
function resolved(part, schema) {
  const present = part.anyOf?.filter((each) => each.type !== "null");
  const own = present?.length === 1 ? { ...present[0], ...part } : part;
  const defined = (each) => ({ ...schema.$defs?.[each?.$ref?.replace("#/$defs/", "")], ...each });
  const whole = defined(own);
  return { ...whole, default: whole.default ?? undefined, items: defined(whole.items) };
}

function schemaField(key, part, required) {
  const common = { label: part.title ?? key, hint: part.description, preset: part.default, required };
  const [one, many] = [optionsOf(part), part.type === "array" && optionsOf(part.items)];
  if (one || many) return field({ ...common, kind: one ? "select" : "multiselect", options: one ?? many });
  if (part.type === "boolean") return field({ ...common, kind: "confirm" });
  if (part.type === "string") return field({ ...common, kind: "input", preset: part.default?.toString() });
  const wanted = ["number", "integer"].includes(part.type) ? "a number" : "JSON";
  const hint = common.hint ? `${common.hint} (${wanted})` : `Write ${wanted}`;
  const { node, read } = field({ ...common, kind: "input", hint, preset: JSON.stringify(part.default) });
  const parsed = (text) => {
    try {
      return text ? JSON.parse(text) : undefined;
    } catch {
      throw new Incomplete(`${common.label} must be ${wanted}`);
    }
  };
  return { node, read: () => parsed(read()) };
}

function optionsOf(part) {
  const named = part.oneOf ?? part.anyOf;
  if (named?.every((each) => each.const != null))
    return named.map((each) => [each.const, `${each.title ?? each.const}`]);
  return part.enum?.filter((each) => each !== null).map((each, index) => [each, `${part.enumNames?.[index] ?? each}`]);
}
