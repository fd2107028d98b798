"""The host is about to ask in its own dialog: the inbox lists that, and answers it where the host permits."""

from concurrent.futures import wait
from dataclasses import replace

from permission_system.concurrency import CancelToken
from permission_system.gate.deferral import Caution, Deferral
from permission_system.hook import calls
from permission_system.hook.agent_host import HookEvent, HookReply
from permission_system.hook.calls import HOOK_GONE, DialogCall, HookCall, is_about
from permission_system.hook.exchange import RECORDING_SECONDS, HookExchange, reply_to
from permission_system.hook.questions import QuestionHandler
from permission_system.hook.sessions import PassedCall
from permission_system.inbox.away import is_away
from permission_system.inbox.models import ApprovalQuestion
from permission_system.policy import Verdict
from permission_system.policy.grants import HOST_SANDBOX


class HostPromptHandler(HookExchange):
    """Answers a `host_prompt` event. Most hosts do not say which call it is for, only the tool and its input."""

    def run(self) -> None:
        with self.session.lock:
            dialogs = self.session.unclaimed_like(self.event)
            if dialog := next((each for each in dialogs if not each.dialog_only), None):
                dialog.claimed = True
            is_approved = not dialog and self._take_approval()
        if dialog:
            self._wait_beside(dialog)
        elif is_approved:
            self.request.reply(HookReply(None if self.session.main.stopped else "allow"))
        elif not self.event.tool_name:
            self._leave()
        elif self.host.asks_questions_at == "host_prompt" and (question := self.host.question_in(self.event)):
            event, _ = self._identified()
            timing = self.host.prompt_dialog(event, self.request.variables, self.request.host_argv)
            QuestionHandler(self.session, self.request).put(event, question, timing)
        else:
            self._unasked(is_listed=bool(dialogs))

    def _take_approval(self) -> bool:
        """Whether a person has just approved this call, and knew all that a Yes to the host consents to."""
        latest = next(reversed(self._passed()), None)
        if latest is None:
            return False
        if caution := self.host.caution(self.event):
            is_enough = caution.pattern == HOST_SANDBOX and latest.may_leave_sandbox
        else:
            is_enough = latest.approved and self.host.asks_again
        if is_enough:
            self.session.passed.remove(latest)
        return is_enough

    def _unasked(self, *, is_listed: bool) -> None:
        """The host asks by itself. The gate may not have seen the call, as when another hook changed its input."""
        event, session = self.event, self.session.agent_of(self.event).session
        verdict = session.check_call(event.tool_name, event.tool_input, cwd=self.request.cwd)
        if self.host.prompt_event is None:
            self._only_list(verdict, calls.NO_HOOK_ANSWERS)
        elif verdict.action == "deny":
            self._refuse()
        elif verdict.deciding.approvers > 1:  # they are asked before the host looks, and its dialog is no stand-in
            if any(each.approved for each in self._passed()):
                self._leave()
            else:
                self._refuse()
        elif not is_listed and self.host.wants_a_person(event):
            self._take_over(verdict)
        else:
            self._leave()

    def _passed(self) -> list[PassedCall]:
        return [each for each in self.session.passed if is_about(self.event, each.event)]

    def _leave(self) -> None:
        self.session.note(self.event, blocked=not self.session.dialogs())
        self.request.reply(HookReply())

    def _only_list(self, verdict: Verdict, why: str) -> None:
        question = ApprovalQuestion(
            tool=self.event.tool_name,
            input=self.event.tool_input,
            surface=verdict.tool,
            value=verdict.value,
            message=f"{self.host.title} asks about {verdict.tool}: {verdict.value}",
            cwd=self.request.cwd,
            effect=verdict.effect,
        )
        QuestionHandler(self.session, self.request).only_list(self.event, question, why)

    def _refuse(self) -> None:
        unasked = CancelToken()
        unasked.cancel("The policy changed while the call was judged. Try it again.")
        decision = self.gate_for(self._identified()[0], unasked)()
        self.session.note(self.event, blocked=decision.allowed)
        self.request.reply(HookReply() if decision.allowed else reply_to(decision))

    def _identified(self) -> tuple[HookEvent, bool]:
        """The event with the id of the latest call that it could be for, and whether another is just like that."""
        event = self.event
        with self.session.lock:
            alike = [each for each in self._passed() if event.tool_use_id in (None, each.event.tool_use_id)]
            if alike:
                self.session.passed.remove(alike[-1])
                event = replace(event, tool_use_id=alike[-1].event.tool_use_id)
        has_twin = len(alike) > 1 or any(is_about(event, each.event) for each in self.session.dialogs())
        return event, has_twin and not self.event.tool_use_id

    def _take_over(self, verdict: Verdict) -> None:
        """The host wants a person's approval. That becomes our ask, which no rule of ours answers."""
        host, spent = self.host, [grant for each in self._passed()[-1:] for grant in each.grants if grant.uses_left]
        event, has_twin = self._identified()
        with self.session.lock:
            left = self.session.left.end(event.tool_use_id)
        deferral = left.deferral if left else Deferral(spent=spent)
        deferral.host_asks = True
        own_reasons = Caution("<host-rule>", f"{host.title} asks about it for reasons of its own")
        deferral.caution = host.caution(event) or (None if verdict.deferred else own_reasons)
        timing = host.prompt_dialog(event, self.request.variables, self.request.host_argv)
        session = self.session.main.session
        if timing == "without_inbox" and (session.is_remote or session.system.ledger.backend.has_followers()):
            timing = None
        is_held = timing != "beside_hook" and is_away()
        if timing and not event.tool_use_id and not is_held:  # what the person chooses there could not be followed
            self._only_list(verdict, calls.UNKNOWN_CALL)
            return
        call = HookCall(event, host)
        if timing and event.tool_use_id:
            why = calls.AFTER_HOOK if timing != "beside_hook" else calls.TWINS if has_twin else None
            call = DialogCall(event, host, self.request.host_pid, only_there=why, held=is_held)
            call.claimed = True
        # Once a dialog is listed, it outlives this hook.
        self.request.connection.on_gone(lambda: None if call.shown.done() else call.abandon(HOOK_GONE))
        self.authorize(call, deferral)
        if not (isinstance(call, DialogCall) and self.goes_to_dialog(call)):
            self.deliver(event, self.decision(call))
        elif call.dialog_only:
            self.request.reply(HookReply())
        else:
            self._wait_beside(call)

    def _wait_beside(self, dialog: DialogCall) -> None:
        """Hand the gate's decision to the host, unless the person at its dialog is faster."""
        ended = self.request.connection.ended
        if not self.request.wait_for(dialog.proposal, dialog.result, ended):
            dialog.leave_to_dialog(calls.HOOK_ENDED)
            if dialog.prompt and dialog.prompt.future.done():  # an answer came at the last moment
                wait([dialog.proposal], RECORDING_SECONDS)
        dialog.look()
        if dialog.proposal.done() and not (dialog.result.done() or ended.done()):
            dialog.delivered = True  # before the host can act on it
            written = dialog.delivered = self.deliver(dialog.event, dialog.proposal.result())
            self.session.report()
        else:
            written = self.request.reply(HookReply())
        if not written:
            dialog.lose_hook()
