"""The path of every call: rules, authorizers, the host, grants, then whoever can be asked. Any failure denies.

The decision is then written to the audit log and put on the bus. A denial is false, so compare decisions with None.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from permission_forwarding.requester import ParentGone
from permission_hookspecs import ALLOWING, channels
from permission_hookspecs.tenants import tenant_of
from permission_system.concurrency import INTERRUPTED, CancelToken, Steps, running_loop, timeouts
from permission_system.concurrency.forks import after_fork
from permission_system.errors import PermissionSystemError
from permission_system.events import audit
from permission_system.events.masking import MaskedCall, mask
from permission_system.events.spool import Spool
from permission_system.gate import authorizers, edits, reasons, records
from permission_system.gate.ask_parent import AskParent, Link
from permission_system.gate.ask_person import AskPerson, Dialogs
from permission_system.gate.ask_server import ServerAddress
from permission_system.gate.call import BoundPolicy, Call, Decision, PolicyChain
from permission_system.gate.context import STOPPED, Ask, GateSession, PresentedKey, TurnChain, Wait
from permission_system.gate.deferral import Deferral
from permission_system.gate.keys import SessionKeys
from permission_system.gate.publisher import Publisher
from permission_system.gate.session_grants import GrantKeys, SessionGrants
from permission_system.gate.ui import Ui
from permission_system.policy import Policy, PolicyError
from permission_system.policy.arguments import as_json
from permission_system.policy.grants import Asked
from permission_system.policy.verdict import SELF_PROTECTION

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from permission_system.ledger.remote_owners import JoinedSession

MOST_WAITING = 10_000

log = logging.getLogger("permission_system.gate")


class Setup(NamedTuple):
    """What a session was opened with."""

    id: str
    cwd: str
    project: str
    agent: str | None
    policy: Policy
    ui: Ui | Literal["inbox"] | None
    parent: Link | None
    skills: Mapping[str, str | os.PathLike[str]]
    starts_turns: bool
    grant_keys: GrantKeys | None
    named: bool  # the caller chose the id, so an earlier session may have kept grants under it
    parallel: bool = False  # it is its parent's own agent, in a second run beside the first
    metadata: Mapping[str, Any] | None = None  # for the conditions of rules, and the event of each decision
    traceparent: str | None = None  # of calls that are made under no span
    server: ServerAddress | None = None  # lists the session, in place of a ledger
    joined: "JoinedSession | None" = None  # on a server: the remote session whose asks this one settles


class Gate:
    """Decides the calls of one session, and those that its subagents forward to it."""

    def __init__(
        self,
        session: GateSession,
        setup: Setup,
        audit: audit.AuditLog,
        spool: Spool,
        forwarded: dict[str, Wait],
        above: "Gate | None",
    ) -> None:
        """`above` belongs to a parent in this process. `forwarded` has the system's calls that wait for a parent."""
        system, link, has_ui = session.system, setup.parent, setup.ui is not None
        self.session = session
        self.metadata = dict(setup.metadata or {})
        self._audit = audit
        self._audit_folder = str(audit.folder)
        self._forwarded = forwarded
        self.publisher = Publisher(session, spool, self._is_audited)
        own_policy = BoundPolicy(setup.policy, setup.project, metadata=self.metadata, tenant=tenant_of(setup.id))
        self.policies = PolicyChain(own_policy, link.inherit if link else list, setup.skills, system.plugins)
        self.grants = SessionGrants(session, setup.grant_keys, top_level=link is None, asks_here=has_ui)
        turns_above = above.turns if above else None
        self.turns: TurnChain = TurnChain(session, turns_above, link.folder if link else None, parallel=setup.parallel)
        self.dialogs = Dialogs(setup.ui if callable(setup.ui) else None, system) if has_ui or link else None
        self._route: AskPerson | AskParent | None = None
        if has_ui and self.dialogs:
            self._route = AskPerson(session, self.dialogs, self.grants, self._revision_shown)
        elif link:
            self._route = AskParent(link, self.grants, forwarded, system.plugins)
        parent = self._route if isinstance(self._route, AskParent) else None
        own_log = records.SessionLog(audit, setup.project, self._is_audited)
        self.keys = SessionKeys(
            session, self.grants, self.dialogs if has_ui else None, parent, self.policies, own_log, setup.joined
        )
        self.was_replaced = False  # by a session with the same id. Its keyed calls go on, but no longer wait
        self._closed = False
        self._forget_waiting()
        self._loop = running_loop()
        after_fork(self._forget_waiting)

    # Deciding

    def by_rule(self, call: Call) -> Decision | Call:
        """The decision, if that needs nobody else. Otherwise the call with its verdict, for `settle`.

        It waits for nothing but plugins that describe tools.
        """
        try:
            # Even if it is refused, the log says what the call was.
            call = call if call.verdict else self.policies.judge(call)
            decision = call.by_policy()
            if self._needs_authorizers(decision):
                decision = None
            elif _is_for_host(call) and not self._has_authorizers():
                decision = call.decide("left_to_host", "host")
        except Exception as error:
            decision = _failure(call, error)
        if self._closed:
            decision = call.unanswered("cancelled", reasons.SESSION_CLOSED)
        elif call.refusal:
            decision = call.unanswered(*call.refusal)
        return call if decision is None else self._record(call, decision)

    def settle(self, wait: Wait) -> Steps[Decision]:
        """Do whatever it takes to decide a call, until the wait is cancelled."""
        call, process = wait.call, os.getpid()
        decision = call.unanswered("cancelled", INTERRUPTED)
        # A subagent in this system records its own call, and a bus has one decision for each request.
        original = self._forwarded.get(call.request_id) if call.forwarding else None
        if call.forwarding:
            wait.loop = original.loop if original else self.running_loop()
        wait.policies = None if call.forwarding else self.policies
        stoppable = bool(call.forwarding or call.turn_id or self.turns.has_parent)
        if original and original.cancel is wait.cancel:
            # It comes from a child session, whose gate cancels it, and knows whether a Stop is meant for it.
            wait.observer, wait.policies, stoppable = original.observer, original.policies, False
            if deferral := original.call.deferral:
                wait.call = call._replace(deferral=Deferral(host_asks=True, spent=deferral.spent))
        is_exempt = call.keyed is not None and self.was_replaced
        if is_exempt and call.keyed:
            wait.call = call._replace(keyed=call.keyed.model_copy(update={"wait": False}))
        with nullcontext() if is_exempt else self.waiting(wait.cancel, call.turn_id, stoppable=stoppable):
            try:
                with timeouts.within(None if call.keyed else self.policies.settings().prompt_timeout_ms / 1000):
                    decision = yield from (self._decide_keyed if call.keyed else self._decide)(wait, stoppable)
            except Exception as error:
                decision = _failure(wait.call, error)
            finally:
                if os.getpid() == process:  # a forked process unwinds its copy of this call as it exits
                    decision = self._confirmed(wait, call, decision)
                    if decision.is_news:
                        named = wait.call._replace(request_id=decision.request_id)
                        decision = self._record(named, decision, wait, stream_only=original is not None)
                    if original:
                        original.grants = decision.grants
        return edits.for_caller(decision, call.input)

    def _confirmed(self, wait: Wait, as_made: Call, decision: Decision) -> Decision:
        """A host's own dialog may have been faster than an edit. Then it is the original that is recorded."""
        if wait.observer:
            decision = wait.observer.confirm(decision)
            if wait.call.edit and decision.edit is None:
                wait.call = as_made
                with suppress(Exception):
                    wait.call = self.policies.judge(as_made)
        return decision

    def _decide_keyed(self, wait: Wait, stoppable: bool) -> Steps[Decision]:
        """A decision stands once it is recorded under the key. If another process came first, decide again."""
        as_made = wait.call._replace(asks=())
        given, wait.call = wait.call, as_made._replace(input=as_json(as_made.input))
        key = wait.key = self.keys.present(wait, self._revision_shown, stoppable=stoppable)
        wait.call = given
        while (decision := (yield from key.conclude((yield from self._decide(wait, stoppable))))) is None:
            wait.call = as_made
        return decision

    def _decide(self, wait: Wait, stoppable: bool) -> Steps[Decision]:
        """Judge and ask in turn, until an answer stands under the rules as they are then."""
        # What is shown is a copy, so that the caller cannot change it under the person's eyes.
        callers_input = wait.call.input
        call = wait.call = wait.call._replace(input=as_json(callers_input))
        is_judged = bool(call.asks)  # just now, on its way here
        answer: Decision | None = None
        shown: tuple[Asked, ...] = ()
        while True:
            revision = self.policies.revision()
            call = wait.call = call if is_judged else self.policies.judge(call)
            by_policy, is_judged = call.by_policy(), False
            if (denial := self._denial(wait, by_policy, stoppable)) is not None:
                return denial
            if wait.key and (kept := self._answer_under_key(wait.key, call)) is not None:
                if not kept.allowed:
                    return kept
                answer, shown = kept, call.asks
            edit = (wait.key and wait.key.edit()) or (answer.edit if answer is not None else None)
            if edit and edits.is_new(edit, call):
                if not call.can_edit:
                    return call.unanswered("gate_error", edits.CANNOT_RUN)
                call = edits.edited(call, edit, self.policies)
                continue
            # Rules and links may have changed during the wait: an approval stands only for what was shown.
            approved_by: tuple[str, ...] = ()
            if answer is not None and edits.stands(answer, call, shown):
                if call.approvers == 1 or len(answer.approvers) >= call.approvers:
                    return self._approved(wait, answer, callers_input)
                approved_by = answer.approvers
            settings = self.policies.settings()
            if (decision := self._without_asking(call, by_policy, settings.authorizer_chain)) is not None:
                return decision
            check_edit = partial(edits.objection, call, self.policies, wait.observer)
            answer = yield from self._ask(Ask(call, wait, revision, settings, True, approved_by, check_edit), by_policy)
            if answer is not None and not answer.allowed:
                return answer
            shown = call.asks

    def _without_asking(self, call: Call, by_policy: Decision | None, chain: Sequence[str]) -> Decision | None:
        if by_policy is not None and not self._needs_authorizers(by_policy):
            return by_policy
        if _is_for_host(call) and (left := self._leave_to_host(call, chain)) is not None:
            return left
        return self.grants.use(call) if by_policy is None and not chain else None

    def _approved(self, wait: Wait, answer: Decision, callers_input: Mapping[str, Any]) -> Decision:
        """The decision that an approval amounts to."""
        call = wait.call
        if as_json(callers_input) != (call.original_input if call.edit else call.input):
            return call.unanswered("gate_error", "The call's input was changed while it waited for approval.")
        if answer.edited_under is not None and not wait.key:  # the authorizers have seen only the original
            review = self._review(call, self.policies.settings().authorizer_chain)
            if review.action == "deny":
                return call.decide("authorizer_denied", review.by, review.reason)
        decision = call.decide(answer.resolution, answer.decided_by, None, answer.audited_in, answer.grant_as_offered)
        note = "\n".join(dict.fromkeys(filter(None, (decision.note, answer.note)))) or None
        approvers = answer.approvers if len(answer.approvers) > 1 else ()
        return replace(decision, grants=answer.grants or wait.grants, note=note, approvers=approvers)

    def _denial(self, wait: Wait, by_policy: Decision | None, stoppable: bool) -> Decision | None:
        """What no answer can change."""
        if wait.cancel.cancelled:
            return wait.call.unanswered("cancelled", wait.cancel.reason)
        if refusal := self.turns.state(other_processes_only=not stoppable).refusal:
            return wait.call.unanswered(*refusal)
        return None if by_policy is None or by_policy.allowed else by_policy

    def _answer_under_key(self, key: PresentedKey, call: Call) -> Decision | None:
        """A person's answer may be days old, so the authorizers can still deny the call."""
        answer, keyed = key.answer_for(call), call.keyed
        if answer is not None and not answer.allowed:
            return answer
        if keyed and keyed.settled and (answer is None or keyed.settled not in ALLOWING):
            return call.decide(keyed.settled, keyed.settled_by or "policy", keyed.reason)
        if answer and (review := self._review(call, self.policies.settings().authorizer_chain)).action == "deny":
            return call.decide("authorizer_denied", review.by, review.reason)
        return answer

    def _ask(self, ask: Ask, by_yolo_mode: Decision | None) -> Steps[Decision | None]:
        """Authorizers come first, because their deny holds against grants and yoloMode.

        None means that rules or grants changed: judge the call again.
        """
        call = ask.call
        chain = () if call.description_only else ask.settings.authorizer_chain
        review = self._review(call, chain)
        failed = review.action == "failed"
        if review.action == "deny":
            return call.decide("authorizer_denied", review.by, review.reason)
        if by_yolo_mode is not None:
            above = self._authorizers_above()
            if failed and not above.issuperset(chain):
                call = call._replace(asks=(Asked(surface=call.surface or call.tool, value=call.value or call.tool),))
            elif not above:
                return by_yolo_mode
        elif chain and not failed:
            if (granted := self.grants.use(call)) is not None:
                return granted
            needs_people = call.approvers > 1 or any(each.pattern == SELF_PROTECTION for each in call.asks)
            if review.action == "allow" and not needs_people:
                return call.decide("authorizer_allowed", review.by)
        ask = ask._replace(call=call, grants_count=not failed)
        return (yield from ask.wait.key.ask(ask) if ask.wait.key else self._ask_route(ask))

    def _ask_route(self, ask: Ask) -> Steps[Decision | None]:
        if self._route is None:
            return ask.call.nobody_to_ask()
        return (yield from self._route.ask(ask))

    def _leave_to_host(self, call: Call, chain: Sequence[str]) -> Decision | None:
        """The host may run it unasked, so authorizers can deny it first. None if one of them could not be heard."""
        review = self._review(call, chain)
        if review.action == "deny":
            return call.decide("authorizer_denied", review.by, review.reason)
        if review.action == "failed" or not self._authorizers_above().issubset(chain):
            return None
        return call.decide("left_to_host", "host")

    def _review(self, call: Call, chain: Sequence[str]) -> authorizers.Review:
        """What the authorizers say. For a call that a host passes through the gate twice, they are asked once."""
        consult = partial(authorizers.consult, chain, self.session.system.plugins, call.for_authorizer, self.session)
        deferral = call.deferral
        if deferral is None or deferral.caution:
            return consult()
        revision = self.policies.revision()
        if deferral.review is None or deferral.reviewed_under != revision:
            deferral.review = consult()
            deferral.reviewed_under = revision
        return deferral.review

    def _needs_authorizers(self, decision: Decision | None) -> bool:
        """Whether it is only yoloMode that allows the call, and an authorizer could still deny it."""
        return decision is not None and decision.resolution == "auto_approved" and self._has_authorizers()

    def _has_authorizers(self) -> bool:
        return bool(self.policies.settings().authorizer_chain or self._authorizers_above())

    def _authorizers_above(self) -> set[str]:
        """Those of the agents that this one's asks go to. Their plugins are in their own processes."""
        members = self.policies.members if isinstance(self._route, AskParent) else ()
        settings = (each.policy.settings(each.project) for each in members if each.ancestors)
        return {name for each in settings for name in each.authorizer_chain}

    def _revision_shown(self) -> str:
        """What an open prompt is checked against. A Stop in another process outdates it, as a new policy does."""
        return "refused" if self.turns.state(other_processes_only=True).refusal else self.policies.revision()

    # Recording

    def _record(self, call: Call, decision: Decision, wait: Wait | None = None, stream_only: bool = False) -> Decision:
        """Log it, then tell the stream and the bus. Returns the decision that stands: nothing is allowed unlogged."""
        bus = self.session.system.events
        audited = self._is_audited(fresh=bool(wait or not call.verdict))  # judging has just looked at the files
        spooled = self.publisher.uses_spool(audited)
        is_told = spooled or wait or bus.has_listeners(_channel(decision))
        if not (is_told or decision.reason):
            return decision
        masked = None
        try:
            masked = wait.masked() if wait else MaskedCall(call.input, call.value)
            if not is_told:
                return _without_secrets(decision, masked)
            fields = records.event_fields(call, masked, decision)
            if audited and not stream_only and decision.audited_in != self._audit_folder:
                self._audit.append(records.audit_entry(call, masked, decision, self.session.project, fields))
                decision = replace(decision, audited_in=self._audit_folder) if call.forwarding else decision
        except Exception as error:
            audit.log.error("A decision could not be logged: %r", error)
            is_logged_above = call.keyed and decision.audited_in  # where its key was used up
            if (decision.allowed and not is_logged_above) or decision.resolution == "left_to_host":
                decision = call.unanswered("gate_error", f"{reasons.NOT_LOGGED}: {error}")
            masked = masked or MaskedCall(None, call.value)
            fields = records.event_fields(call, masked, decision)
        decision = _without_secrets(decision, masked)
        channel = _channel(decision)
        self.publisher.decided(channel, fields, wait, spooled)
        if not stream_only and bus.has_listeners(channel):
            bus.emit(channel, records.decision_event(fields), self.session)
        return decision

    def _is_audited(self, *, fresh: bool = True) -> bool:
        try:
            return self.policies.settings(fresh=fresh).permission_review_log
        except PolicyError:
            return True

    # Ending waits

    def running_loop(self) -> "AbstractEventLoop | None":
        """The one on which the session was opened, where an async UI shows what other processes ask."""
        return self._loop if self._loop and self._loop.is_running() else None

    @contextmanager
    def waiting(self, cancel: CancelToken, turn_id: str | None, *, stoppable: bool) -> Iterator[None]:
        """While inside, the end of that turn or of the session cancels the token. So may a Stop."""
        with self._changed:
            if self._closed:
                cancel.cancel(reasons.SESSION_CLOSED)
            elif len(self._waiting) >= MOST_WAITING:
                cancel.cancel(f"The session already has its limit of {MOST_WAITING:,} calls waiting.")
            self._waiting[cancel] = turn_id, stoppable
        try:
            if stoppable and self.turns.state().refusal is STOPPED:
                cancel.cancel(reasons.STOPPED)
            yield
        finally:
            with self._changed:
                self._waiting.pop(cancel, None)
                self._changed.notify_all()

    def end_turn(self, turn_id: str) -> None:
        self._cancel(lambda in_turn, _: in_turn == turn_id, reasons.TURN_ENDED)
        self.keys.end_turn(turn_id)

    def stop(self) -> None:
        """The session's turn, or one above it, was stopped."""
        self._cancel(lambda _, stoppable: stoppable, reasons.STOPPED)
        if not self._closed:
            self.keys.stop()

    def close(self) -> None:
        """Cancel what waits, and let it record its decision."""
        with self._changed:
            self._closed = True
            self._cancel(lambda *_: True, reasons.SESSION_ENDED)
            self._changed.wait_for(lambda: not self._waiting, 5)

    def _cancel(self, applies: Callable[[str | None, bool], bool], reason: str) -> None:
        with self._changed:
            ended = [cancel for cancel, scope in self._waiting.items() if applies(*scope)]
        for cancel in ended:
            cancel.cancel(reason)

    def _forget_waiting(self) -> None:
        """After a fork, the calls that wait and the event loop belong to the original process."""
        self._waiting: dict[CancelToken, tuple[str | None, bool]] = {}  # each with its turn, and whether Stop ends it
        self._changed = threading.Condition()
        self._loop = None


def _channel(decision: Decision) -> str:
    """A call that is left to the host is neither allowed nor denied, as every event on `DECISION` is."""
    return channels.LEFT_TO_HOST if decision.resolution == "left_to_host" else channels.DECISION


def _without_secrets(decision: Decision, masked: MaskedCall) -> Decision:
    """A reason of ours may quote the call. A person's words stay exact."""
    if not (decision.reason and decision.decided_by in ("policy", "nobody")):
        return decision
    reason = masked.without_copies(decision.reason)
    return decision if reason == decision.reason else replace(decision, reason=reason)


def _is_for_host(call: Call) -> bool:
    """Whether the policy has no opinion, and a host with rules of its own has yet to look."""
    is_first_pass = call.deferral and not call.deferral.host_asks and not call.edit  # a host has only the original
    return bool(is_first_pass and call.verdict and call.verdict.deferred)


def _failure(call: Call, error: Exception) -> Decision:
    if isinstance(error, ParentGone):
        return call.unanswered(*reasons.PARENT_GONE)
    cause = mask(str(error) if isinstance(error, PermissionSystemError) else repr(error))
    log.error("A call was denied because the gate failed: %s", cause)
    return call.unanswered("gate_error", f"The permission gate failed, so the call did not run: {cause}")
