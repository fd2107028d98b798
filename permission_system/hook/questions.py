"""What a host asks that is no matter for the policy: questions, plans, and prompts that no hook can answer."""

from concurrent.futures import Future
from typing import TYPE_CHECKING

from permission_system.concurrency import set_result_once
from permission_system.errors import Refusal
from permission_system.gate import reasons
from permission_system.gate.ask_person import timeout_of
from permission_system.hook import calls
from permission_system.hook.agent_host import AgentHost, DialogTime, HookEvent, HookReply, ObservedResult, as_text
from permission_system.hook.calls import HOOK_GONE, FollowedCall
from permission_system.hook.exchange import RECORDING_SECONDS, HookExchange
from permission_system.inbox.away import is_away
from permission_system.inbox.models import Answer, AnyAnswer, AskAnswer, AskQuestion, Outcome, PlanAnswer, Question

if TYPE_CHECKING:
    from permission_system.inbox.prompts import PendingPrompt

_PLAN_DROPPED = "The user dropped the plan. Do not carry it out."


class HostQuestion(FollowedCall):
    """A prompt that passes no gate. It ends as the host is seen to end it, whatever the inbox answered."""

    def __init__(self, event: HookEvent, host: AgentHost, host_pid: int, question: Question) -> None:
        super().__init__(event, host, host_pid)
        self.question = question
        self.person_is_back: Future[None] = Future()

    def look(self) -> None:
        if self.shown.done():
            super().look()
        elif not is_away():
            set_result_once(self.person_is_back, None)

    def observe(self, result: ObservedResult, after: HookEvent | None = None) -> None:
        if result.fate == "ran" and self.question.kind == "ask" and after is None:
            return  # the answers come with the event after the call
        if not (set_result_once(self.result, result) and self.prompt):
            return
        seen = self._answer_seen(result, after)
        given = self.prompt.future.result() if self.delivered and self.prompt.future.done() else None
        if given and given.answer and self._was_followed(given.answer, result, seen):
            self.prompt.settle(given.answer, by=given.by or "user")
        elif seen:
            self.prompt.settle(seen, by=self.dialog_name)
        else:
            self.prompt.cancel()

    def _answer_seen(self, result: ObservedResult, after: HookEvent | None) -> AnyAnswer | None:
        match self.question.kind, result.fate:
            case "ask", "ran" if after:
                return self._host.answer_in(after) or AskAnswer(answers={})
            case "plan", "ran":
                return PlanAnswer(action="start_execution")
            case "plan", "declined" if result.feedback:
                return PlanAnswer(action="revise_plan", feedback=result.feedback)
            case "plan", "declined":
                return PlanAnswer(action="exit_plan")
            case "approval", "ran" | "declined":
                return Answer.allow() if result.fate == "ran" else Answer.deny()
        return None

    def _was_followed(self, given: AnyAnswer, result: ObservedResult, seen: AnyAnswer | None) -> bool:
        if given.rejects or result.fate != "ran" or seen is None:
            return given.rejects and result.fate != "ran"
        return self._host.answered_input(self.event, given) == self._host.answered_input(self.event, seen)


