"""The keys of a session's calls. The session that asks a person keeps them in the ledger; subagents send theirs up.

`ask_keyed` has the ledger's side, and is imported only for a call that has a key.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from permission_forwarding.models import KeyedAsk, KeyedReply
from permission_system.concurrency import Steps, finish, in_background
from permission_system.errors import Refusal
from permission_system.gate import edits, reasons
from permission_system.gate.ask_parent import AskParent, Sender
from permission_system.gate.ask_person import Dialogs
from permission_system.gate.call import Call, Decision, PolicyChain
from permission_system.gate.context import STOPPED, Ask, GateSession, PresentedKey, Wait
from permission_system.gate.records import SessionLog
from permission_system.gate.session_grants import SessionGrants
from permission_system.ledger.models import MAX_NAME

if TYPE_CHECKING:
    from permission_system.ledger.remote_owners import JoinedSession

LONGEST_SECONDS = 366 * 24 * 3600

_EDIT_ASKS = "As edited, it needs another approval, and its key is used up. Make the edited call under a new key."


def checked_key(key: str) -> str:
    if not (isinstance(key, str) and 0 < len(key) <= MAX_NAME and key.isprintable()):
        raise ValueError(f"A key must be a string of 1 to {MAX_NAME} printable characters")
    return key


def checked_ms(seconds: float | None, name: str) -> float | None:
    is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if not (seconds is None or (is_number and 0 < seconds <= LONGEST_SECONDS)):
        raise ValueError(f"{name} must be a number of seconds, above 0 and at most a year")
    return seconds and seconds * 1000


def with_key(call: Call, key: str | None, wait: bool, timeout: float | None, *, has_dialog: bool = False) -> Call:
    """The call with the options that its caller gave. Raises ValueError for a mistake."""
    if key is None:
        raise ValueError("wait=False and timeout need a key, by which the call is found again")
    if has_dialog or call.deferral:
        raise ValueError("A call with an observer or a deferral ends with its host's dialog, so it can have no key")
    keyed = KeyedAsk(key=checked_key(key), wait=bool(wait), timeout_ms=checked_ms(timeout, "timeout"))
    return call._replace(keyed=keyed) if call.refusal in (None, STOPPED) else call  # else it is denied at once


class SessionKeys:
    """One session's way to its keys."""

    def __init__(
        self,
        session: GateSession,
        grants: SessionGrants,
        dialogs: Dialogs | None,
        parent: AskParent | None,
        policies: PolicyChain,
        log: SessionLog,
        joined: "JoinedSession | None",
    ) -> None:
        self._session = session
        self._log = log
        self._joined = joined
        self._grants = grants
        self._dialogs = dialogs
        self._parent = parent
        self._policies = policies
        # The turn of each key presented in a running turn. The ledger knows only the turns of the session that keeps
        # the keys, so on any other's Stop they are withdrawn from here.
        self._in_turn: dict[str, str] = {}

    def present(self, wait: Wait, current_revision: Callable[[], str], *, stoppable: bool) -> PresentedKey:
        """`stoppable` says that a Stop of this session's turn is meant for the call."""
        call, turn = wait.call, self._session.current_turn
        assert call.keyed
        if call.turn_id and stoppable and (turn or self._session.parent):
            self._in_turn[call.keyed.key] = call.turn_id
        if self._parent:
            return _KeyWithParent(self, self._parent, wait, call.keyed, self._policies)
        from permission_system.gate.ask_keyed import KeyInLedger

        turn_id = turn.id if turn and (stoppable or call.turn_id == turn.id) else None
        if self._joined and call.turn_id == self._joined.turn_id:
            turn_id = call.turn_id
        return KeyInLedger(self._session, wait, turn_id, self._grants, self._dialogs, self._log, current_revision)

    def about(self, keyed: KeyedAsk) -> Steps[KeyedReply]:
        """Look a key up, reserve it or withdraw it. The reply says how it stood before."""
        session = self._session
        if self._parent:
            return (yield from self._parent.about_key(Sender(session.id, session.agent, None), keyed))
        from permission_system.gate.ask_keyed import act_on_key

        return act_on_key(session.system.ledger, self._grants.key_space, keyed)

    def stop(self) -> None:
        keys, self._in_turn = list(self._in_turn), {}
        if keys:
            in_background(self._withdraw_stopped, keys)

    def end_turn(self, turn_id: str) -> None:
        for key, its_turn in self._in_turn.copy().items():
            if its_turn == turn_id:
                self._in_turn.pop(key, None)

    def _withdraw_stopped(self, keys: list[str]) -> None:
        for key in keys:
            with suppress(Refusal):
                finish(self.about(KeyedAsk(key=key, action="stop")))


class _KeyWithParent:
    """A `PresentedKey` of a subagent. What its own rules settle is sent up too, to be recorded."""

    def __init__(
        self, keys: SessionKeys, parent: AskParent, wait: Wait, keyed: KeyedAsk, policies: PolicyChain
    ) -> None:
        self._keys = keys
        self._parent = parent
        self._wait = wait
        self._keyed = keyed
        self._policies = policies
        self._reply: Decision | None = None

    def answer_for(self, call: Call) -> Decision | None:
        return None

    def edit(self) -> None:
        return None

    def ask(self, ask: Ask) -> Steps[Decision | None]:
        if ask.call.edit:
            return ask.call.decide("policy_deny", "policy", _EDIT_ASKS)
        self._reply = yield from self._parent.ask(ask)
        return self._reply

    def conclude(self, decision: Decision) -> Steps[Decision | None]:
        reply, call = self._reply, self._wait.call
        if reply is None and decision.resolution not in reasons.UNDECIDED:
            settled = {"settled": decision.resolution, "settled_by": decision.decided_by, "reason": decision.reason}
            ruled = call._replace(keyed=self._keyed.model_copy(update=settled))
            reply = yield from self._parent.ask(Ask(ruled, self._wait, "", self._policies.settings()))
            if reply.edit and reply.allowed:  # it was kept from before this agent's rules allowed the call
                call = self._wait.call = self._policies.judge(edits.edited(call, reply.edit, self._policies))
                if not (call.can_edit and call.by_policy()):
                    return replace(call.decide("policy_deny", "policy", _EDIT_ASKS), request_id=reply.request_id)
            if reply.resolution == "cancelled":
                return (yield from self._cancelled(reply)) if decision.allowed else decision
            return decision if not decision.allowed and reply.resolution in reasons.UNDECIDED else reply
        if decision.resolution != "cancelled" or (reply is decision and decision.request_id != call.request_id):
            return decision if reply is None else replace(decision, request_id=reply.request_id)
        if reply and decision.reason != reasons.STOPPED:
            if reply.edit:  # this agent's rules may not have seen it
                return decision
            return reply  # the approval is used up, so the end of the wait must not lose it
        return (yield from self._cancelled(decision))

    def _cancelled(self, decision: Decision) -> Steps[Decision]:
        """The wait ended before the parent said what became of the call."""
        is_stopped = decision.reason == reasons.STOPPED
        with suppress(Refusal):
            kept = yield from self._keys.about(KeyedAsk(key=self._keyed.key, action="stop" if is_stopped else "look"))
            if kept.request_id and kept.state in ("waiting", "approved") and not is_stopped:
                return self._wait.call._replace(request_id=kept.request_id).pending()
        return decision
