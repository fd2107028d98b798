// The overview of History: prompts over time, what asks most, and the rules that would quiet it.

import { get, getUnlessLimited } from "./api.js";
import { block } from "./block.js";
import { fill, h } from "./dom.js";
import { exact } from "./time.js";

const HOURLY_UP_TO_MS = 48 * 3_600_000;
const MOST_BARS = 120;
const APPLY = "permission-system suggest --without run --apply";

const number = (count) => count.toLocaleString("en");
const counted = (count, thing) => `${number(count)} ${thing}${count === 1 ? "" : "s"}`;
const panel = (title, ...content) => h("div.panel", {}, h("h2", {}, title), content);

/** Fills the node, part by part, for as long as this overview `isCurrent`. */
export async function overview(node, query, isCurrent, say) {
  let totals;
  do {
    totals = await get("decisions/overview", query);
    if (!isCurrent()) return;
    fill(node, totals.decisions > 0 && overTime(totals, query));
    say(totals.complete ? "Looking for what asks most…" : "Reading further back…");
  } while (!totals.complete);
  if (!totals.decisions) return say("The log has no decisions that match.", "empty");
  const found = await getUnlessLimited("decisions/causes", query);
  if (!isCurrent()) return;
  if (!found) return say("");
  if (found.judged) node.append(causes(found));
  if (Object.keys(found.addition).length) node.append(proposal(found));
  say("");
}

function overTime({ decisions, prompts }, query) {
  const slots = Object.entries(prompts).map(([start, count]) => [start * 1000, count]);
  const total = slots.reduce((sum, [, count]) => sum + count, 0);
  const share = ((100 * total) / decisions).toFixed(1);
  const sentence = `${counted(total, "prompt")} in ${counted(decisions, "decision")}: ${share} in 100.`;
  return panel("Prompts over time", h("p.hint", {}, sentence), total > 0 && chart(slots, query));
}

function chart(slots, { since, until }) {
  const times = slots.map(([time]) => time);
  const last = Math.max(...times, Math.min(Date.parse(until) - 1 || Infinity, Date.now()));
  const first = Math.min(...times, Date.parse(since) || last - 23 * 3_600_000);
  const isHourly = last - first <= HOURLY_UP_TO_MS;
  const startOf = isHourly ? startOfHour : (time) => new Date(time).setHours(0, 0, 0, 0);
  const nameOf = (time) => exact(time / 1000).slice(0, isHourly ? 16 : 10);
  const counts = new Map();
  for (let at = startOf(last); at >= startOf(first) && counts.size < MOST_BARS; at = startOf(at - 1)) counts.set(at, 0);
  for (const [time, count] of slots) {
    if (counts.has(startOf(time))) counts.set(startOf(time), counts.get(startOf(time)) + count);
  }
  const [bars, most] = [[...counts].reverse(), Math.max(...counts.values(), 1)];
  const bar = ([time, count]) => {
    const label = `${nameOf(time)}: ${counted(count, "prompt")}`;
    const node = h("li", { title: label, "aria-label": label });
    node.style.setProperty("--share", count ? Math.max(count / most, 0.02) : 0);
    return node;
  };
  return h(
    "div.chart",
    {},
    h("p.hint", {}, `Each bar is ${isHourly ? "an hour" : "a day"}. The highest is ${number(most)}.`),
    h("ol", { "aria-label": "Prompts over time" }, bars.map(bar)),
    h("p.hint.axis", {}, h("span", {}, nameOf(bars[0][0])), h("span", {}, nameOf(bars.at(-1)[0]))),
  );
}

// By subtraction, because an hour of local time occurs twice when clocks go back.
const startOfHour = (time) => time - ((time - new Date(time).getTimezoneOffset() * 60_000) % 3_600_000);

function causes({ causes, judged, before }) {
  const cause = ({ surface, pattern, prompts, rule, whyNot }) =>
    h(
      "li",
      {},
      h("strong", {}, number(prompts)),
      h("p", {}, h("span.hint", {}, `${surface} `), h("code", {}, pattern)),
      h("p.hint", {}, rule ? ["Quieted by ", h("code.chip", {}, JSON.stringify(rule))] : `No rule. ${whyNot}`),
    );
  const sentence = `Of the latest ${counted(judged, "prompt")}, ${number(before)} would still come up today.`;
  return panel("What asks most", h("p.hint", {}, sentence), causes.length > 0 && h("ol.causes", {}, causes.map(cause)));
}

function proposal({ addition, before, after }) {
  return panel(
    "The rules that would quiet it",
    h("p.hint", {}, `With these, ${number(after)} of those ${number(before)} would ask. They hold in every project.`),
    block(JSON.stringify(addition, null, 2)),
    h("p.hint", {}, "To review and add such rules, from the whole log, run ", h("code.chip", {}, APPLY)),
  );
}
