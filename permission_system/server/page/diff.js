// Edits and patches as lines for a block.

import { linesOf } from "./block.js";

const MOST_COMPARISONS = 250_000; // a larger edit is shown as all removed, then all added

export function diff(before, after) {
  const [old, fresh] = [before, after].map((text) => (text ? linesOf(`${text}\n`) : []));
  const shared = old.length * fresh.length <= MOST_COMPARISONS ? sharedLengths(old, fresh) : null;
  const lines = [];
  for (let i = 0, j = 0; i < old.length || j < fresh.length;) {
    if (shared && old[i] === fresh[j]) {
      lines.push([old[i++], "span.same"]);
      j++;
    } else if (i < old.length && (!shared || j === fresh.length || shared[i + 1][j] >= shared[i][j + 1])) {
      lines.push([old[i++], "del"]);
    } else {
      lines.push([fresh[j++], "ins"]);
    }
  }
  return lines;
}

export const added = (text) => linesOf(text).map((line) => [line, "ins"]);

export function patch(text) {
  const name = (line) => (/^(\*\*\*|@@)/.test(line) ? "b" : ({ "+": "ins", "-": "del" }[line[0]] ?? "span"));
  return linesOf(text).map((line) => [line, name(line)]);
}

/** At [i][j], the length of the longest common subsequence of what follows i and j. */
function sharedLengths(old, fresh) {
  const table = Array.from({ length: old.length + 1 }, () => new Uint16Array(fresh.length + 1));
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = fresh.length - 1; j >= 0; j--) {
      table[i][j] = old[i] === fresh[j] ? table[i + 1][j + 1] + 1 : Math.max(table[i + 1][j], table[i][j + 1]);
    }
  }
  return table;
}
