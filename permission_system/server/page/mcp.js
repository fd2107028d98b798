// An MCP server's request: fields made from its JSON Schema, or a link to visit.

import { block, prose } from "./block.js";
import { facts, h } from "./dom.js";
import { Incomplete, field, valuesOf } from "./fields.js";
import { numberOf, parseExactly } from "./numbers.js";

export function mcp({ question: { message, requestedSchema: schema, url } }) {
  const required = [schema?.required].flat();
  const fields = Object.entries(schema?.properties ?? {}).map(([key, part]) => [
    key,
    schemaField(key, resolved(part, schema), required.includes(key), message),
  ]);
  const accept = () => ({ action: "accept", ...(schema && { content: valuesOf(fields) }) });
  return {
    fields,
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
  const types = [whole.type].flat().filter((each) => each !== "null");
  return {
    ...whole,
    type: types.length === 1 ? types[0] : undefined,
    nullable: present?.length < part.anyOf?.length || [whole.type].flat().includes("null"),
    default: whole.default ?? undefined,
    items: defined(whole.items),
  };
}

function schemaField(key, part, required, request) {
  const common = {
    request,
    key,
    label: part.title ?? key,
    hint: part.description,
    preset: part.default,
    required,
    limits: part,
  };
  const made = controlOf(part, common);
  const read = () => {
    const value = made.read();
    return value === undefined ? emptyValue(part, required) : value;
  };
  return { ...made, read };
}

// Left out, a field would get its default back. So one that was cleared is sent empty, where the schema has a way to.
function emptyValue({ type, nullable, default: preset, ...limits }, required) {
  if (preset === undefined && !required) return undefined;
  if (preset?.length === 0) return preset;
  if (nullable) return null;
  if (type === "array") return !required && limits.minItems ? undefined : [];
  const takesEmpty = type === "string" && !optionsOf(limits) && !(limits.format || limits.minLength || limits.pattern);
  return takesEmpty && !required ? "" : undefined;
}

function controlOf(part, common) {
  const [one, many] = [optionsOf(part), part.type === "array" && optionsOf(part.items)];
  if (one) return field({ ...common, kind: "select", options: one, limits: {} });
  if (many) return field({ ...common, kind: "multiselect", options: many });
  if (part.type === "boolean") return field({ ...common, kind: "confirm", mayBeUnset: !common.required });
  if (part.type === "string") return field({ ...common, kind: "input", preset: part.default && asLabel(part.default) });
  const isNumber = ["number", "integer"].includes(part.type);
  const preset = JSON.stringify(part.default);
  const made = field({
    ...common,
    kind: "input",
    preset,
    limits: isNumber ? part : { writeOnly: part.writeOnly, type: "json" },
  });
  function read() {
    const text = made.read();
    if (!text?.trim()) return undefined;
    try {
      return text === preset ? part.default : isNumber ? numberOf(text) : parseExactly(text);
    } catch (error) {
      const fault = error instanceof RangeError ? "has too many digits to arrive exactly" : "must be JSON";
      throw new Incomplete(`${common.label} ${fault}`);
    }
  }
  return { ...made, read };
}

const asLabel = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function optionsOf(part) {
  const named = part.oneOf ?? part.anyOf;
  if (named?.every((each) => each.const != null))
    return named.map((each) => [each.const, asLabel(each.title ?? each.const)]);
  const values = part.enum ?? (part.const != null ? [part.const] : undefined);
  return values
    ?.map((each, index) => [each, asLabel(part.enumNames?.[index] ?? each)])
    .filter(([each]) => each !== null);
}
