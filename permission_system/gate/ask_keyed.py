"""A keyed call in the session that keeps its key: finding it again, parking it, and allowing it at most once.

The gate judges the call with no lock held. Each write here first checks that the entry is as it was read, and
otherwise has the gate judge again.
"""

import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from permission_forwarding.models import KeyedAsk, KeyedReply, new_request_id
from permission_hookspecs import channels
from permission_system.concurrency import Steps
from permission_system.errors import LedgerError, PermissionSystemError
from permission_system.events.masking import MaskedCall
from permission_system.events.records import payload_json
from permission_system.gate import reasons, records
from permission_system.gate.ask_person import DENIED_WITHOUT_REASON, Dialogs, decision_of, question_of
from permission_system.gate.call import Call, Decision
from permission_system.gate.context import Ask, GateSession, Wait
from permission_system.gate.session_grants import SessionGrants
from permission_system.gate.ui import NobodyThere
from permission_system.inbox.keyed import ParkedCall, PromptDraft, draft_prompt, reserve
from permission_system.inbox.models import Answer, Edit, Outcome, Prompt
from permission_system.inbox.prompt_watch import WatchedPrompt
from permission_system.inbox.task_context import TaskContext, branch_of
from permission_system.ledger import fence, journal, keyed_calls, sessions, upkeep
from permission_system.ledger.database import Ledger, Transaction
from permission_system.ledger.entries import Entry
from permission_system.ledger.keyed_calls import Denial
from permission_system.ledger.states import DURABLE, KEYED_CALL
from permission_system.policy.ruleset import PATH_SURFACES

_USED = "This call was allowed before, and a key is allowed only once. It may have run already; do not repeat it."
_CONFLICT = "This key belongs to a call with another tool, input or agent. Use a new key for a new call."
_ENDINGS = {
    "timed_out": reasons.TIMED_OUT,
    "stopped": reasons.STOPPED,
    "cancelled": "The request for approval was withdrawn.",
    None: DENIED_WITHOUT_REASON,
}
_WRITE_ATTEMPTS = 3
_DEFAULT_SECONDS = 7 * 24 * 3600


