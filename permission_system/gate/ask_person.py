"""The route to a person: a prompt in the ledger, which the session's own UI and every inbox can answer."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from permission_hookspecs import Resolution, UiPromptEvent
from permission_system.concurrency.steps import Steps
from permission_system.events import ui_prompt
from permission_system.gate import reasons
from permission_system.gate.call import Outcome, unanswered
from permission_system.gate.dialogs import Dialogs
from permission_system.gate.granted import Granted
from permission_system.gate.hosted import HostedCall
from permission_system.gate.route import Ask
from permission_system.gate.ui import NobodyThere
from permission_system.inbox import models
from permission_system.policy.offers import in_one_prompt

if TYPE_CHECKING:
    from permission_system.inbox.pending_prompts import PendingPrompt
    from permission_system.ledger.database import Transaction
    from permission_system.ledger.owner import OwnedSession

DENIED_WITHOUT_REASON = "The user denied this call. Do not try it again."

_APPROVALS: dict[str, Resolution] = {
    "once": "user_approved",
    "session": "user_approved_for_session",
    "project": "user_approved_for_project",
}
_ENDINGS = {
    "timed_out": unanswered("timed_out", reasons.TIMED_OUT),
    "turn_ended": unanswered("cancelled", reasons.TURN_ENDED),
    "stopped": unanswered("cancelled", reasons.STOPPED),
    "owner_gone": unanswered("confirmation_unavailable", "The session lost its connection to the inbox."),
}


class AskPerson:
    def __init__(
        self,
        dialogs: Dialogs,
        binding: Callable[[], "OwnedSession"],
        granted: Granted,
        revision: Callable[[], str],
        announce: Callable[[UiPromptEvent], None],
    ) -> None:
        self._dialogs = dialogs
        self._binding = binding
        self._granted = granted
        self._revision = revision
        self._announce = announce

    def ask(self, ask: Ask) -> Steps[Outcome | None]:
        waiter = ask.call.waiter = self._open(ask)
        if isinstance(ask.withdrawn, HostedCall):
            ask.withdrawn.opened(waiter)

        def before_showing(queued: bool) -> None:
            if queued and self._is_granted(ask):
                waiter.cancel("superseded")
            else:
                self._announce(_event(ask))

        try:
            settled = yield from self._dialogs.attend(waiter, ask.withdrawn, ask.call.loop, before_showing)
            return self._outcome(ask, settled)
        except NobodyThere as error:
            return unanswered("confirmation_unavailable", f"This call needs approval, but: {error}")

    def _open(self, ask: Ask) -> "PendingPrompt":
        from permission_system.inbox.pending_prompts import open_prompt

        call = ask.call
        question = models.ApprovalQuestion(
            tool=call.tool,
            input=call.input,
            preview=call.preview,
            cwd=None if call.description_only else call.cwd,
            asks=in_one_prompt(ask.asks),
            forwarding=call.forwarding,
            effect=call.effect,
            **ask.display._asdict(),
        )

        def grant(transaction: "Transaction", answer: models.AnyAnswer, by: str | None) -> None:
            if isinstance(answer, models.Answer):
                self._granted.give(call, ask.asks, answer, by or "user", transaction)

        is_granted = partial(self._is_granted, ask)
        if call.waiter:
            return call.waiter.supersede(question, ask.revision, grant, is_granted)
        binding = self._binding()
        hosted = ask.withdrawn if isinstance(ask.withdrawn, HostedCall) else None
        return open_prompt(
            binding,
            question,
            timeout=None if self._dialogs.wait_without_limit else ask.settings.prompt_timeout_ms / 1000,
            request_id=call.request_id,
            agent=call.agent,
            # A subagent with turns of its own may outlive its parent's.
            in_turn=call.turn_id is not None and call.turn_id == binding.turn_id,
            permission_revision=ask.revision,
            current_revision=self._revision,
            needs_confirmation=bool(hosted and hosted.has_dialog),
            dialog_only=bool(hosted and hosted.dialog_only),
            on_answer=grant,
            is_granted=is_granted,
        )

    def _is_granted(self, ask: Ask) -> bool:
        return ask.grants_count and self._granted.covering(ask.call, ask.asks) is not None

    def _outcome(self, ask: Ask, settled: models.Outcome) -> Outcome | None:
        answer, by = settled.answer, settled.by or "user"
        if ask.withdrawn.done():
            return unanswered("cancelled", ask.withdrawn.result())
        if settled.why == "superseded":
            return None
        if not isinstance(answer, models.Answer):
            return _ENDINGS.get(settled.why or "", unanswered("cancelled", reasons.SESSION_ENDED))
        if not answer.allowed:
            return Outcome("user_denied", by, answer.reason or DENIED_WITHOUT_REASON)
        offered = tuple(each.grant_pattern for each in ask.asks if each.grant_pattern is not None)
        as_offered = answer.scope != "once" and answer.patterns in (None, offered) and not answer.expires_in
        return Outcome(_APPROVALS[answer.scope], by, grant_as_offered=as_offered)


def _event(ask: Ask) -> UiPromptEvent:
    call = ask.call
    if call.forwarding:
        return ui_prompt.forwarded_prompt(call.request_id, ask.display, call.forwarding)
    build = ui_prompt.rpc_prompt if call.source == "rpc_prompt" else ui_prompt.direct_prompt
    return build(call.request_id, ask.display, call.agent)
