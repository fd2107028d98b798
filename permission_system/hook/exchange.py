"""The steps that the handlers of a hook's events share: taking a call to the gate, and replying to the host."""

from concurrent.futures import wait
from dataclasses import replace
from functools import partial

from permission_system.adapters.runs import as_context
from permission_system.concurrency import CancelToken, in_background
from permission_system.gate import reasons
from permission_system.gate.call import Decision
from permission_system.gate.deferral import Deferral
from permission_system.hook.agent_host import HookEvent, HookReply
from permission_system.hook.calls import HOOK_GONE, DialogCall, HookCall
from permission_system.hook.request import HookRequest
from permission_system.hook.sessions import HostSession

RECORDING_SECONDS = 5


class HookExchange:
    """One request of the hook and its reply, within the host's session that it belongs to."""

    def __init__(self, session: HostSession, request: HookRequest) -> None:
        self.session = session
        self.request = request
        self.event = request.event
        self.host = request.host

    def authorize(self, call: HookCall, deferral: Deferral | None) -> None:
        """Send the call through the gate, and return once it is settled or waits for a person."""
        ask, request = self.gate_for(call.event, call.cancel), self.request
        deferral = deferral or Deferral(host_asks=True)  # nothing can be left to this host, but the tool is still its
        can_note = "after_tool" in self.host.carries_context and not self.host.question_in(call.event)
        can_edit = can_note and self.host.can_edit(call.event, request.variables, request.host_argv)

        def authorize() -> None:
            try:
                decision = ask(observer=call, deferral=deferral, can_edit=can_edit, can_note=can_note)
            except BaseException as error:
                self.session.remove(call)
                call.decision.set_exception(error)
            else:
                self.session.remove(call)
                call.decision.set_result(decision)

        self.session.add(call, self.request.cwd)
        in_background(authorize)
        self.request.wait_for(call.decision, call.asked)
        self.session.note(call.event)

    def gate_for(self, call: HookEvent, cancel: CancelToken) -> "partial[Decision]":
        return partial(
            self.session.agent_of(call).session.authorize,
            call.tool_name,
            call.tool_input,
            cwd=self.request.cwd,
            cancel=cancel,
            call_id=call.tool_use_id,
            traceparent=self.request.variables.get("TRACEPARENT"),
        )

    def goes_to_dialog(self, call: DialogCall) -> bool:
        """Whether the host's dialog is to ask too. While the person is away that is not known yet, and this waits."""
        self.request.wait_for(call.decision, call.shown)
        return call.shown.done() and not call.decision.done()

    def decision(self, call: HookCall) -> Decision:
        """Wait for it, as long as the host waits for its hook."""
        if not self.request.wait_for(call.decision):
            call.time_out()
            if not wait([call.decision], 1).done:
                call.abandon(HOOK_GONE)
        return call.decision.result(RECORDING_SECONDS)

    def deliver(self, call: HookEvent, decision: Decision) -> bool:
        """Reply with a decision. Its remark goes along, or else with the call's result. True once the host has it."""
        reply = reply_to(decision)
        if decision.remark and self.request.kind in self.host.carries_context:
            reply = reply._replace(context=decision.remark)
        elif decision.remark:
            self.session.keep_remark(as_run(call, decision), decision.remark)
        return self.answer(reply)

    def answer(self, reply: HookReply) -> bool:
        """Add the steering messages that wait, or a halt if the turn was stopped. True once the host has the reply."""
        if self.steer(reply):
            return self.request.connection.ended.result()
        halt = self.session.main.stopped and self.request.kind in self.host.halts_at
        may_run = reply.verdict == "allow" or (reply.verdict is None and self.request.kind == "before_tool")
        if self.session.main.stopped and may_run:
            reply = HookReply("deny", f"Permission denied (cancelled): {reasons.STOPPED}")
        written = self.request.reply(reply._replace(halt=reasons.STOPPED) if halt else reply)
        if halt and written:
            if self.event.agent_id:
                self.session.end_subagent(self.event.agent_id)
            else:
                self.session.finish_turn()
        return written

    def steer(self, reply: HookReply) -> bool:
        """If messages wait and this reply can carry them, send it. They are admitted only once the host has them."""
        agent = self.session.agent_of(self.event)
        if self.request.kind == "before_tool" and agent.turn and not agent.turn.may_have_messages:
            return False  # a call that a rule settles waits for no server
        is_for_subagent = self.session.hidden_subagents and self.request.kind == "after_tool"
        if is_for_subagent or self.request.kind not in self.host.carries_context or not (tickets := agent.lease()):
            return False
        context = "\n\n".join(filter(None, [reply.context, as_context(tickets)]))
        written = self.request.reply(reply._replace(context=context))
        (agent.advance if written else agent.give_back)(*tickets)
        return True


def reply_to(decision: Decision) -> HookReply:
    return HookReply("allow", input=decision.input) if decision.allowed else HookReply("deny", decision.message)


def as_run(call: HookEvent, decision: Decision) -> HookEvent:
    return call if decision.input is None else replace(call, tool_input=decision.input)
