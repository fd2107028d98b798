"""A session that a server lists: its turns, its messages and its forms, as its agent has them."""

import atexit
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Self, TypeVar

from permission_hookspecs.events import FormClosed, FormPublished, Why
from permission_system.concurrency import in_background, set_result_once, shielded
from permission_system.concurrency.timeouts import Timers
from permission_system.errors import GuardConflict, LedgerError, Refusal
from permission_system.gate import remote_models as wire
from permission_system.gate.ask_server import REPORT_IT, ServerAddress
from permission_system.gate.context import GateSession
from permission_system.gate.remote_sync import QueuedChange, SessionSync
from permission_system.inbox.form_models import MAX_FORM, Description, FormOutcome, Reply
from permission_system.inbox.forms import FormHandler, OnSubmit, Publication
from permission_system.ledger import fence
from permission_system.ledger.models import MAX_NAME, Guard, SessionInfo, checked_name, refusing
from permission_system.ledger.states import FORM
from permission_system.steering.models import Message, StopRequest, StopResult, Ticket
from permission_system.steering.turns import Turn, TurnKeeper, no_lease
from permission_system.text import well_formed_data

_Result = TypeVar("_Result", Ticket, StopResult)
_Afterwards = list[Callable[[], object]]


class RemoteSession(TurnKeeper):
    """A remote agent's hold on its session. It is a `ListedSession`, and keeps its own turns."""

    owned = None

    def __init__(self, server: ServerAddress, id: str, session: GateSession, *, starts_turns: bool) -> None:
        """It makes no request."""
        super().__init__(id, lambda channel, event: session.system.events.emit(channel, event, session))
        agent = session.agent[:MAX_NAME] if session.agent else None
        place = well_formed_data({"agent": agent, "cwd": session.cwd, "project": session.project})
        with refusing("invalid_request", "The session cannot be recorded"):
            about = wire.SessionAbout(**place, starts_turns=starts_turns)
        self.timers = Timers()
        self.forms: dict[str, RemotePublication] = {}  # the open ones, by instance id
        self._sync = SessionSync(server, id, about, self)
        self._process = os.getpid()
        self._closed = self._was_replaced = False
        self._latest: Turn | None = None  # the one that changes are for. It is `current` once its id is settled
        self._begun: QueuedChange | None = None
        self._has_its_id = False
        self._held: set[str] = set()  # the leases that the program has been given
        self._given_back: QueuedChange | None = None
        self._taken: set[str] = set()  # the submissions that a plugin has been given
        atexit.register(self.close)

    @property
    def turns(self) -> Self:
        return self

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    def is_listed(self) -> bool:
        return bool(self._sync.state and not self._sync.failure)

    @shielded
    def sync(self, *, insist: bool = False) -> bool:
        return not self._was_replaced and self._sync.sync(insist=insist)

    def opening_for_ask(self) -> str | None:
        """None if the session cannot be listed. The server then takes the ask all the same."""
        if self._closed:
            return None
        return self._sync.opening.opening if self.is_listed or self.sync(insist=True) else None

    def info(self) -> SessionInfo:
        """As the server has it now. Raises a `Refusal` if that cannot be learnt."""
        self._require_open()
        if not (self.sync(insist=True) and self._sync.state):
            self._require_open()
            raise self._unavailable()
        return self._sync.state.session

    def guard(self) -> Guard:
        return self.info().guard

    @shielded
    def close(self) -> None:
        if self._closed or os.getpid() != self._process:
            return
        self._closed = True
        atexit.unregister(self.close)
        self._sync.close()
        self._give_up_forms("closed")
        self.timers.close()
        self._on_release()

    # Turns

    @shielded
    def begin(self, turn_id: str | None = None) -> Turn:
        """If the server cannot be reached the turn begins all the same, and is listed once it can."""
        previous = self.current
        if previous and previous.id == turn_id and not previous.stopped:
            return previous
        id = f"turn-{fence.new_id()}" if turn_id is None else checked_name(turn_id, "A turn id")
        self._require_open()
        with self._sync.lock:
            self._queue_end()
            turn = self._latest = Turn(self, id, 0)
            self._begun = self._sync.queue(wire.BeginTurn(turn_id=id, named=turn_id is not None))
            self._has_its_id = False
        self.sync(insist=not (self._sync.failure and self._sync.failure.may_pass))
        self._require_open()
        with self._sync.lock:
            is_overtaken = self._latest is not turn
            if not is_overtaken:
                self._has_its_id = True
                previous, self.current = self.current, turn
        self._follow(turn if is_overtaken else previous, None if is_overtaken else turn)
        return turn

    def wait_for_input(self, timeout: float | None = None) -> bool:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        self.sync(insist=not self._sync.state)
        while not (self._closed or self._was_replaced):
            self._changed.clear()
            state, failure = self._sync.state, self._sync.failure
            if failure and not failure.may_pass:
                raise self._unavailable()
            if self.current is None and state and state.waiting and not failure:
                return True
            if (left := deadline - time.monotonic()) <= 0:
                break
            self._changed.wait(min(left, 1))
        return False

    def steer(self, message: Message, by: str | None) -> Ticket:
        """The server names the token as its sender, whatever `by` says."""
        return self._steer(message, Ticket)

    def stop(self, request: StopRequest, seconds: float, by: str | None) -> StopResult:
        turn = self.current
        result = self._steer(request, StopResult) if request.message_id else self._stop_turn(request.turn_id)
        if seconds and turn and turn.id == result.turn_id and wait([turn._over], seconds).not_done:
            raise Refusal("outcome_unknown", "The turn was told to stop, but has not ended yet")
        return result

    @shielded
    def _stop_turn(self, turn_id: str | None) -> StopResult:
        """This needs no server."""
        turn = self.current
        if not (turn and turn.id == turn_id and self._change(turn, "stop")):
            raise Refusal("operation_conflict", "That turn is not the active one. Nothing was stopped")
        turn._mark_stopped()
        return StopResult(outcome="interrupted", turn_id=turn_id)

    @shielded
    def _steer(self, request: Message | StopRequest, expected: type[_Result]) -> _Result:
        self._require_open()
        with refusing("invalid_request", "The message cannot be sent"):
            request.model_dump_json()  # one that cannot be would hold up every later change
        sent = self._sync.queue(wire.SteerSession(request=request))
        self.sync(insist=True)
        with self._sync.lock:
            if isinstance(sent.result, expected):
                return sent.result
            if was_kept_back := sent in self._sync.queued:
                self._sync.queued.remove(sent)
        if refusal := sent.refusal:
            raise GuardConflict(refusal.code, refusal.message) if refusal.code == "guard_conflict" else refusal
        self._require_open()
        if was_kept_back:
            raise self._unavailable()
        raise Refusal("outcome_unknown", "The server did not reply. It is sent again when a server can be reached")

    def may_have_messages(self) -> bool:
        return bool(self._sync.state and self._sync.state.waiting)

    def lease(self, turn: Turn) -> list[Ticket]:
        asked = None if self._sync.failure else self._change(turn, "lease")
        with self._sync.lock:
            if not (asked and self._latest is turn):
                return []
            state = self._sync.state
            # The leases that the state lists may be about to lapse, by a change that is still on its way.
            is_settled = all(each.confirmed for each in (asked, self._begun, self._given_back) if each)
            if not (is_settled and state and state.session.turn_id == turn.id):
                self._keep_held()
                return []
            leased = [each for each in state.leased if each.message_id not in self._held | turn._stored]
            self._held |= {each.message_id for each in leased}
        return leased

    def admit(self, turn: Turn, names: set[str]) -> None:
        with self._sync.lock:
            if names:
                self._release(turn, names)
                turn._stored |= names
            elif self._latest is not turn or (self._sync.queued and _is(self._sync.queued[-1], "context_changed")):
                return
            kind = "admit" if names else "context_changed"
            queued = self._sync.queue(wire.ChangeTurn.model_validate({"kind": kind, "message_ids": names}))
        self.sync()
        self._require_open()
        if queued.refusal:
            raise queued.refusal

    def give_back(self, turn: Turn, names: set[str]) -> None:
        with self._sync.lock:
            self._release(turn, names)
            self._keep_held()
        self.sync()

    def end(self, turn: Turn) -> None:
        with self._sync.lock:
            if self._latest is not turn:
                return
            self._queue_end()
        if not self._closed:
            self.sync()
        with self._sync.lock:
            if self.current is not turn:
                return
            self.current = None
        self._follow(turn, None)
        self._give_up_forms("turn_ended", turn.id)

    def _change(self, turn: Turn, kind: str) -> QueuedChange | None:
        with self._sync.lock:
            if self._latest is not turn or self._closed:
                return None
            queued = self._sync.queue(wire.ChangeTurn.model_validate({"kind": kind}))
        self.sync()
        return queued

    def _keep_held(self) -> None:
        self._given_back = self._sync.queue(wire.ChangeTurn(kind="give_back", message_ids=tuple(self._held)))

    def _queue_end(self) -> None:
        queue = self._sync.queued
        if self._latest and self._begun in queue:  # the server has not heard of it, so an outage queues little
            begun = queue.index(self._begun)
            queue[begun:] = [each for each in queue[begun + 1 :] if not isinstance(each.change, wire.ChangeTurn)]
        if self._latest and not (queue and _is(queue[-1], "end_turn")):
            self._sync.queue(wire.ChangeTurn(kind="end_turn", last_message=self._latest._last_message))
        self._latest, self._held, self._given_back = None, set(), None

    def _release(self, turn: Turn, names: set[str]) -> None:
        if self._latest is not turn or not names <= self._held:
            raise no_lease()
        self._held -= names

    def _require_open(self) -> None:
        if self._closed or self._was_replaced:
            what = "is closed" if self._closed else "was opened again elsewhere"
            raise Refusal("stale_binding", f"Session {self.session_id} {what}")

    def _unavailable(self) -> LedgerError:
        cause = str(self._sync.failure).removesuffix(REPORT_IT).rstrip(".")
        return LedgerError("unavailable", f"This needs the server, but {cause}")

    # Forms

    @shielded
    def publish_form(
        self, plugin_id: str, surface_id: str, schema: Description, on_submit: OnSubmit | None, timeout: float | None
    ) -> "RemotePublication":
        """Raises a `LedgerError` if the server cannot be reached."""
        handler = FormHandler(plugin_id, surface_id, schema, on_submit, timeout)
        state = self._sync.state
        if self._closed or self._was_replaced:
            why: Why = "closed" if self._closed else "replaced"
            return RemotePublication(self, handler, state.session if state else None, why)
        turn_id = self.current.id if self.current and not on_submit else None
        publication = RemotePublication(self, handler, state.session if state else self.info(), turn_id=turn_id)
        with self._sync.lock:
            self.forms[publication.form_instance_id] = publication
            publication.sent = self._sync.queue(wire.PublishForm(form=publication.form, turn_id=turn_id))
        self.sync(insist=True)
        if self._was_replaced:
            publication.accepted = False
        elif publication.sent.refusal or not publication.sent.confirmed:
            refusal = publication.sent.refusal or self._unavailable()
            publication.cancel()
            raise refusal
        elif timeout is not None and not publication.future.done():
            self.timers.set(publication, timeout, partial(in_background, publication.cancel, "timed_out"))
        return publication

    def withdraw(self, publication: "RemotePublication", why: Why) -> None:
        with self._sync.lock:
            if publication.sent in self._sync.queued:
                self._sync.queued.remove(publication.sent)
            else:
                self._sync.queue(wire.WithdrawForm(form_instance_id=publication.form_instance_id, why=why))
        self.sync()

    def _submit(self, publication: "RemotePublication", submission: wire.OpenSubmission) -> None:
        state, reply = publication.handler.reply_to(submission.values)
        if len(reply.model_dump_json()) > MAX_FORM:  # a batch that the server refuses would hold up all that follow
            reply = Reply(accepted=reply.accepted, message=(reply.message or "")[:1000])
        self._sync.queue(wire.ReplyToSubmission(submission_id=submission.id, state=state, reply=reply))
        self.sync()

    def _give_up_forms(self, why: Why, turn_id: str | None = None) -> None:
        for each in list(self.forms.values()):
            if turn_id in (None, each.turn_id):
                each.give_up(why)

    # What the server says

    def open_forms(self) -> tuple[str, ...]:
        return tuple(self.forms)[: 2 * wire.MAX_FORMS]

    def take(self, state: wire.SessionState) -> _Afterwards:
        afterwards: _Afterwards = [*self._take_turn(state.session), *self._take_forms(state)]
        for each in state.settled:
            self.emit(each.channel, each)
        return [*afterwards, self._changed.set]

    def turned_away(self, code: str | None) -> None:
        """An agent whose token was revoked can no longer be stopped, so its turn is stopped now."""
        if code == "stale_binding":
            self._was_replaced = True
            self._give_up_forms("replaced")
        elif code == "unauthorized" and self._sync.state:
            self._sync.state = None
            self._give_up_forms("closed")
            if turn := self._latest:
                turn._mark_stopped()
        self._changed.set()

    def _take_turn(self, session: SessionInfo) -> _Afterwards:
        turn = self._latest
        if not (turn and self._begun and self._begun.confirmed) or session.closed:
            return []
        if not self._has_its_id:
            turn.id = session.turn_id or turn.id
        if session.turn_state == "stopping":
            return [turn._mark_stopped]
        if session.turn_id != turn.id and not self._sync.queued:  # it began unheard, or the ledger was replaced
            self._begun = self._sync.queue(wire.BeginTurn(turn_id=turn.id, named=True))
        return []

    def _take_forms(self, state: wire.SessionState) -> _Afterwards:
        afterwards: _Afterwards = []
        for each in list(self.forms.values()):
            each.announce()
        for closed in state.closed_forms:
            if publication := self.forms.get(closed.form_instance_id):
                afterwards.append(partial(publication.finish, closed))
        for id in state.unknown_forms:
            if (publication := self.forms.get(id)) and publication.is_announced:
                afterwards.append(partial(publication.give_up, "owner_gone"))
        for submission in state.submissions:
            if submission.id in self._taken:
                continue
            id = submission.form_instance_id
            if id in self.forms and all(each.form_instance_id != id for each in state.closed_forms):
                afterwards.append(partial(in_background, self._submit, self.forms[id], submission))
            else:
                self._sync.queue(wire.ReplyToSubmission(submission_id=submission.id))
        self._taken = {each.id for each in state.submissions}
        return afterwards


