// Lays out a tool call's input, all of it: a command with the parts that ask marked, an edit as a diff.

import { block, prose } from "./block.js";
import { added, diff, patch } from "./diff.js";
import { facts, h } from "./dom.js";

const COMMAND_KEYS = ["command", "cmd", "commands"];
const CONTENT_KEYS = ["content", "file_text", "new_source"];
const EDIT_KEYS = [
  ["old_string", "new_string"],
  ["oldString", "newString"],
  ["oldText", "newText"],
  ["old_text", "new_text"],
  ["old_str", "new_str"],
];
const PATCH = /^\s*(\*\*\* Begin Patch|diff --git |--- [^\n]*\n\+\+\+ )/;
const MOST_PARTS = 50; // more arguments or edits than this are shown as JSON

export function inputOf({ tool, input, value, surface, message, preview, cwd, asks }) {
  if (cwd === null) {
    const caveat = h("p.hint", {}, "This is the agent's own description. The exact call is not known.");
    return [prose(message), value && !message.includes(value) && block(value), caveat];
  }
  if (!isObject(input) || Object.keys(input).length > MOST_PARTS) return block(asText(input));
  const isCommand = (key) => COMMAND_KEYS.includes(key) && input[key] === value && !PATCH.test(value);
  const runs = value && (surface === "bash" || COMMAND_KEYS.some(isCommand)) && !PATCH.test(value);
  const others = Object.entries(input).filter(([key]) => !(runs && isCommand(key)));
  return [
    runs && block(marked(value, asks.map((ask) => ask.span).filter(Boolean)), "command"),
    runs || others.length ? argumentsOf(Object.fromEntries(others), /write|create|edit/i.test(tool)) : block("{}"),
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
function argumentsOf(input, writes) {
  const edit = editKeys(input);
  const [short, long] = [[], []];
  for (const [key, value] of Object.entries(input).filter(([key]) => !edit?.includes(key))) {
    const text = asText(value);
    if (Array.isArray(value) && value.length > 0 && value.length <= MOST_PARTS && value.every(editKeys)) {
      long.push(value.map((each, index) => labelled(`${key} ${index + 1} of ${value.length}`, argumentsOf(each))));
    } else if (PATCH.test(text)) {
      long.push(labelled(key, block(patch(text), "patch")));
    } else if (writes && CONTENT_KEYS.includes(key) && text === value) {
      long.push(labelled(key, block(added(text), "diff")));
    } else if (text.length > 200 || text.includes("\n")) {
      long.push(labelled(key, block(text)));
    } else {
      short.push([key, h("code", {}, text)]);
    }
  }
  return [facts(...short), long, edit && block(diff(input[edit[0]], input[edit[1]]), "diff")];
}

function editKeys(input) {
  return isObject(input) ? EDIT_KEYS.find((pair) => pair.every((key) => typeof input[key] === "string")) : undefined;
}

function asJson(value) {
  const compact = JSON.stringify(value);
  return compact.length <= 60 ? compact : JSON.stringify(value, null, 2);
}

const labelled = (label, content) => h("div.labelled", {}, h("p.hint", {}, label), content);

const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
