// Follows the server's events. Each connection, and each gap, begins with a fresh list, so nothing is ever missed.

import { find, request, server } from "./api.js";

const SILENCE_MS = 20_000; // the server pings every 5 s
const RETRY_MS = [250, 500, 1000, 2000, 3000];

let connection = new AbortController();

export const reconnect = () => connection.abort();

document.addEventListener("visibilitychange", reconnect);
window.addEventListener("online", reconnect);

/** Runs until the token is refused, and returns that failure. */
export async function follow({ list, hear, lost }) {
  let failures = 0;
  const listed = async () => {
    await list();
    failures = 0;
  };
  for (;;) {
    connection = new AbortController();
    const { signal } = connection;
    try {
      const listen = () => read(signal, listed, hear);
      // A browser opens only six connections to a server, so of all the tabs in the background one listens.
      await (document.hidden && navigator.locks ? navigator.locks.request("events", { signal }, listen) : listen());
    } catch (failure) {
      if (failure.status === 401 || failure.status === 403) return failure;
      if (!signal.aborted || signal.reason === "silent") lost(failure);
    }
    reconnect();
    await new Promise((resume) => setTimeout(resume, RETRY_MS[Math.min(failures++, RETRY_MS.length - 1)]));
  }
}

async function read(signal, list, hear) {
  const giveUp = () => setTimeout(() => signal.aborted || connection.abort("silent"), SILENCE_MS);
  let watchdog = giveUp();
  const [response, offered] = await Promise.all([
    request("GET", "events", {}, undefined, signal),
    find("capabilities"),
  ]);
  server.capabilities = offered?.capabilities ?? [];
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    clearTimeout(watchdog);
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      const [, name, data] = frame.match(/(?:^|\n)event: ([^\n]*)\ndata: ([^\n]*)/) ?? [];
      if (name === "ready" || name === "gap") await list();
      else if (name) hear(name, JSON.parse(data).payload).catch(reconnect);
    }
    watchdog = giveUp();
  }
  throw new Error("The server closed the connection");
}
