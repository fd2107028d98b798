// Times that keep themselves up to date, by the server's clock.

import { server } from "./api.js";
import { h } from "./dom.js";

const URGENT_SECONDS = 30;

export const since = (seconds) => shown(h("time", { "data-since": seconds, title: exact(seconds) }));
export const until = (seconds) => shown(h("time", { "data-until": seconds, title: `Until ${exact(seconds)}` }));

/** The local date and time, as 2027-01-31 09:30:12. */
export function exact(seconds) {
  const date = new Date(seconds * 1000);
  const local = new Date(date - date.getTimezoneOffset() * 60_000);
  return local.toJSON()?.slice(0, 19).replace("T", " ") ?? "a distant time";
}

setInterval(() => document.querySelectorAll("time:not([datetime])").forEach(shown), 1000);

function shown(element) {
  const now = Date.now() / 1000 + server.clockAhead;
  const { since, until } = element.dataset;
  const text = until ? left(until - now) : now - since < 60 ? "just now" : `${roughly(now - since)} ago`;
  if (element.textContent !== text) element.textContent = text;
  element.classList.toggle("urgent", until - now < URGENT_SECONDS);
  return element;
}

function left(seconds) {
  if (seconds <= 0) return "time is up";
  if (seconds >= 3600) return `${roughly(seconds)} left`;
  return `${Math.floor(seconds / 60)}:${`${Math.floor(seconds % 60)}`.padStart(2, "0")} left`;
}

function roughly(seconds) {
  const [size, unit] = seconds >= 86_400 ? [86_400, "d"] : seconds >= 3600 ? [3600, "h"] : [60, "min"];
  return `${Math.floor(seconds / size)} ${unit}`;
}