def _is(queued: QueuedChange, kind: str) -> bool:
    return queued.change.kind == kind


class RemotePublication(Publication):
    """A form that a server lists."""

    def __init__(
        self,
        session: RemoteSession,
        handler: FormHandler,
        listed: SessionInfo | None,
        refused: Why | None = None,
        *,
        turn_id: str | None = None,
    ) -> None:
        self.form_instance_id = fence.new_id()
        place = (listed.session_id, listed.generation) if listed else (session.session_id, 0)
        self.identity = handler.identity(*place, self.form_instance_id)
        about = (listed.agent, listed.project) if listed else (None, None)
        self.form = handler.form(self.identity, *about, time.time())
        self.accepted = not refused
        self.future = Future()
        self.handler = handler
        self.turn_id = turn_id
        self.sent: QueuedChange | None = None
        self.is_announced = False
        self._session = session
        self.future.add_done_callback(lambda done: done.cancelled() and in_background(self.cancel))
        if refused:
            self.future.set_result(FormOutcome(state="cancelled", why=refused))

    @shielded
    def cancel(self, why: Why = "cancelled") -> None:
        if self.form_instance_id in self._session.forms:
            self._session.withdraw(self, why)
            self.give_up(why)

    def announce(self) -> None:
        if self.sent and self.sent.confirmed and not (self.sent.refusal or self.is_announced):
            self.is_announced = True
            self._session.emit(FormPublished.channel, FormPublished(**vars(self.identity)))

    def give_up(self, why: Why) -> None:
        self.finish(FormClosed.model_validate({**vars(self.identity), "state": FORM.ending(why), "why": why}))

    def finish(self, closed: FormClosed) -> None:
        if self._session.forms.pop(self.form_instance_id, None):
            self._session.timers.clear(self)
            if self.is_announced:
                self._session.emit(closed.channel, closed)
            set_result_once(self.future, self.handler.outcome(closed.state, closed.why, closed.by))
