// Lays out a tool call's input, all of it: a command with the parts that ask marked, an edit as a diff.

import { block, prose } from "./block.js";
import { diff, newFile, patch } from "./diff.js";
import { facts, h } from "./dom.js";

const COMMAND_KEYS = ["command", "cmd", "commands"];
const CONTENT_KEYS = ["content", "file_text", "new_source"];
const PATCH = /^\s*(\*\*\* Begin Patch|diff --git |--- [^\n]*\n\+\+\+ )/;
const MOST_PARTS = 50; // more arguments than this are shown as JSON

export function inputOf({ tool, input, value, surface, message, preview, cwd, asks, changes = [] }) {
  if (cwd === null) {
    const caveat = h("p.hint", {}, "This is the agent's own description. The exact call is not known.");
    return [prose(message), value && !message.includes(value) && block(value), caveat];
  }
  if (!isObject(input) || Object.keys(input).length > MOST_PARTS) return block(asText(input));
  const isCommand = (key) => COMMAND_KEYS.includes(key) && input[key] === value && !PATCH.test(value);
  const runs = value && (surface === "bash" || COMMAND_KEYS.some(isCommand)) && !PATCH.test(value);
  const others = Object.entries(input).filter(([key]) => !(runs && isCommand(key)));
  const writes = /write|create|edit/i.test(tool);
  return [
    runs && block(marked(value, asks.map((ask) => ask.span).filter(Boolean)), "command"),
    runs || others.length ? argumentsOf(Object.fromEntries(others), changes, writes) : block("{}"),
    preview && labelled("Preview", block(preview)),
  ];
}

export const asText = (value) => (typeof value === "string" && value ? value : asJson(value));

/** Spans count code points, where JavaScript counts UTF-16 units. */
function marked(command, spans) {
  const depthChange = new Map();
  for (const [start, end] of spans) {
    depthChange.set(start, (depthChange.get(start) ?? 0) + 1).set(end, (depthChange.get(end) ?? 0) - 1);
  }
  const pieces = [];
  let [point, unit, depth] = [0, 0, 0];
  for (const edge of [...depthChange.keys()].sort((a, b) => a - b)) {
    const from = unit;
    for (; point < edge && unit < command.length; point++) unit += command.codePointAt(unit) > 0xffff ? 2 : 1;
    if (unit > from) pieces.push([command.slice(from, unit), depth > 0 ? "mark" : "span"]);
    depth += depthChange.get(edge);
  }
  return [...pieces, [command.slice(unit)]].flatMap(withLineEnds);
}

// A new line starts another command, and a wrapped line does not.
function withLineEnds([text, name]) {
  return text.split(/(\n)/).map((part) => [part, part === "\n" ? "span.line-end" : name]);
}

// Short arguments come first, so that a long one cannot push a path out of sight.
function argumentsOf(input, changes, writes) {
  const own = changes.filter((change) => !change.within);
  const [short, long] = [[], []];
  for (const [key, value] of Object.entries(input).filter(([key]) => !own.some(({ keys }) => keys.includes(key)))) {
    const text = asText(value);
    if (changes.some(({ within }) => within?.[0] === key)) {
      long.push(value.map((_, index) => editOf(key, value, index, changes)));
    } else if (PATCH.test(text)) {
      long.push(labelled(key, patch(text)));
    } else if (writes && CONTENT_KEYS.includes(key) && text === value) {
      long.push(labelled(key, newFile(text)));
    } else if (text.length > 200 || text.includes("\n")) {
      long.push(labelled(key, block(text)));
    } else {
      short.push([key, h("code", {}, text)]);
    }
  }
  const [notes, diffs] = [own.filter(({ note }) => note), own.filter(({ note }) => !note)];
  return [facts(...short), notes.map(diff), long, diffs.map(diff)];
}

function editOf(key, edits, index, changes) {
  const own = changes.filter(({ within }) => within?.[0] === key && within[1] === index);
  const shown = argumentsOf(
    edits[index],
    own.map((change) => ({ ...change, within: null })),
  );
  return labelled(`${key} ${index + 1} of ${edits.length}`, shown);
}

function asJson(value) {
  const compact = JSON.stringify(value);
  return compact.length <= 60 ? compact : JSON.stringify(value, null, 2);
}

const labelled = (label, content) => h("div.labelled", {}, h("p.hint", {}, label), content);

const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