class KeyInLedger:
    """A `PresentedKey` that this session keeps."""

    def __init__(
        self,
        session: GateSession,
        wait: Wait,
        turn_id: str | None,
        grants: SessionGrants,
        dialogs: Dialogs | None,
        log: records.SessionLog,
        current_revision: Callable[[], str],
    ) -> None:
        """`turn_id` is the session's turn whose Stop withdraws the call. With no `dialogs`, nobody can be asked."""
        assert wait.call.keyed
        self._keyed = wait.call.keyed
        self._session = session
        self._ledger = session.system.ledger
        self._wait = wait
        self._turn_id = turn_id
        self._grants = grants
        self._dialogs = dialogs
        self._log = log
        self._current_revision = current_revision
        self._entry: Entry | None = None  # as it was last read or written
        self._is_recalled = False  # the gate was given the entry's denial
        self._attempt = fence.new_id()  # marks the entry that this presentation settles
        self._digest = _digest(wait.call, wait.call.input)
        self._fingerprint = _digest(wait.call, MaskedCall(wait.call.input).input)
        upkeep.sweep_now_and_then(self._ledger)

    def answer_for(self, call: Call) -> Decision | None:
        entry, self._is_recalled = self._read(), False
        if entry is None:
            return None
        if not self._is_same_call(entry):
            return call.unanswered("key_conflict", _CONFLICT)
        if entry.state == "used":
            return call.unanswered("already_used", _USED)
        self._is_recalled = entry.result is not None
        if entry.action:
            answer, parked = Answer.model_validate_json(entry.action), ParkedCall.of(entry)
            decision = decision_of(
                call, Outcome(state="answered", answer=answer, by=entry.by, approvers=parked.approvers)
            )
            if answer.input is not None:
                approvers = parked.approvers if self._current_revision() in parked.shown else ()
                return replace(decision, edited_under=parked.edited_under, approvers=approvers)
            if entry.state == "refused" or self._shown(call) <= parked.shown:
                return decision
        if entry.result:
            denial = Denial.model_validate_json(entry.result)
            return call.decide(denial.resolution, entry.by or "nobody", denial.reason or _ENDINGS[entry.why])
        return None

    def edit(self) -> Edit | None:
        entry = self._entry
        if not (entry and entry.state in ("waiting", "approved")):
            return None
        answer = Answer.model_validate_json(entry.action) if entry.action else None
        if answer and answer.input is not None:
            return Edit(input=answer.input, by=entry.by or "user", note=answer.note)
        return ParkedCall.of(entry).edit

    def ask(self, ask: Ask) -> Steps[Decision | None]:
        call, cancel = ask.call, ask.wait.cancel
        prompt = self._listed(call)
        if prompt is None and self._dialogs is None:
            return call.nobody_to_ask()
        if (prompt := prompt or self._park(ask)) is None:
            return None
        if not (self._keyed.wait and self._dialogs):
            return call.pending()

        def is_outdated(grants_changed: bool) -> bool:
            is_granted = grants_changed and ask.grants_count and self._grants.covering(call) is not None
            return is_granted or self._current_revision() != ask.revision

        with suppress(NobodyThere):
            watched = WatchedPrompt(self._ledger, prompt, is_outdated)
            yield from self._dialogs.attend(lambda _: watched, cancel, ask.wait.loop, check_edit=ask.check_edit)
            return None
        return call.pending()

    def conclude(self, decision: Decision) -> Steps[Decision | None]:
        yield from ()
        call, entry = self._wait.call, self._entry
        if decision.resolution == "policy_deny":  # which the gate gives without looking at the key
            kept = self.answer_for(call)
            decision, entry = decision if kept is None or kept.allowed else kept, self._entry
        if decision.resolution in reasons.UNDECIDED and not self._is_recalled:
            return self._undecided(decision)
        if decision.resolution in ("key_conflict", "already_used") or not (entry or decision.allowed):
            return decision
        decision = replace(decision, request_id=entry.name if entry else call.request_id)
        if entry and entry.closed:
            return replace(decision, is_news=False)
        if (settled := self._settle(decision)) is None:
            self._is_recalled = False
        return settled

    def _read(self) -> Entry | None:
        self._entry = keyed_calls.current(self._ledger, self._grants.key_space, self._keyed.key)
        return self._entry

    def _is_same_call(self, entry: Entry) -> bool:
        return ParkedCall.of(entry).digest == self._digest if entry.body else entry.fingerprint == self._fingerprint

    def _reread(self, transaction: Transaction) -> tuple[Entry | None, bool]:
        """The entry, and whether it is still as the gate saw it."""
        entry, seen = keyed_calls.get(transaction, self._grants.key_space, self._keyed.key), self._entry
        if entry is None or seen is None:
            return entry, entry is seen
        is_same = (entry.state, entry.note) == (seen.state, seen.note)
        return entry, is_same and not keyed_calls.is_due(entry, transaction.now)

    def _is_stopped(self, transaction: Transaction) -> bool:
        """A Stop is in the ledger before this process hears of it."""
        row = sessions.get(transaction, self._session.id) if self._turn_id else None
        if row and not row.closed and (row.turn_id, row.turn_state) == (self._turn_id, "stopping"):
            transaction.afterwards.append(lambda: self._wait.cancel.cancel(reasons.STOPPED))
            return True
        return False

    def _undecided(self, decision: Decision) -> Decision | None:
        """A wait that ends leaves the call as it is, unless a Stop ended it."""
        is_open = decision.resolution in ("pending", "cancelled") and (entry := self._entry or self._read())
        if not (is_open and entry and not entry.closed and self._is_same_call(entry)):
            return decision
        if decision.reason != reasons.STOPPED:
            return self._wait.call._replace(request_id=entry.name).pending()
        with self._ledger.write() as transaction:
            entry = self._entry = fence.reread(transaction, entry)
            keyed_calls.withdraw(transaction, entry, "stopped")
        if entry.state != "refused" or entry.why != "stopped":
            return decision
        decision = replace(decision, request_id=entry.name)
        settled = self._settle(decision)
        return replace(decision, is_news=False) if settled is None else settled

    def _listed(self, call: Call) -> Prompt | None:
        """The open prompt, if it shows all that the call asks. The call then belongs to the present turn."""
        entry = self._entry
        if not (entry and entry.state == "waiting" and self._shown(call) <= ParkedCall.of(entry).shown):
            return None
        if self._turn_id not in (None, entry.turn_id):
            with self._ledger.write() as transaction:
                stored, is_unchanged = self._reread(transaction)
                if not self._is_stopped(transaction) and stored and is_unchanged:
                    fence.move(transaction, stored, "waiting", turn_id=self._turn_id)
        prompt = self._session.system.inbox.get(entry.note or "")
        return prompt if prompt and not prompt.closed else None

    def _park(self, ask: Ask) -> Prompt | None:
        """List a prompt, in place of one that showed less. None if the entry has changed."""
        previous, now = self._entry, self._ledger.backend.now()
        # Not this attempt's own id, under which it is logged if it fails or another process uses the approval.
        call = ask.call._replace(request_id=previous.name if previous else new_request_id())
        entry = self._new_entry(call, "waiting", now)
        seconds = self._keyed.timeout() or _DEFAULT_SECONDS
        entry.expires = previous.expires if previous and previous.state == "waiting" else now + seconds
        undecided = call.unanswered("cancelled", reasons.SESSION_ENDED)
        entry.body = ParkedCall(
            digest=self._digest,
            shown=self._shown(call),
            edit=call.edit,
            generation=ParkedCall.of(previous).generation + 1 if previous else 1,
            grantee=self._grants.grantee(call),
            has_secret=self._digest != self._fingerprint or call.edit is not None,
            audit_entry=self._log.entry(call, undecided),
        ).model_dump_json()
        entry.summary = self._event(call, undecided)
        draft, asking = self._draft(ask._replace(call=call), entry, now), call.prompt_event()
        entry.note = draft.prompt.ref
        with self._ledger.write() as transaction:
            stored, is_unchanged = self._reread(transaction)
            if self._is_stopped(transaction) or not is_unchanged:
                return None
            if stored:
                fence.end(transaction, [keyed_calls.prompt_of(transaction, stored)], "superseded")
                transaction.erases_secret |= ParkedCall.of(stored).has_secret
                self._grants.take_over(ParkedCall.of(stored).grantee, transaction)
                changes = {name: getattr(entry, name) for name in ("note", "body", "expires", "turn_id")}
                fence.move(transaction, stored, "waiting", action=None, by=None, **changes)
            else:
                fence.issue(transaction, entry)
            draft.publish(transaction, asking)
        self._entry = entry
        bus = self._session.system.events
        bus.emit(channels.PROMPT_OPENED, draft.opened, self._session)
        bus.emit_and_wait(channels.UI_PROMPT, asking, self._session)
        return draft.prompt

    def _draft(self, ask: Ask, entry: Entry, now: float) -> PromptDraft:
        session, call = self._session, ask.call
        context = TaskContext(branch=None if call.forwarding else branch_of(session.project))
        about = {"agent": call.agent or session.agent, "cwd": session.cwd, "project": session.project}
        return draft_prompt(entry, question_of(ask), ask.revision, context, now, ask.approved_by, **about)

    def _settle(self, decision: Decision) -> Decision | None:
        """None if the entry has changed. A connection can drop after its commit, so this tries again to find out.

        An allow is logged before the commit, so that a log which cannot be written uses nothing up.
        """
        call, seen = self._wait.call, self._entry
        if seen:  # the call has waited since it was parked
            waited = max(self._ledger.backend.now() - seen.created, 0)
            call = self._wait.call = call._replace(started=min(call.started, time.monotonic() - waited))
        call = call._replace(request_id=decision.request_id)
        event = self._event(call, decision)
        unlogged = self._log.entry(call, decision) if decision.allowed else None
        if unlogged or (
            seen and seen.result and Denial.model_validate_json(seen.result).logged_in == self._log.file.place
        ):
            decision = replace(decision, audited_in=str(self._log.file.folder))
        for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
            unconfirmed: list[bool] = []
            try:
                # An approval that a power loss brought back could be used again.
                with self._ledger.write(durable=bool(seen and decision.allowed)) as transaction:
                    transaction.if_unconfirmed.append(partial(unconfirmed.append, True))
                    is_settled = self._write_settled(transaction, call, decision, event)
                    if is_settled and unlogged:
                        self._append_to_log(unlogged)
                        unlogged = None
                if not is_settled:
                    return None
                self._wait.is_published = True
                return decision
            except LedgerError:
                if not (unconfirmed and attempts_left):
                    raise
        return None

    def _append_to_log(self, entry: dict[str, Any]) -> None:
        try:
            self._log.file.append(entry)
        except OSError as error:  # which the transaction would take for the ledger's
            raise PermissionSystemError(f"{reasons.NOT_LOGGED}: {error}") from None

    def _write_settled(self, transaction: Transaction, call: Call, decision: Decision, event: str) -> bool:
        entry, is_unchanged = self._reread(transaction)
        if not is_unchanged:
            return bool(entry and entry.note == self._attempt)
        if decision.allowed and self._is_stopped(transaction):
            return False
        if not self._session.system.grants.spend(decision.grants, transaction):
            return False
        if entry is None:
            entry = self._new_entry(call, "used", transaction.now)
            entry.note, entry.by = self._attempt, decision.decided_by
            fence.issue(transaction, entry)
            journal.append(transaction, channels.DECISION, entry.session_id, event)
            return True
        prompt, changes = keyed_calls.prompt_of(transaction, entry), {"note": self._attempt}
        fence.end(transaction, [prompt], "superseded")
        if closed := prompt and fence.closing_event(prompt):
            transaction.in_order.append(
                partial(self._session.system.events.emit, closed.channel, closed, self._session)
            )
        if entry.state != "refused":
            journal.append(transaction, channels.DECISION, entry.session_id, event)
            denial = Denial(resolution=decision.resolution, reason=json.loads(event).get("reason"))
            entry.by, entry.result = decision.decided_by, None if decision.allowed else denial.model_dump_json()
        parked = ParkedCall.of(entry)
        self._grants.take_over(parked.grantee, transaction)
        if not parked.has_secret:
            entry.body = entry.action = None  # which spares the database a scrub
        fence.move(transaction, entry, "used" if decision.allowed else "denied", **changes)
        return True

    def _new_entry(self, call: Call, state: str, now: float) -> Entry:
        space, key = self._grants.key_space, self._keyed.key
        metadata = records.shown_metadata(call.metadata, self._wait.masked())
        labels = {"callId": records.shown_call_id(call), "metadata": metadata}
        identity = payload_json({"sessionId": space, "key": key, "requestId": call.request_id, **labels}).decode()
        id = keyed_calls.call_id_of(space, key)
        entry = Entry(id, KEYED_CALL.name, call.request_id, DURABLE, space, DURABLE, state, identity, now)
        return replace(entry, turn_id=self._turn_id, fingerprint=self._fingerprint)

    def _shown(self, call: Call) -> frozenset[str]:
        """Several people must all have approved under the policy that is now in force."""
        return _shown(call) | {self._current_revision()} if call.approvers > 1 else _shown(call)

    def _event(self, call: Call, decision: Decision) -> str:
        return payload_json(records.event_fields(call, self._wait.masked(), decision)).decode()


