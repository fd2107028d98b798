export default function permissionSystem(pi) {
  const about = (ctx) => ({
    session_id: ctx.sessionManager.getSessionId(),
    transcript_path: ctx.sessionManager.getSessionFile(),
    cwd: ctx.cwd,
    permission_mode: ctx.mode,
  });
  const callOf = (event, ctx) => ({
    ...about(ctx),
    tool_name: event.toolName,
    tool_input: event.input,
    tool_use_id: event.toolCallId,
  });
  const message = (content) => ({ customType: "permission-system", content, display: true });
  let lastDialog = Promise.resolve(); // pi shows one at a time, and a script can make several calls at once

  /** Opens a dialog while the hook waits for the inbox. The first answer counts. */
  async function ask(call, question, ctx) {
    const over = new AbortController();
    const signal = AbortSignal.any([over.signal, ctx.signal].filter(Boolean));
    const choose = () => (signal.aborted ? undefined : ctx.ui.select(question, ["Deny", "Allow once"], { signal }));
    const dialog = lastDialog.then(choose).catch(() => {});
    lastDialog = dialog;
    const fromPerson = dialog.then((choice) => {
      if (choice === "Allow once") return { verdict: "allow", answer: "yes" };
      return { verdict: "deny", reason: "The user denied this call.", answer: signal.aborted ? "unanswered" : "no" };
    });
    const fromHook = relay("dialog_opened", call, signal).then((reply) => (reply.verdict ? reply : fromPerson));
    const reply = await Promise.race([fromPerson, fromHook]);
    if (reply.input) Object.assign(call.tool_input, reply.input);
    const recorded = await reportAnswer(call, reply.answer ?? (reply.verdict === "allow" ? "yes" : "unanswered"));
    over.abort();
    return recorded.failed ? recorded : { ...reply, halt: reply.halt || recorded.halt };
  }

  pi.on("tool_call", async (event, ctx) => {
    const call = callOf(event, ctx);
    let reply = await relay("tool_call", { ...call, takes_edits: true }, ctx.signal);
    if (reply.verdict === "ask") reply = await ask(call, reply.reason, ctx);
    if (reply.halt) ctx.abort();
    if (reply.halt || reply.verdict !== "allow") return { block: true, reason: reply.reason || reply.halt };
    if (reply.input) Object.assign(event.input, reply.input);
  });

  pi.on("tool_result", async (event, ctx) => {
    const { context, halt } = await relay("tool_result", callOf(event, ctx));
    if (context) pi.sendMessage(message(context), { deliverAs: "steer" });
    if (halt) ctx.abort();
  });

  pi.on("before_agent_start", async ({ prompt }, ctx) => {
    const { context } = await relay("before_agent_start", { ...about(ctx), prompt });
    if (context) return { message: message(context) };
  });

  pi.on("agent_before_settle", async (event, ctx) => {
    const { context } = await relay("agent_before_settle", about(ctx));
    if (context) return { entries: [...event.entries, { type: "custom_message", ...message(context) }], continue: true };
  });

  pi.on("agent_settled", async (event, ctx) => {
    if (event.aborted) await relay("agent_aborted", about(ctx));
  });

  pi.on("session_start", async (_, ctx) => {
    await relay("session_start", about(ctx));
  });

  pi.on("session_shutdown", async (event, ctx) => {
    if (event.reason !== "reload") await relay("session_shutdown", about(ctx));
  });
}
