// The common part of Markdown, as elements. Only markers are left out: links, images and HTML stay the text they are.

import { block, prose } from "./block.js";
import { h } from "./dom.js";

const MOST = { characters: 50_000, depth: 8 };
const FENCE = /^\s*(`{3,}|~{3,}(?!~))([^`]*)$/;
const HEADING = /^ {0,3}(#{1,6}) (.*)$/s;
const RULE = /^ {0,3}(-{3,}|\*{3,}|_{3,})\s*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^\s*(?:[-*+]|(\d{1,9})[.)]) /;
const ROW = /^\s*\|/;
const DIVIDER = /^\s*\|[ :|-]+$/;
// Emphasis must stand apart and begin with a word, so that the stars of `rm *.py *.js` stay.
const INLINE = /`([^`]+)`|(?<![^\s(])(\*\*?|_)([\p{L}\p{N}`][^*\n]{0,500}?)(?<![\s/])\2(?![^\s.,:;!?)])/gu;

export function markdown(text) {
  return text.length > MOST.characters ? prose(text) : h("div.markdown", {}, blocks(text.split(/\r?\n/), 0));
}

function blocks(lines, depth) {
  if (depth > MOST.depth) return h("p", {}, lines.join("\n"));
  let at = 0;
  const nodes = [];

  function take(belongs) {
    const from = at;
    while (at < lines.length && belongs(lines[at])) at++;
    return lines.slice(from, at);
  }

  function code([, fence, language]) {
    at++;
    const inside = take((line) => !(line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim())));
    at++;
    return h("div.labelled", {}, language.trim() && h("p.hint", {}, language), block(inside.join("\n")));
  }

  function list([, first]) {
    const items = [];
    for (let item; (item = lines[at]?.match(ITEM)) && !item[1] === !first;) {
      const [opening, indent] = [lines[at++].slice(item[0].length), indentOf(item[0])];
      const rest = take((line) => !line.trim() || indentOf(line) > indent);
      const inner = rest.map((line) => line.slice(Math.min(indentOf(line), item[0].length)));
      items.push(h("li", { value: item[1] }, blocks([opening, ...inner], depth + 1)));
    }
    return h(first ? "ol" : "ul", {}, items);
  }

  function next(line) {
    if (FENCE.test(line)) return code(line.match(FENCE));
    if (HEADING.test(line)) return heading(lines[at++].match(HEADING));
    if (RULE.test(line)) return ++at && h("hr");
    if (ITEM.test(line)) return list(line.match(ITEM));
    if (ROW.test(line) && DIVIDER.test(lines[at + 1] ?? "")) return table(take((each) => ROW.test(each)));
    if (QUOTE.test(line)) {
      const quoted = take((each) => QUOTE.test(each)).map((each) => each.replace(QUOTE, ""));
      return h("blockquote", {}, blocks(quoted, depth + 1));
    }
    const goesOn = (each) => each.trim() && ![FENCE, HEADING, RULE, ITEM, QUOTE, ROW].some((start) => start.test(each));
    return h("p", {}, inline([lines[at++], ...take(goesOn)].join("\n")));
  }

  while (take((line) => !line.trim()) && at < lines.length) nodes.push(next(lines[at]));
  return nodes;
}

const indentOf = (line) => line.match(/^[ \t]*/)[0].length;

const heading = ([, marks, text]) => h("h4", { "data-level": marks.length }, inline(text));

function table([head, , ...body]) {
  const cells = (line) =>
    line
      .trim()
      .replace(/^\||\|$/g, "")
      .match(/(?:`[^`]*`|\\\||[^|])+|(?<=^|\|)(?=\||$)/g) ?? [];
  const row = (line, name) =>
    h(
      "tr",
      {},
      cells(line).map((cell) => h(name, {}, inline(cell.trim()))),
    );
  return h(
    "table",
    {},
    row(head, "th"),
    body.map((line) => row(line, "td")),
  );
}

function inline(text) {
  const nodes = [];
  let at = 0;
  for (const { 0: whole, 1: code, 2: marker, 3: inner, index } of text.matchAll(INLINE)) {
    nodes.push(
      text.slice(at, index),
      code ? h("code", {}, code) : h(marker === "**" ? "strong" : "em", {}, inline(inner)),
    );
    at = index + whole.length;
  }
  return [...nodes, text.slice(at)];
}