class QuestionHandler(HookExchange):
    """Lists one such prompt, and replies to the hook that told of it."""

    def put(self, event: HookEvent, question: Question, timing: DialogTime | None) -> None:
        """`timing` says when the host's dialog for it opens, if there is one."""
        if not (asked := self._follow(event, question)):
            return
        is_held = timing is None or (timing != "beside_hook" and is_away())
        if is_held and self._ask_in_inbox(asked, until_back=timing is not None):
            return
        why = calls.AFTER_HOOK if timing != "beside_hook" else None if event.tool_use_id else calls.UNKNOWN_CALL
        if not self._open(asked, has_dialog=True, why=why):
            return
        if why:
            self.answer(HookReply())
        else:
            self._wait_beside(asked)

    def only_list(self, event: HookEvent, question: Question, why: str) -> None:
        for earlier in self.session.followed():
            if earlier.event.tool_use_id is None and earlier.event.agent_id == event.agent_id:
                earlier.abandon(reasons.TURN_ENDED)  # an agent shows one dialog at a time
        if (asked := self._follow(event, question)) and self._open(asked, has_dialog=True, why=why):
            self.request.reply(HookReply())

    def _follow(self, event: HookEvent, question: Question) -> HostQuestion | None:
        if not self.session.main.session.has_ui:  # its asks go to a parent or a server, which sees no dialog here
            self._leave()
            return None
        asked = HostQuestion(event, self.host, self.request.host_pid, question)
        self.session.add(asked, self.request.cwd)
        asked.result.add_done_callback(lambda _: self.session.remove(asked))
        return asked

    def _leave(self) -> None:
        self.session.note(self.event, blocked=True)
        self.answer(HookReply())

    def _open(self, asked: HostQuestion, *, has_dialog: bool, why: str | None = None) -> "PendingPrompt | None":
        """If it cannot be listed, it is left to the host."""
        from permission_system.inbox.prompts import open_prompt

        session = self.session.main.session
        try:
            pending = open_prompt(
                session.owned(),
                asked.question,
                timeout=timeout_of(session.system.policy.settings(session.project), has_dialog=has_dialog),
                waits_while_away=True,
                agent=self.session.agent_of(asked.event).session.agent,
                in_turn=not (asked.event.agent_id and self.host.subagents_have_turns),
                needs_confirmation=has_dialog,
                dialog_only=why is not None,
                hint=why and calls.hint_for(self.host.title, why),
                context=asked.context(),
            )
        except Refusal:
            asked.abandon(HOOK_GONE)
            self._leave()
            return None
        asked.opened(pending)
        if asked.result.done():  # its turn ended meanwhile
            pending.cancel()
        self.session.note(asked.event)
        return pending

    def _ask_in_inbox(self, asked: HostQuestion, *, until_back: bool) -> bool:
        """False if the person has come back to the desk, where the host's dialog is to take over."""
        if not (pending := self._open(asked, has_dialog=False)):
            return True
        back = asked.person_is_back if until_back else Future()
        self.request.wait_for(pending.future, self.request.connection.ended, back)
        is_gone = self.request.connection.ended.done()
        pending.cancel("cancelled" if is_gone else "superseded" if back.done() else "timed_out")
        outcome = pending.future.result(RECORDING_SECONDS)
        if outcome.why == "superseded":
            return False
        asked.abandon(HOOK_GONE)
        self.answer(self._reply(asked, outcome))
        return True

    def _wait_beside(self, asked: HostQuestion) -> None:
        assert asked.prompt
        ended = self.request.connection.ended
        self.request.wait_for(asked.prompt.future, asked.result, ended)
        asked.look()
        if asked.prompt.future.done() and not (asked.result.done() or ended.done()):
            asked.delivered = True  # before the host can act on it
            asked.delivered = self.answer(self._reply(asked, asked.prompt.future.result()))
            self.session.report()
        else:
            self.request.reply(HookReply())
        if not asked.delivered:
            asked.lose_hook()

    def _reply(self, asked: HostQuestion, outcome: Outcome) -> HookReply:
        """Where the host takes no answer from a hook, the call is refused, and the reason holds the answer."""
        match asked.question, outcome.answer:
            case _, PlanAnswer(action="exit_plan", feedback=feedback):
                return HookReply("deny", f"{_PLAN_DROPPED} {feedback or ''}".strip(), halt=_PLAN_DROPPED)
            case _, PlanAnswer(action="revise_plan", feedback=feedback):
                return HookReply("deny", f"The user wants the plan revised. {feedback or ''}".strip())
            case _, answer if answer and (input := self.host.answered_input(asked.event, answer)) is not None:
                if isinstance(answer, PlanAnswer) and answer.feedback:  # an allow carries no words
                    self.session.agent_of(asked.event).session.steer(answer.feedback, by=outcome.by)
                return HookReply("allow", input=input)
            case AskQuestion(questions=items), AskAnswer(answers=answers):
                lines = (f"{item.text} Answer: {as_text(answers[item.id])}" for item in items)
                return HookReply("deny", "\n".join(["The user answered from elsewhere, so do not ask again:", *lines]))
        return HookReply("deny", reasons.STOPPED if outcome.why == "stopped" else "The user did not answer.")