def act_on_key(ledger: Ledger, session_id: str, keyed: KeyedAsk) -> KeyedReply:
    """Any action but `authorize`."""
    entry, reserved = keyed_calls.current(ledger, session_id, keyed.key), False
    if entry is None:
        return KeyedReply()
    before = entry.state
    if keyed.action != "look":
        with ledger.write(durable=keyed.action != "reserve") as transaction:
            entry = fence.reread(transaction, entry)
            before = entry.state
            if keyed.action == "reserve":
                reserved = reserve(transaction, entry, keyed.timeout() or 0)
            else:
                keyed_calls.withdraw(transaction, entry, "stopped" if keyed.action == "stop" else "cancelled")
    return KeyedReply.model_validate({"state": before, "request_id": entry.name, "reserved": reserved})


def _digest(call: Call, input: Any) -> str:
    """What makes it the same call on any machine."""
    return hashlib.sha256(json.dumps([call.tool, call.agent, input], sort_keys=True).encode()).hexdigest()[:32]


def _shown(call: Call) -> frozenset[str]:
    """What a person is asked to approve. Where a rule's file lies is no part of that, but where a command runs is."""
    return frozenset(
        fence.digest(
            *(ask.surface, ask.value, ask.line, ask.pattern, ask.effect, str(ask.always)),
            call.cwd if ask.surface == "bash" or ask.surface in PATH_SURFACES else None,
        )
        for ask in call.asks
    )
