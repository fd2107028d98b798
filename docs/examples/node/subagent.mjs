// A subagent in Node.js, with no dependencies. It has no rules of its own, so it puts every call to its parent.
//
//   permission-system run -- node subagent.mjs 'git status' 'git push'
//
// It prints each decision, and runs nothing. Import `authorize`, `ask` and `fillIn` to use it in a program.

import { execFileSync } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { fileURLToPath } from "node:url";

const { O_RDWR, O_WRONLY, O_NONBLOCK } = fs.constants;
const { PERMISSION_SYSTEM_PARENT: parent, PERMISSION_SYSTEM_FORWARDING_DIR: root } = process.env;
const agent = process.env.PERMISSION_SYSTEM_AGENT || null;
const sessionId = randomBytes(6).toString("hex");

/** Resolves to `{allowed, resolution, reason}`. Any failure is a denial. */
export async function authorize(tool, input) {
  const response = await send({ message: `May I use ${tool}?`, call: { tool, input, cwd: process.cwd(), agent }, asks: [] });
  return { allowed: response.approved === true, resolution: response.resolution, reason: response.denialReason };
}

/** Resolves to the person's answer, or throws. */
export async function ask(question) {
  const response = await send({ message: "A question", question });
  if (!response.answer) throw new Error(response.denialReason);
  return response.answer;
}

/** Resolves to the form's values, or throws. */
export async function fillIn(form) {
  const response = await send({ message: "A form", form });
  if (!response.values) throw new Error(response.denialReason ?? response.why);
  return response.values;
}

async function send(fields, timeoutMs = 600_000) {
  if (!parent || !root) return refusal("confirmation_unavailable", "This process has no parent to ask.");
  const folder = path.join(root, "sessions", encodeURIComponent(parent));
  const id = `${Date.now()}-${randomBytes(4).toString("hex")}-${process.pid}`;
  const doorbell = path.join(folder, "doorbell");
  const requestFile = path.join(folder, "requests", `${id}.json`);
  const responseFile = path.join(folder, "responses", `${id}.json`);
  const bellFile = path.join(folder, "responses", `${id}.bell`);
  const request = JSON.stringify({
    id,
    createdAt: Date.now(),
    requesterSessionId: sessionId,
    requesterAgentName: agent ?? "unknown",
    targetSessionId: parent,
    doorbell: true,
    ...fields,
  });
  const gone = refusal("confirmation_unavailable", "The parent has ended.");
  let bell;
  try {
    if (!ring(doorbell, "")) return gone;
    bell = listen(bellFile);
    fs.writeFileSync(`${requestFile}.tmp`, request, { mode: 0o600 });
    fs.renameSync(`${requestFile}.tmp`, requestFile);
    ring(doorbell, ".");
    for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await rung(bell)) {
      const parentLives = ring(doorbell, ""); // first, because it may respond and then end
      if (fs.existsSync(responseFile)) return checked(JSON.parse(fs.readFileSync(responseFile, "utf8")), request);
      if (!parentLives) return gone;
    }
    return refusal("timed_out", "The parent did not answer in time.");
  } catch (error) {
    return refusal("gate_error", error.message);
  } finally {
    for (const file of [requestFile, responseFile, bellFile]) fs.rmSync(file, { force: true });
    bell?.destroy();
  }
}

function checked(response, request) {
  const isForUs = response.requestDigest === createHash("sha256").update(request).digest("hex");
  return isForUs ? response : refusal("gate_error", response.denialReason ?? "The response is for another request.");
}

function refusal(resolution, denialReason) {
  return { approved: false, resolution, denialReason };
}

/** Makes a FIFO and holds it open. It gets its name only then, or the parent could take this process for dead. */
function listen(file) {
  execFileSync("mkfifo", ["-m", "600", `${file}.tmp`]);
  const fd = fs.openSync(`${file}.tmp`, O_RDWR | O_NONBLOCK);
  fs.renameSync(`${file}.tmp`, file);
  return new net.Socket({ fd, writable: false }).resume();
}

/** Resolves at the next ring, or after 250 ms. */
function rung(bell) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      bell.off("data", wake);
      resolve();
    };
    const timer = setTimeout(wake, 250);
    bell.on("data", wake);
  });
}

/** Whether anybody holds the FIFO open. Writing to it wakes them. */
function ring(file, text) {
  let fd;
  try {
    fd = fs.openSync(file, O_WRONLY | O_NONBLOCK);
    if (text) fs.writeSync(fd, text);
    return true;
  } catch (error) {
    if (["ENXIO", "ENOENT", "EPIPE"].includes(error.code)) return false;
    if (error.code === "EAGAIN") return true; // full of rings already
    throw error;
  } finally {
    if (fd !== undefined) fs.closeSync(fd);
  }
}

if (process.argv[1] && fs.realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  for (const command of process.argv.slice(2)) {
    console.log(JSON.stringify({ command, ...(await authorize("bash", { command })) }));
  }
}
