// Follows the server's events. Each connection, and each gap, begins with a fresh list, so nothing is ever missed.

import { Failure, find, request, server } from "./api.js";

const SILENCE_MS = 20_000; // the server pings every 5 s
const BETWEEN_RUNS_MS = 200;
const RETRY_MS = [250, 500, 1000, 2000, 3000];

let connection = new AbortController();

export const reconnect = () => connection.abort();

document.addEventListener("visibilitychange", reconnect);
window.addEventListener("online", reconnect);

/** A function that starts the work, or has it done once more if it is under way. A failed request is dropped. */
export function coalesced(work) {
  let [isRunning, isWanted] = [false, false];
  async function run() {
    for (isRunning = true; isWanted; await pause(BETWEEN_RUNS_MS)) {
      isWanted = false;
      await work().catch((failure) => failure instanceof Failure || reportError(failure));
    }
    isRunning = false;
  }
  return () => {
    isWanted = true;
    if (!isRunning) run();
  };
}

export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

/** Runs until the token is refused, and returns that failure. */
export async function follow({ channels, list, hear, lost }) {
  let failures = 0;
  const listed = async () => {
    await list();
    failures = 0;
  };
  for (;;) {
    connection = new AbortController();
    const { signal } = connection;
    try {
      const listen = () => read(signal, channels, listed, hear);
      // A browser opens only six connections to a server, so of all the tabs in the background one listens.
      await (document.hidden && navigator.locks ? navigator.locks.request("events", { signal }, listen) : listen());
    } catch (failure) {
      if (failure.status === 401 || failure.status === 403) return failure;
      if (!signal.aborted || signal.reason === "silent") lost(failure);
    }
    reconnect();
    await pause(RETRY_MS[Math.min(failures++, RETRY_MS.length - 1)]);
  }
}

async function read(signal, channels, list, hear) {
  const giveUp = () => setTimeout(() => signal.aborted || connection.abort("silent"), SILENCE_MS);
  let watchdog = giveUp();
  const [response, offered] = await Promise.all([
    request("GET", "stream", { channel: channels }, undefined, signal),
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
