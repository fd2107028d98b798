const NOTICE_AFTER_MS = 2000;

export async function PermissionSystem({ client, directory }) {
  const sessions = new Map(); // by id
  let mcpServers = [];

  /** A subagent has a session of its own. The hook is told of the topmost one. */
  function sessionOf(id) {
    const look = async () => {
      const { data } = await client.session.get({ path: { id }, throwOnError: true });
      const top = data.parentID && (await sessionOf(data.parentID)).about.session_id;
      const about = { session_id: top || id, agent_id: top ? id : null, cwd: directory };
      return { about, calls: new Map(), prompts: new Map(), turn: new AbortController() };
    };
    if (!sessions.has(id)) {
      sessions.set(id, look());
      sessions.get(id).catch(() => sessions.delete(id));
    }
    return sessions.get(id);
  }

  function heed({ halt }, session) {
    // Not awaited: aborting waits for the very call that this may be a part of.
    if (halt) client.session.abort({ path: { id: session.about.session_id } }).catch(() => {});
  }

  function showNotice() {
    const message = "If this call keeps waiting, answer it in `permission-system inbox`";
    client.tui.showToast({ body: { message, variant: "warning", duration: 10_000 } }).catch(() => {});
  }

  /** opencode has opened its own dialog. The first answer counts, from there or from the hook. */
  async function onPrompt({ id, sessionID, permission, metadata, tool }) {
    const session = await sessionOf(sessionID);
    const call = session.calls.get(tool?.callID) ?? {
      fields: { ...session.about, tool_name: permission, tool_input: metadata ?? {}, tool_use_id: id },
    };
    // The method's own route takes no reason, and a refusal without one ends the turn.
    const respond = (body) => client.postSessionIdPermissionsPermissionId({ url: `/permission/${id}/reply`, body });
    if (call.allowed) return respond({ reply: "once" });
    const prompt = { call, over: new AbortController() };
    session.prompts.set(id, prompt);
    const signal = AbortSignal.any([prompt.over.signal, session.turn.signal]);
    const reply = await relay("permission.asked", call.fields, signal);
    if (!reply.verdict || !session.prompts.has(id)) return;
    call.allowed = reply.verdict === "allow"; // opencode may ask about one call twice
    await respond(call.allowed ? { reply: "once" } : { reply: "reject", message: reply.reason });
    heed(reply, session);
  }

  async function onAnswer({ sessionID, requestID, reply }) {
    const { prompts } = await sessionOf(sessionID);
    const prompt = prompts.get(requestID);
    if (!prompts.delete(requestID)) return;
    prompt.call.reported = reportAnswer(prompt.call.fields, reply === "reject" ? "no" : "yes");
    await prompt.call.reported;
    prompt.over.abort();
  }

  async function onIdle({ sessionID }) {
    const session = await sessionOf(sessionID);
    session.turn.abort(); // after Esc, a call may still wait for the hook
    const name = session.about.agent_id ? "subagent.idle" : session.failed ? "session.error" : "session.idle";
    Object.assign(session, { turn: new AbortController(), calls: new Map(), idle: relay(name, session.about) });
  }

  const listeners = {
    "permission.asked": onPrompt,
    "permission.replied": onAnswer,
    "session.error": async ({ sessionID }) => sessionID && ((await sessionOf(sessionID)).failed = true),
    "session.idle": onIdle,
  };

  return {
    config: async (config) => {
      mcpServers = Object.keys(config.mcp ?? {});
    },

    event: async ({ event }) => {
      await listeners[event.type]?.(event.properties).catch(() => {}); // its own dialog stays in charge
    },

    "chat.message": async ({ sessionID }, { message, parts }) => {
      const session = await sessionOf(sessionID);
      if (session.about.agent_id) session.about.agent_type = message.agent;
      session.failed = false;
      await session.idle;
      const prompt = parts.find((part) => part.type === "text" && !part.synthetic)?.text;
      const { context } = await relay("chat.message", { ...session.about, prompt });
      const id = `${parts.at(-1)?.id ?? "prt_"}0`; // parts are ordered by id
      if (context) parts.push({ id, sessionID, messageID: message.id, type: "text", text: context, synthetic: true });
    },

    "experimental.text.complete": async ({ sessionID }, { text }) => {
      const session = await sessionOf(sessionID).catch(() => null);
      if (session && text?.trim()) session.about.last_assistant_message = text;
    },

    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      const session = await sessionOf(sessionID);
      const named = { tool_name: tool, tool_input: args ?? {}, tool_use_id: callID, mcp_servers: mcpServers };
      const fields = { ...session.about, ...named };
      const notice = setTimeout(showNotice, NOTICE_AFTER_MS);
      const reply = await relay("tool.execute.before", { ...fields, takes_edits: true }, session.turn.signal);
      clearTimeout(notice);
      heed(reply, session);
      if (reply.halt || (reply.verdict && reply.verdict !== "allow")) throw new Error(reply.reason || reply.halt);
      if (reply.input) Object.assign(args, reply.input);
      session.calls.set(callID, { fields, allowed: reply.verdict === "allow" });
    },

    "tool.execute.after": async ({ sessionID, callID }, result) => {
      const session = await sessionOf(sessionID);
      const call = session.calls.get(callID);
      if (!session.calls.delete(callID) || !result) return;
      await call.reported;
      const reply = await relay("tool.execute.after", call.fields);
      heed(reply, session);
      if (!reply.context) return;
      if (Array.isArray(result.content)) result.content.push({ type: "text", text: reply.context }); // from MCP
      else result.output += `\n\n${reply.context}`;
    },

    dispose: async () => {
      for (const { value: session } of await Promise.allSettled(sessions.values())) {
        session?.turn.abort();
        await session?.idle;
        if (session && !session.about.agent_id) await relay("dispose", session.about);
      }
    },
  };
}
