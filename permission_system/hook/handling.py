"""What each kind of event does to a host's session, and how it is answered."""

from concurrent.futures import wait
from dataclasses import replace
from functools import partial

from permission_system.adapters.runs import as_context
from permission_system.concurrency import CancelToken, in_background
from permission_system.gate import reasons
from permission_system.gate.call import Decision
from permission_system.gate.deferral import Deferral, LeftCall, same_input
from permission_system.hook.agent_host import HookEvent, HookReply, ObservedResult
from permission_system.hook.calls import HOOK_GONE, DialogCall, HookCall
from permission_system.hook.install import hears_prompts
from permission_system.hook.request import HookRequest
from permission_system.hook.sessions import MOST_CALLS, HostSession
from permission_system.inbox.models import ApprovalQuestion
from permission_system.text import one_line

_RECORDING_SECONDS = 5


class HookHandler:
    """Answers one request of the hook, within the host's session that it belongs to."""

    def __init__(self, session: HostSession, request: HookRequest) -> None:
        self.session = session
        self.request = request
        self.event = request.event
        self.host = request.host

    def run(self) -> None:
        handlers = {
            "start": self._start,
            "message": self._message,
            "before_tool": self._before_tool,
            "host_prompt": self._host_prompt,
            "after_tool": self._after_tool,
            "after_batch": self._after_batch,
            "finishing": self._finishing,
        }
        handlers.get(self.request.kind, self._broken_off)()

    def _start(self) -> None:
        if self.event.agent_id:
            self.session.note(self.event)
        else:
            self.session.main.session.register()  # so that it can be steered
            self.session.report()
        self.request.reply(HookReply())

    def _message(self) -> None:
        self.session.begin_turn(self.event, new=True)
        self.session.note(self.event)
        self._answer(HookReply())

    def _before_tool(self) -> None:
        event, host = self.event, self.host
        self.session.begin_turn(event, new=False)
        with self.session.lock:
            was_refused = self.session.left.take_refused(event.agent_id, event.tool_name, event.tool_input)
        deferral = Deferral(host_asks=was_refused) if hears_prompts(host, self.request.variables) else None
        call = HookCall(event)
        if timing := host.ask_dialog(event, self.request.variables):
            call = DialogCall(event, host, dialog_only=timing != "beside_hook")
        self.request.connection.on_gone(lambda: call.abandon(HOOK_GONE))
        self._authorize(call, deferral)
        if isinstance(call, DialogCall) and call.prompt and not call.decision.done():
            self._ask_in_dialog(call)
            return
        decision = self._decision(call)
        is_left = decision.resolution == "left_to_host"
        if is_left and deferral:
            with self.session.lock:
                self.session.left.add(
                    LeftCall(event.tool_use_id, event.agent_id, event.tool_name, event.tool_input, deferral)
                )
        elif decision.resolution.startswith("user_approved") and host.asks_again:
            self.session.approved = [*self.session.approved[-MOST_CALLS:], event]
        self._answer(HookReply() if is_left else _reply_to(decision))
        if decision.allowed and event.tool_name in host.hides_subagents_in:
            with self.session.lock:
                self.session.hidden_subagents += 1

    def _authorize(self, call: HookCall, deferral: Deferral | None) -> None:
        """Send the call through the gate, and return once it is settled or waits for a person."""
        event, session = call.event, self.session.agent_of(call.event).session
        ask = partial(session.authorize, cwd=self.request.cwd, cancel=call.cancel, observer=call, deferral=deferral)

        def authorize() -> None:
            try:
                decision = ask(event.tool_name, event.tool_input)
            except BaseException as error:
                self.session.calls.discard(call)
                call.decision.set_exception(error)
            else:
                self.session.calls.discard(call)
                call.decision.set_result(decision)
            if call.prompt:
                self.session.report()

        self.session.add(call)
        in_background(authorize)
        self.request.wait_for(call.decision, call.asked)
        self.session.note(event)

    def _decision(self, call: HookCall) -> Decision:
        """Wait for it, as long as the host waits for its hook."""
        if not self.request.wait_for(call.decision):
            call.time_out()
            if not wait([call.decision], 1).done:
                call.abandon(HOOK_GONE)
        return call.decision.result(_RECORDING_SECONDS)

    def _ask_in_dialog(self, call: DialogCall) -> None:
        # The hook that runs beside a dialog is not told which call it is for, only the tool and its input.
        with self.session.lock:
            alike = self._unclaimed_like(call.event)
            for each in alike if len(alike) > 1 else ():
                each.leave_to_dialog()
        question = call.prompt.prompt.question if call.prompt else None
        asks = question.asks if isinstance(question, ApprovalQuestion) else ()
        about = ", ".join(one_line(f"{each.surface} '{each.value[:80]}'") for each in asks[:3])
        where = "" if call.dialog_only else " Answer here or in `permission-system inbox`."
        self.request.reply(HookReply("ask", f"permission-system asks about {about or 'this call'}.{where}"))

    # The host's own prompt

    def _host_prompt(self) -> None:
        event = self.event
        with self.session.lock:
            approved = next((each for each in self.session.approved if _is_about(event, each)), None)
            dialogs = self._unclaimed_like(event)
            if dialog := next((each for each in dialogs if not each.dialog_only), None):
                dialog.claimed = True
            elif approved:
                self.session.approved.remove(approved)
        if dialog:
            self._wait_beside(dialog)
        elif approved:
            self.request.reply(HookReply(None if self.session.main.stopped else "allow"))
        elif event.tool_name:
            self._unasked_prompt(is_listed=bool(dialogs))
        else:  # the host does not say what it asks about
            self._leave_prompt()

    def _unasked_prompt(self, *, is_listed: bool) -> None:
        """The host asks by itself. The gate may not have seen the call, as when another hook changed its input."""
        event, session = self.event, self.session.agent_of(self.event).session
        verdict = session.check_call(event.tool_name, event.tool_input, cwd=self.request.cwd)
        if verdict.action == "deny":
            self._refuse_prompt()
        elif verdict.deferred and not is_listed and self.host.wants_a_person(event):
            self._take_over_prompt()
        else:
            self._leave_prompt()

    def _leave_prompt(self) -> None:
        self.session.note(self.event, blocked=not self.session.dialogs())
        self.request.reply(HookReply())

    def _refuse_prompt(self) -> None:
        event, session = self.event, self.session.agent_of(self.event).session
        unasked = CancelToken()
        unasked.cancel("The policy changed while the call was judged. Try it again.")
        decision = session.authorize(event.tool_name, event.tool_input, cwd=self.request.cwd, cancel=unasked)
        self.session.note(event, blocked=decision.allowed)
        self.request.reply(HookReply() if decision.allowed else _reply_to(decision))

    def _take_over_prompt(self) -> None:
        """The host wants approval for a call that the policy leaves to it. That becomes our ask."""
        event, host = self.event, self.host
        deferral = Deferral()
        with self.session.lock:
            alike = self.session.left.like(event.agent_id, event.tool_name, event.tool_input)
            if alike:
                self.session.left.end(alike[-1].id)
                event, deferral = replace(event, tool_use_id=alike[-1].id), alike[-1].deferral
        deferral.host_asks = True
        deferral.caution = host.caution(event)
        dialog = host.prompt_dialog(event, self.request.variables, self.request.host_argv)
        if dialog == "without_inbox" and self.session.main.session.system.ledger.backend.has_followers():
            dialog = None
        if dialog and not event.tool_use_id:  # what the person chooses there could not be followed
            self._leave_prompt()
            return
        call = HookCall(event)
        if dialog:
            # Of identical calls, the host does not say which one a dialog is for.
            is_ambiguous = len(alike) > 1 or any(_is_about(event, each.event) for each in self.session.dialogs())
            call = DialogCall(event, host, dialog_only=is_ambiguous or dialog != "beside_hook")
            call.claimed = True
        # Once a dialog is listed, it outlives this hook.
        self.request.connection.on_gone(lambda: None if dialog and call.prompt else call.abandon(HOOK_GONE))
        self._authorize(call, deferral)
        if not (isinstance(call, DialogCall) and call.prompt and not call.decision.done()):
            self._answer(_reply_to(self._decision(call)))
        elif call.dialog_only:
            self.request.reply(HookReply())
        else:
            self._wait_beside(call)

    def _wait_beside(self, dialog: DialogCall) -> None:
        """Hand the gate's decision to the host, unless the person at its dialog is faster."""
        if not self.request.wait_for(dialog.proposal, dialog.result, self.request.connection.ended):
            dialog.time_out()
            wait([dialog.proposal], _RECORDING_SECONDS)
        if dialog.proposal.done() and not (dialog.result.done() or self.request.connection.ended.done()):
            dialog.delivered = True  # before the host can act on it
            written = dialog.delivered = self._answer(_reply_to(dialog.proposal.result()))
            self.session.report()
        else:
            written = self.request.reply(HookReply())
        if not written:
            dialog.lose_hook()

    # After a call, and the end of a turn

    def _after_tool(self) -> None:
        event = self.event
        self._observe({event.tool_use_id: ObservedResult("ran")})
        with self.session.lock:
            self.session.approved = [each for each in self.session.approved if each.tool_use_id != event.tool_use_id]
            self.session.left.end(event.tool_use_id)
            if event.tool_name in self.host.hides_subagents_in and self.session.hidden_subagents:
                self.session.hidden_subagents -= 1
        self.session.note(self.event)
        self._answer(HookReply())

    def _after_batch(self) -> None:
        responses = [(each.get("tool_use_id", ""), each.get("tool_response")) for each in self.event.tool_calls]
        # Those that ran have been observed by now.
        self._observe({id: self.host.why_not_run(response) for id, response in responses})
        with self.session.lock:
            invitation = self.host.invite_retries(self.session.left, responses)
        self.session.note(self.event)
        self._answer(HookReply(context=invitation))

    def _finishing(self) -> None:
        if self.event.agent_id or not self._is_of_this_turn(self.event):
            self.request.reply(HookReply())
        elif not self._steer(HookReply()):
            self._broken_off()

    def _broken_off(self) -> None:
        if self.event.agent_id:
            self.session.end_subagent(self.event.agent_id)
        elif self.request.kind != "subagent_end" and self._is_of_this_turn(self.event):
            self.session.finish_turn(broken_off=self.request.kind == "broken_off")
        self.request.reply(HookReply())

    # Replying

    def _answer(self, reply: HookReply) -> bool:
        """Add the steering messages that wait, or a halt if the turn was stopped. True once the host has the reply."""
        if self._steer(reply):
            return self.request.connection.ended.result()
        halt = self.session.main.stopped and self.request.kind in self.host.halts_at
        may_run = reply.verdict == "allow" or (reply.verdict is None and self.request.kind == "before_tool")
        if self.session.main.stopped and may_run:
            reply = HookReply("deny", f"Permission denied (cancelled): {reasons.STOPPED}")
        written = self.request.reply(reply._replace(halt=reasons.STOPPED if halt else ""))
        if halt and written:
            if self.event.agent_id:
                self.session.end_subagent(self.event.agent_id)
            else:
                self.session.finish_turn()
        return written

    def _steer(self, reply: HookReply) -> bool:
        """If messages wait and this reply can carry them, send it. They are admitted only once the host has them."""
        agent = self.session.agent_of(self.event)
        is_for_subagent = self.session.hidden_subagents and self.request.kind == "after_tool"
        if is_for_subagent or self.request.kind not in self.host.carries_context or not (tickets := agent.lease()):
            return False
        context = "\n\n".join(filter(None, [reply.context, as_context(tickets)]))
        written = self.request.reply(reply._replace(context=context))
        (agent.advance if written else agent.give_back)(*tickets)
        return True

    def _observe(self, results: dict[str | None, ObservedResult]) -> None:
        seen = [each for each in self.session.dialogs() if each.event.tool_use_id in results]
        for dialog in seen:
            dialog.observe(results[dialog.event.tool_use_id])
        wait([dialog.decision for dialog in seen], _RECORDING_SECONDS)  # the next call must find any new grant

    def _is_of_this_turn(self, event: HookEvent) -> bool:
        return None in (event.turn_id, self.session.host_turn_id) or event.turn_id == self.session.host_turn_id

    def _unclaimed_like(self, event: HookEvent) -> list[DialogCall]:
        return [
            each
            for each in self.session.dialogs()
            if not each.claimed and _is_about(event, each.event) and each.event.tool_input == event.tool_input
        ]


def _reply_to(decision: Decision) -> HookReply:
    return HookReply("allow") if decision.allowed else HookReply("deny", decision.message)


def _is_about(prompt: HookEvent, call: HookEvent) -> bool:
    is_same_tool = (prompt.agent_id, prompt.tool_name) == (call.agent_id, call.tool_name)
    return is_same_tool and same_input(prompt.tool_input, call.tool_input)
