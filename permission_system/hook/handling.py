"""What each kind of event does to a host's session, and how it is answered."""

from concurrent.futures import wait

from permission_system.gate.deferral import Deferral
from permission_system.hook.agent_host import HookEvent, HookReply, ObservedResult
from permission_system.hook.calls import AFTER_HOOK, HOOK_GONE, TWINS, DialogCall, FollowedCall, HookCall
from permission_system.hook.exchange import RECORDING_SECONDS, HookExchange, as_run
from permission_system.hook.host_prompts import HostPromptHandler
from permission_system.hook.install import hears_prompts
from permission_system.hook.questions import QuestionHandler
from permission_system.inbox.away import is_away
from permission_system.inbox.models import ApprovalQuestion
from permission_system.text import one_line


class HookHandler(HookExchange):
    """Answers an event of any kind."""

    def run(self) -> None:
        handlers = {
            "start": self._start,
            "message": self._message,
            "before_tool": self._before_tool,
            "host_prompt": HostPromptHandler(self.session, self.request).run,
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
        with self.session.typist.interrupted_by(self.event):
            self.session.begin_turn(self.event, new=True)
        self.session.remember_task(self.event)
        self.session.note(self.event)
        can_tell = "message" in self.host.carries_context
        self.answer(HookReply(context=self.session.take_late_remarks(self.event.agent_id) if can_tell else ""))

    def _before_tool(self) -> None:
        event, host = self.event, self.host
        self.session.begin_turn(event, new=False)
        with self.session.lock:
            was_refused = self.session.left.take_refused(event.agent_id, event.tool_name, event.tool_input)
        deferral = None
        if hears_prompts(host, self.request.variables):
            deferral = Deferral(host_asks=was_refused, caution=host.leaves_sandbox(event))
        call = HookCall(event, host)
        if timing := host.ask_dialog(event, self.request.variables):
            why = None if timing == "beside_hook" else AFTER_HOOK
            call = DialogCall(event, host, self.request.host_pid, only_there=why, held=is_away())
        self.request.connection.on_gone(lambda: call.abandon(HOOK_GONE))
        self.authorize(call, deferral)
        if isinstance(call, DialogCall) and self.goes_to_dialog(call):
            self._ask_in_dialog(call)
            return
        decision = self.decision(call)
        is_left = decision.resolution == "left_to_host"
        if is_left or decision.allowed:
            if host.asks_questions_at == "before_tool" and (question := host.question_in(event)):
                QuestionHandler(self.session, self.request).put(event, question, "after_hook")
                return
            self.session.let_pass(as_run(event, decision), decision, deferral)
        if is_left:
            self.answer(HookReply())
        else:
            self.deliver(event, decision)
        if decision.allowed and event.tool_name in host.hides_subagents_in:
            with self.session.lock:
                self.session.hidden_subagents += 1

    def _ask_in_dialog(self, call: DialogCall) -> None:
        # The hook that runs beside a dialog is not told which call it is for, only the tool and its input.
        with self.session.lock:
            alike = self.session.unclaimed_like(call.event)
            for each in alike if len(alike) > 1 else ():
                each.leave_to_dialog(TWINS)
        question = call.prompt.prompt.question if call.prompt else None
        asks = question.asks if isinstance(question, ApprovalQuestion) else ()
        about = ", ".join(one_line(f"{each.surface} '{each.value[:80]}'") for each in asks[:3])
        where = "" if call.dialog_only else " Answer here or in `permission-system inbox`."
        self.request.reply(HookReply("ask", f"permission-system asks about {about or 'this call'}.{where}"))

    # After a call, and the end of a turn

    def _after_tool(self) -> None:
        event = self.event
        ended = (each for each in self.session.followed() if each.is_ended_by(event))
        self._observe([(each, ObservedResult("ran")) for each in ended], event)
        with self.session.lock:
            self.session.forget_passed([event.tool_use_id])
            self.session.left.end(event.tool_use_id)
            if event.tool_name in self.host.hides_subagents_in and self.session.hidden_subagents:
                self.session.hidden_subagents -= 1
        self.session.note(self.event)
        self.answer(HookReply(context=self.session.take_remark(event)))

    def _after_batch(self) -> None:
        responses = [(each.get("tool_use_id", ""), each.get("tool_response")) for each in self.event.tool_calls]
        # Those that ran have been observed by now.
        results = {id: self.host.why_not_run(response) for id, response in responses}
        seen = []
        for call in self.session.followed():
            if call.event.tool_use_id in results:
                seen.append((call, results[call.event.tool_use_id]))
            elif not call.event.tool_use_id and call.event.agent_id == self.event.agent_id:
                seen.append((call, ObservedResult("unknown")))
        self._observe(seen, self.event if self.event.tool_name else None)
        with self.session.lock:
            self.session.forget_passed(results)
            invitation = self.host.invite_retries(self.session.left, responses)
        self.session.note(self.event)
        self.answer(HookReply(context=invitation))

    def _finishing(self) -> None:
        if self.event.agent_id or not self._is_of_this_turn(self.event):
            self.request.reply(HookReply())
        elif not self.steer(HookReply()):
            self._broken_off()

    def _broken_off(self) -> None:
        if self.event.agent_id:
            self.session.end_subagent(self.event.agent_id)
        elif self.request.kind != "subagent_end" and self._is_of_this_turn(self.event):
            said = self.session.said_before(self.event) if self.request.kind == "finishing" else None
            self.session.finish_turn(said, broken_off=self.request.kind == "broken_off")
        self.request.reply(HookReply())

    def _observe(self, seen: list[tuple[FollowedCall, ObservedResult]], after: HookEvent | None = None) -> None:
        for call, result in seen:
            call.observe(result, after)
        wait([call.over for call, _ in seen], RECORDING_SECONDS)  # the next call must find any new grant

    def _is_of_this_turn(self, event: HookEvent) -> bool:
        return None in (event.turn_id, self.session.host_turn_id) or event.turn_id == self.session.host_turn_id
