// Requests to the server, and what is known about it.

const PATIENCE_MS = 45_000; // the server waits up to 30 s for a form's plugin

export const server = { token: null, capabilities: [], clockAhead: 0 };

export class Failure extends Error {
  constructor(status, code, message, fields = {}) {
    super(message);
    this.status = status;
    this.code = code;
    this.fields = fields; // for a form's values: what is wrong with each, by its key
  }

  /** The request may have taken effect, so a retry must be the same operation. */
  get uncertain() {
    return this.status === 0 || this.status >= 500 || this.code === "outcome_unknown";
  }
}

export const supports = (capability) => server.capabilities.includes(capability);

export const get = (path, query) => json("GET", path, query);
export const post = (path, body, query) => json("POST", path, query, body);
export const remove = (path) => json("DELETE", path);

/** Like `get`, but null for what the server does not know. */
export const find = (path, query) => getUnless(404, path, query);
/** Like `get`, but null for what concerns everyone, if the token is limited to tenants. */
export const getUnlessLimited = (path, query) => getUnless(403, path, query);

async function getUnless(status, path, query) {
  try {
    return await get(path, query);
  } catch (failure) {
    if (failure.status === status) return null;
    throw failure;
  }
}

export async function request(method, path, query, body, signal, token = server.token) {
  const pairs = Object.entries(query ?? {}).flatMap(([name, value]) =>
    [value ?? []].flat().map((each) => [name, each]),
  );
  const search = new URLSearchParams(pairs);
  const headers = { Authorization: `Bearer ${token}`, ...(body && { "Content-Type": "application/json" }) };
  const options = { method, headers, body: JSON.stringify(body), signal, cache: "no-store" };
  const response = await fetch(`api/${path}${search.size ? "?" : ""}${search}`, options).catch(noReply);
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const message = problem.message ?? `The server replied ${response.status}`;
  throw new Failure(response.status, problem.code, message, problem.fields);
}

/** Gives an operation the same id each time it is tried, until its outcome is certain. */
export class Operations {
  #ids = new Map();

  async attempt(operation, send) {
    const key = JSON.stringify(operation);
    if (!this.#ids.has(key)) this.#ids.set(key, newId());
    try {
      const reply = await send(this.#ids.get(key));
      this.#ids.delete(key);
      return reply;
    } catch (failure) {
      if (!failure.uncertain) this.#ids.delete(key);
      throw failure;
    }
  }
}

async function json(method, path, query, body) {
  const response = await request(method, path, query, body, AbortSignal.timeout(PATIENCE_MS));
  const ahead = (Date.parse(response.headers.get("Date")) - Date.now()) / 1000;
  server.clockAhead = Math.abs(ahead) > 5 ? ahead : 0;
  return response.status === 204 ? null : response.text().then(parse).catch(noReply);
}

// An integer beyond 2^53 would be shown rounded.
function parse(text) {
  const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, read) => (read && isRounded(value) ? JSON.rawJSON(read.source) : value));
}

function noReply() {
  throw new Failure(0, null, "The server did not reply");
}

// crypto.randomUUID is missing on plain HTTP beyond localhost.
function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
