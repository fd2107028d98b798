import { spawn } from "node:child_process";

/** Runs the hook for one event, and resolves to its reply. Any failure, also an abort, comes back as a denial. */
function relay(name, fields, signal) {
  const { command, timeout } = HANDLERS[name];
  return new Promise((resolve, reject) => {
    const input = JSON.stringify({ hook_event_name: name, ...fields });
    // With `exec`, killing the child kills the hook, which withdraws its prompt.
    const options = { signal, timeout: timeout * 1000, killSignal: "SIGKILL" };
    const hook = spawn("/bin/sh", ["-c", `exec ${command}`], options);
    let output = "";
    let errors = "";
    hook.on("error", reject);
    hook.stdout.setEncoding("utf8").on("data", (text) => (output += text));
    hook.stderr.setEncoding("utf8").on("data", (text) => (errors += text));
    hook.on("close", (status, killedBy) => {
      if (status === 0) resolve(output);
      else reject(new Error(errors.trim() || `it ended with ${killedBy ?? `status ${status}`}`));
    });
    hook.stdin.on("error", () => {}).end(input); // if it stops reading, its status says why
  })
    .then((output) => {
      const reply = JSON.parse(output);
      if (![null, "allow", "deny", "ask"].includes(reply?.verdict)) throw new Error("its output is not a reply");
      return reply;
    })
    .catch(({ message }) => {
      const failure = "The call is blocked, because the permission-system hook failed";
      return { verdict: "deny", reason: message.startsWith(failure) ? message : `${failure}: ${message}`, failed: true };
    });
}

/** Tells the hook that a call's dialog has closed with "yes", with "no", or "unanswered". */
function reportAnswer(call, answer) {
  return relay("dialog_closed", { ...call, tool_calls: [{ tool_use_id: call.tool_use_id, tool_response: answer }] });
}
