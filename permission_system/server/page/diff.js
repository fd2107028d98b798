// Shows the diffs that come with a prompt, new files and patches, each with a count of its lines.

import { block, linesOf } from "./block.js";
import { h } from "./dom.js";

const FIRST = { lines: 80, characters: 8000 };
const NAMES = { "+": "ins", "-": "del", " ": "span.same" };

export function diff({ hunks, added, removed, inFile, note }) {
  if (note) return h("p.remark", { "data-tone": "wait" }, note);
  if (!hunks.length) return h("p.hint", {}, "No line changes.");
  const pieces = [];
  let [old, fresh] = [1, 1];
  for (const { oldStart, newStart, lines } of hunks) {
    if (oldStart > old) pieces.push([`${counted(oldStart - old, "unchanged line")}\n`, "span.gap"]);
    [old, fresh] = [oldStart, newStart];
    for (const line of lines) {
      const sign = line[0];
      pieces.push([line.slice(1), NAMES[sign], { "data-line": sign === "-" ? old : fresh }]);
      if (sign !== " " && !line.endsWith("\n")) pieces.push(["No newline at the end of the file\n", "span.gap"]);
      if (sign !== "+") old++;
      if (sign !== "-") fresh++;
    }
  }
  const about = [hunks.length > 1 && `in ${hunks.length} places`, !inFile && "numbered within the replaced text"];
  return numbered(block(pieces, "diff", FIRST), Math.max(old, fresh), count(added, removed, about));
}

export function newFile(text) {
  const pieces = linesOf(text).map((line, index) => [line, "ins", { "data-line": index + 1 }]);
  return numbered(block(pieces, "diff"), pieces.length, count(pieces.length));
}

export function patch(text) {
  const isHeader = (line, index) =>
    /^(\*\*\*|@@)/.test(line) || [index, index - 1].some((at) => namesFiles(lines[at], lines[at + 1], lines[at + 2]));
  const lines = linesOf(text);
  const pieces = lines.map((line, index) => [line, isHeader(line, index) ? "b" : (NAMES[line[0]] ?? "span")]);
  const [added, removed] = ["ins", "del"].map((name) => pieces.filter((piece) => piece[1] === name).length);
  return h("div.labelled", {}, count(added, removed), block(pieces, "patch", FIRST));
}

const namesFiles = (from, to, hunk) => from?.startsWith("--- ") && to?.startsWith("+++ ") && hunk?.startsWith("@@");

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function count(added, removed, about = []) {
  const parts = [h("b.added", {}, `${counted(added, "line")} added`)];
  if (removed !== undefined) parts.push(h("b.removed", {}, `${removed.toLocaleString("en")} removed`));
  return h(
    "p.hint.tally",
    {},
    [...parts, ...about].filter(Boolean).map((part, index) => [index > 0 && ", ", part]),
  );
}

function numbered(lines, highest, tally) {
  lines.style.setProperty("--digits", `${highest}`.length);
  return h("div.labelled", {}, tally, lines);
}
