"""One agent's run: the object that hosts and plugins talk to."""

import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, overload

from permission_forwarding.models import ForwardedRequest, ForwardedResponse, KeyedAsk, KeyState, new_request_id
from permission_hookspecs import ReadyEvent, Source, channels
from permission_hookspecs.events import Why
from permission_hookspecs.tenants import full_id, tenant_of
from permission_system.concurrency import (
    CancelToken,
    Steps,
    finish,
    finish_async,
    finish_interruptibly,
    on_own_thread,
    running_loop,
    shielded,
)
from permission_system.concurrency.timeouts import Lazy
from permission_system.errors import LedgerError, Refusal
from permission_system.events.audit import AuditLog
from permission_system.events.spool import Spool
from permission_system.events.tracing import current_traceparent, valid_traceparent
from permission_system.events.ui_prompt import Display
from permission_system.gate.ask_parent import Sender
from permission_system.gate.ask_server import link_by_http
from permission_system.gate.call import Call, Decision
from permission_system.gate.context import SystemServices, Wait
from permission_system.gate.deferral import Deferral
from permission_system.gate.gate import Gate, Setup
from permission_system.gate.inquiries import Inquiries, Inquiry
from permission_system.gate.keys import checked_key, checked_ms, with_key
from permission_system.gate.listing import SessionListing
from permission_system.gate.reasons import NoAnswer
from permission_system.gate.subagents import Subagents
from permission_system.gate.ui import DialogObserver
from permission_system.policy import Verdict
from permission_system.policy.offers import asked

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from permission_system.gate.listed_session import ListedSession
    from permission_system.inbox.form_models import Description
    from permission_system.inbox.forms import Publication
    from permission_system.inbox.models import (
        AnyAnswer,
        AskAnswer,
        AskQuestion,
        McpAnswer,
        McpQuestion,
        PlanAnswer,
        PlanQuestion,
        Prompt,
        Question,
        RecoveryAnswer,
        RecoveryQuestion,
    )
    from permission_system.ledger.models import Guard
    from permission_system.ledger.owner import OwnedSession, Owner
    from permission_system.steering.models import Placement, StopResult, Ticket
    from permission_system.steering.turns import Turn

_Folder = str | os.PathLike[str]


class Shared(NamedTuple):
    """What the sessions of one system have in common, and its users do not see."""

    audit: AuditLog
    spool: Spool
    owner: "Lazy[Owner]"  # what holds this process's sessions in the ledger
    sessions: "dict[str, Session]"  # the open ones, by id
    forwarded: dict[str, Wait]  # their calls that wait for a parent, by request id


class Session:
    """One run of one agent: it decides the agent's tool calls, puts its questions to a person, and follows its turns.

    Open one with `PermissionSystem.session`, and close it or use it in a `with`. It is safe to use from many threads
    and tasks. `project` is the folder whose policy and grants apply; `parent` is set for a subagent in this process.
    If it has a `tenant`, its `id` begins with that, as in `tenant:acme/order-7`.
    """

    def __init__(self, system: SystemServices, shared: Shared, setup: Setup, parent: "Session | None") -> None:
        self._listed = SessionListing(self, setup, shared.owner, lambda: self._gate.publisher.started_in)
        if setup.server and not setup.parent:
            setup = setup._replace(parent=link_by_http(setup.server, setup.id, setup.project, self._listed.remote))
        self.system = system
        self.id: str = setup.id
        self.tenant: str | None = tenant_of(setup.id)
        self.cwd: str = setup.cwd
        self.project: str = setup.project
        self.agent: str | None = setup.agent
        self.parent = parent
        self._shared = shared
        self._setup = setup
        self._children: set[Session] = set()
        self._closed = False
        self._gate: Gate = Gate(
            self, setup, shared.audit, shared.spool, shared.forwarded, parent._gate if parent else None
        )
        link = None if self.has_ui else setup.parent
        self._inquiries: Inquiries = Inquiries(self._gate, parent._inquiries if parent else None, link)
        self._subagents = Subagents(self._gate, self._inquiries)
        if setup.joined:  # its agent announces its start and end
            shared.sessions[self.id] = self
            self.register()
            return
        if (previous := shared.sessions.get(self.id)) and parent in (None, previous.parent):
            self._replace(previous)
        if callable(setup.ui):
            self._subagents.serve()
        shared.sessions[self.id] = self
        system.events.emit(channels.READY, ReadyEvent(), self)
        self._gate.publisher.start(self.cwd, in_ledger=bool(self._listed.opened))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @shielded
    def close(self, *, keep_grants: bool = False) -> None:
        """End the session and its subagents. Calls that still wait are denied, except that those with a key stay open.

        The session's grants are dropped. With `keep_grants`, or while a call with a key is not settled, they are kept
        for a later session with the same id.
        """
        if self._closed:
            return
        self._closed = True
        for child in list(self._children):
            child.close(keep_grants=keep_grants)
        self._gate.close()
        self._subagents.close()
        if listed := self._listed.opened:
            listed.close()
        why: Why = "replaced" if self._gate.was_replaced else "closed"
        if not self._setup.joined:
            self._gate.publisher.end(why, in_spool=self.is_remote or not (listed or self._listed.is_borrowed()))
        with suppress(LedgerError):  # they are pruned later
            if not (keep_grants or self._listed.is_held_elsewhere()):
                self._drop_grants()
        if self.parent:
            self.parent._children.discard(self)
            self.parent._gate.grants.parallel_runs.discard(self.id)
        if self._shared.sessions.get(self.id) is self:
            del self._shared.sessions[self.id]

    # Tool calls

    def authorize(
        self,
        tool: str,
        input: Mapping[str, Any],
        *,
        cwd: _Folder | None = None,
        call_id: str | None = None,
        key: str | Callable[[], str] | None = None,
        wait: bool = True,
        timeout: float | None = None,
        can_edit: bool = False,
        can_note: bool = False,
        metadata: Mapping[str, Any] | None = None,
        traceparent: str | None = None,
        source: Source = "tool_call",
        cancel: CancelToken | None = None,
        observer: DialogObserver | None = None,
        deferral: Deferral | None = None,
    ) -> Decision:
        """Decide whether a call of `tool` with this `input` may run. If a rule asks, wait for a person's answer.

        The `Decision` is true only if the call is allowed. A failure of the gate is a denial, never an exception.
        Relative paths are judged from `cwd`, which by default is the session's.

        `call_id` (the model's id for the call) and `metadata` (added to the session's) are repeated in the decision's
        event. So is `traceparent`, which by default names the current OpenTelemetry span.

        With a `key`, the prompt outlives this process for `timeout` seconds, by default a week, and the same session
        id, key and input find it again. The resolution is `pending` until it is answered: at once with `wait=False`,
        otherwise if the wait is cut short. A key is allowed once, and is `already_used` from then on. If
        `key` is a function, it is called for a new key only if a rule asks, so that other calls store nothing.

        `can_edit` lets a person edit the call, and promises that you run the decision's `input` if it has one.
        `can_note` lets them add a note. With either, give the model the decision's `remark` along with the result.

        Another thread can end the wait through `cancel`. `observer` and `deferral` are for the adapter of a host with
        dialogs and permission rules of its own, which may then get the resolution `left_to_host`.
        """
        call = self._call(tool, input, cwd, source, deferral, call_id, metadata, traceparent, can_edit, can_note)
        if key is not None or not wait or timeout is not None:
            call = self._with_key(call, key, wait, timeout, has_dialog=observer is not None)
        result = call if call.keyed else self._gate.by_rule(call)
        if isinstance(result, Decision):
            return result
        waiting = Wait(result, cancel or CancelToken(), observer=observer)
        return finish_interruptibly(self._gate.settle(waiting), waiting.cancel)

    async def authorize_async(
        self,
        tool: str,
        input: Mapping[str, Any],
        *,
        cwd: _Folder | None = None,
        call_id: str | None = None,
        key: str | Callable[[], str] | None = None,
        wait: bool = True,
        timeout: float | None = None,
        can_edit: bool = False,
        can_note: bool = False,
        metadata: Mapping[str, Any] | None = None,
        traceparent: str | None = None,
        source: Source = "tool_call",
        deferral: Deferral | None = None,
    ) -> Decision:
        """Like `authorize`, without blocking the event loop.

        Cancelling the task closes the call's prompt, unless the call has a key.
        """
        call = self._call(tool, input, cwd, source, deferral, call_id, metadata, traceparent, can_edit, can_note)
        may_block = self.system.plugins.describers
        if callable(key) and may_block:
            call = await on_own_thread(self._with_key, call, key, wait, timeout)
        elif key is not None or not wait or timeout is not None:
            call = self._with_key(call, key, wait, timeout)
        result = call if call.keyed or may_block else self._gate.by_rule(call)
        if isinstance(result, Decision):
            return result
        cancel = CancelToken()
        steps = self._settle(result, cancel, running_loop(), by_rule_first=bool(may_block and not call.keyed))
        return await finish_async(steps, cancel)

    def key_state(self, key: str) -> KeyState | None:
        """Look up the state of the call that was given this `key`, or None if there is none. It changes nothing.

        A `waiting` call needs a person's answer. An `approved` or `refused` one has an answer, which the next
        `authorize` with the key returns. `used` and `denied` are final.
        """
        return finish(self._gate.keys.about(KeyedAsk(key=checked_key(key), action="look"))).state

    @shielded
    def withdraw(self, key: str) -> bool:
        """Cancel the call with this key: close its prompt, or take back its unused approval. False if it has none."""
        before = finish(self._gate.keys.about(KeyedAsk(key=checked_key(key), action="withdraw")))
        return before.state in ("waiting", "approved")

    @shielded
    def reserve(self, key: str, seconds: float) -> bool:
        """Choose one of several workers to resume the call with this key. Only one of them gets true.

        The call must be `approved` or `refused`. The reservation lapses after `seconds`, and 0 ends it now. It is only
        advice among the workers: `authorize` takes no notice of it.
        """
        keyed = KeyedAsk(key=checked_key(key), action="reserve", timeout_ms=checked_ms(seconds or None, "seconds"))
        return finish(self._gate.keys.about(keyed)).reserved

    @property
    def is_named(self) -> bool:
        """Whether the program chose the session's id, so that a later process can open it again."""
        return self._setup.named

    def authorize_skill(
        self, name: str, *, call_id: str | None = None, metadata: Mapping[str, Any] | None = None
    ) -> Decision:
        """Decide whether a skill may be loaded that the user's own input names, as a slash command does."""
        return self.authorize("skill", {"name": name}, call_id=call_id, metadata=metadata, source="skill_input")

    def authorize_described(self, request_id: str, display: Display, agent: str | None = None) -> Decision:
        """Ask a person to approve something that is not a tool call, and that `display` describes.

        No rule or grant applies to it.
        """
        call = self._blank_call(request_id, agent).described_as(display)
        return finish(self._gate.settle(Wait(call, CancelToken())))

    def check(self, surface: str, value: str | None = None, *, agent: str | None = None) -> Verdict:
        """Look up what the rules say of one value on one surface, such as `bash` and a command.

        Nobody is asked, and nothing is announced or logged.
        """
        return self._gate.policies.lookup(surface, value, self.cwd, agent or self.agent)

    def check_call(self, tool: str, input: Mapping[str, Any], *, cwd: _Folder | None = None) -> Verdict:
        """Look up what the rules say of a whole tool call. Nobody is asked, and nothing is announced or logged."""
        verdict = self._gate.policies.judge(Call("", tool, input, self._at(cwd), self.agent, self.id)).verdict
        assert verdict
        return verdict

    def check_grants(self, verdict: Verdict) -> Decision | None:
        """The decision that this session's grants would give, or None unless they cover all that the verdict asks."""
        return self._gate.grants.covering(self._blank_call("", None)._replace(asks=tuple(asked(verdict))))

    def denied_tools(self, tools: Iterable[str]) -> list[str]:
        """Those of the tools that the policy denies whatever their input, so that you can hide them from the model."""
        return [tool for tool in tools if self._gate.policies.denies_outright(tool, self.agent)]

    def _at(self, cwd: _Folder | None) -> str:
        return self.cwd if cwd is None else os.path.join(self.cwd, cwd)

    def _call(
        self,
        tool: str,
        input: Mapping[str, Any],
        cwd: _Folder | None,
        source: Source,
        deferral: Deferral | None,
        call_id: str | None,
        metadata: Mapping[str, Any] | None,
        traceparent: str | None,
        can_edit: bool,
        can_note: bool,
    ) -> Call:
        started, merged = time.monotonic(), self._gate.metadata
        turn_id, refusal = self._gate.turns.state()
        if metadata is not None:
            if isinstance(metadata, Mapping):
                merged = {**merged, **metadata}
            else:
                refusal = NoAnswer("gate_error", f"metadata must be a mapping, not {type(metadata).__name__}.")
        what = new_request_id(), tool, input, self._at(cwd), self.agent, self.id, turn_id, source, deferral, refusal
        return Call(*what, started, call_id, merged, self._traceparent(traceparent), can_edit, can_note)

    def _traceparent(self, given: str | None = None) -> str | None:
        return (given and valid_traceparent(given)) or current_traceparent() or self._setup.traceparent

    def _blank_call(self, request_id: str, agent: str | None) -> Call:
        turn = self.current_turn
        call = Call(request_id, "", {}, self.cwd, agent or self.agent, self.id, turn.id if turn else None)
        return call._replace(started=time.monotonic(), metadata=self._gate.metadata, traceparent=self._traceparent())

    def _with_key(
        self,
        call: Call,
        key: str | Callable[[], str] | None,
        wait: bool,
        timeout: float | None,
        has_dialog: bool = False,
    ) -> Call:
        if callable(key):
            with suppress(Exception):  # the gate meets the same failure, and reports it
                call = self._gate.policies.judge(call)
            if call.verdict and call.verdict.action != "ask":
                return call
            key = key()
        return with_key(call, key, wait, timeout, has_dialog=has_dialog)

    def _settle(
        self, call: Call, cancel: CancelToken, loop: "AbstractEventLoop | None", *, by_rule_first: bool
    ) -> Steps[Decision]:
        result = self._gate.by_rule(call) if by_rule_first else call
        return result if isinstance(result, Decision) else (yield from self._gate.settle(Wait(result, cancel, loop)))

    # Subagents

    def child_env(self, agent: str | None = None) -> dict[str, str]:
        """The variables to add to a process's environment to make it a subagent of this session."""
        return self._subagents.variables(agent)

    def child(self, agent: str | None = None, *, cwd: _Folder | None = None, id: str = "") -> "Session":
        """Open a session for a subagent in this process. Its asks come to this session, whose rules also bind it.

        It closes with this session at the latest.
        """
        return self._open_child(id, self._at(cwd), agent, parallel=False)

    def parallel(self) -> "Session":
        """Open a child session for a second run of this same agent. It shares the grants, and has turns of its own."""
        child = self._open_child("", self.cwd, self.agent, parallel=True)
        self._gate.grants.parallel_runs.add(child.id)
        return child

    def answer_forwarded(self, request: ForwardedRequest, cancel: CancelToken) -> Steps[ForwardedResponse]:
        """Decide a subagent's call, or ask its question, when the request came by a route of your own, such as HTTP.

        This is a generator. Each time that it yields futures, wait for one of them. It returns the response.
        """
        return (self._subagents.answer if request.question is None else self._subagents.answer_other)(request, cancel)

    def _open_child(self, id: str, cwd: str, agent: str | None, *, parallel: bool) -> "Session":
        child_id = full_id(self.tenant, id or new_session_id())
        setup = self._setup._replace(id=child_id, named=bool(id), cwd=cwd, agent=agent, parallel=parallel)
        child = Session(
            self.system,
            self._shared,
            setup._replace(ui=None, parent=self._subagents.link(), grant_keys=None, joined=None),
            self,
        )
        self._children.add(child)
        if self._closed:
            child.close()
        return child

    # Prompts and forms

    @property
    def has_ui(self) -> bool:
        """Whether the session was opened with a `ui`: a function of its own, or the inbox."""
        return self._setup.ui is not None

    @property
    def can_ask(self) -> bool:
        """Whether a call that needs approval can reach a person: through a UI, the inbox, a parent or a server."""
        return self._gate.dialogs is not None

    @property
    def is_remote(self) -> bool:
        """Whether a server keeps the session's turns, messages and forms, so that it uses no ledger of its own."""
        return self._setup.server is not None

    def hold_dialogs(self, until: Future[Any]) -> None:
        """Keep new prompts out of the session's own UI until the future is done. They are still listed in the inbox."""
        if self._gate.dialogs:
            self._gate.dialogs.hold_until(until)

    @overload
    def prompt(self, question: "AskQuestion", *, timeout: float | None = None) -> "AskAnswer": ...
    @overload
    def prompt(self, question: "PlanQuestion", *, timeout: float | None = None) -> "PlanAnswer": ...
    @overload
    def prompt(self, question: "RecoveryQuestion", *, timeout: float | None = None) -> "RecoveryAnswer": ...
    @overload
    def prompt(self, question: "McpQuestion", *, timeout: float | None = None) -> "McpAnswer": ...
    def prompt(self, question: "Question", *, timeout: float | None = None) -> "AnyAnswer":
        """Put a question, a plan or the like to a person, and wait for the answer.

        It raises `Unanswered` if none comes within `timeout` seconds, by default the policy's `promptTimeoutMs`.
        """
        cancel = CancelToken()
        return finish_interruptibly(self._put(Inquiry(question, self._sender(), timeout, None, cancel)), cancel)

    @overload
    async def prompt_async(self, question: "AskQuestion", *, timeout: float | None = None) -> "AskAnswer": ...
    @overload
    async def prompt_async(self, question: "PlanQuestion", *, timeout: float | None = None) -> "PlanAnswer": ...
    @overload
    async def prompt_async(self, question: "RecoveryQuestion", *, timeout: float | None = None) -> "RecoveryAnswer": ...
    @overload
    async def prompt_async(self, question: "McpQuestion", *, timeout: float | None = None) -> "McpAnswer": ...
    async def prompt_async(self, question: "Question", *, timeout: float | None = None) -> "AnyAnswer":
        """Like `prompt`, without blocking the event loop. Cancelling the task closes the prompt."""
        cancel = CancelToken()
        return await finish_async(self._put(Inquiry(question, self._sender(), timeout, running_loop(), cancel)), cancel)

    def find_prompt(self, request_id: str) -> "Prompt | None":
        """The latest prompt for an event's `request_id`, or None. While it is open, its secrets are not masked."""
        found = None if self.is_remote else self.system.inbox.find(request_id)
        return found if found and found.tenant == self.tenant else None

    @shielded
    def publish_form(
        self,
        plugin_id: str,
        surface_id: str,
        schema: "Description",
        *,
        on_submit: Callable[[Any], object] | None = None,
        timeout: float | None = None,
    ) -> "Publication":
        """Show a plugin's form in the inbox, in place of the one that it last published under `surface_id`.

        `on_submit` is called with what a person submits. Without it, wait on the publication's `future`.
        """
        from permission_system.gate.forwarded_forms import follow_form

        publication = self.listed().publish_form(plugin_id, surface_id, schema, on_submit, timeout)
        if self._gate.turns.has_parent and publication.accepted:
            follow_form(publication, self._sender(), self._gate, None if self.is_remote else self._inquiries.link())
        return publication

    def _sender(self) -> Sender:
        return Sender(self.id, self.agent, self._gate.turns.state().turn_id)

    def _put(self, inquiry: Inquiry) -> "Steps[AnyAnswer]":
        from permission_system.inbox.models import ApprovalQuestion

        if isinstance(inquiry.question, ApprovalQuestion):
            raise TypeError("An approval goes through the policy: use session.authorize")
        return self._inquiries.put(inquiry, stoppable=bool(inquiry.sender.turn_id or self._gate.turns.has_parent))

    # Turns and steering

    def turn(self, id: str | None = None) -> "Turn":
        """Begin a turn: a stretch of the agent's work, which a person can send messages to, or stop.

        That ends the turn before. Use the new one in a `with`, or call its `end`.
        """
        cancel = CancelToken()
        return finish_interruptibly(self._begin_turn(id, cancel), cancel)

    @property
    def current_turn(self) -> "Turn | None":
        """The turn that has begun and not ended, or None."""
        return listed.turns.current if (listed := self._listed.opened) else None

    def wait_for_input(self, timeout: float | None = None) -> bool:
        """Block until a steering message waits for a turn to begin. False if time runs out or the session closes."""
        return self.listed().turns.wait_for_input(timeout)

    def guard(self) -> "Guard":
        """Capture the turn as it is now. Give the guard to `steer`, to send a message only if nothing has changed."""
        return self.listed().guard()

    def steer(
        self,
        text: str,
        *,
        message_id: str | None = None,
        guard: "Guard | Mapping[str, object] | None" = None,
        placement: "Placement" = "current_turn",
        attachments: Sequence[str] = (),
        origin_epoch: str | None = None,
        by: str | None = None,
    ) -> "Ticket":
        """Queue a message for the agent's running turn, and return the ticket that tells what becomes of it.

        A retry with the same `message_id` gives the same ticket. It raises `GuardConflict` if the `guard` no longer
        holds.
        """
        from permission_system.steering.client import checked_message

        message = checked_message(text, message_id, guard, placement, attachments, origin_epoch)
        return self.listed().steer(message, by)

    def stop(
        self,
        *,
        turn_id: str | None = None,
        message_id: str | None = None,
        operation_id: str | None = None,
        origin_epoch: str | None = None,
        wait: float = 0,
        by: str | None = None,
    ) -> "StopResult":
        """Stop the turn with the id `turn_id`, or take back the message with the id `message_id`.

        `wait` is how many seconds to wait for the turn to end.
        """
        from permission_system.steering.client import checked_stop

        return self.listed().stop(checked_stop(turn_id, message_id, operation_id, origin_epoch), wait, by)

    def _begin_turn(self, id: str | None, cancel: CancelToken) -> "Steps[Turn]":
        yield from ()
        if cancel.cancelled:  # its caller has moved on, perhaps to a turn that this one would end
            raise InterruptedError
        previous, turn = self.current_turn, self.listed().turns.begin(id)
        if turn is not previous:
            self._publish_turn()
            turn.on_stop(partial(self._on_stop, turn))
            turn.on_end(partial(self._on_end, turn))
        return turn

    def _in_turn(self) -> Iterator["Session"]:
        """This session, and those in this process that are in its turn."""
        yield self
        for child in list(self._children):
            if not child._setup.parallel:
                yield from child._in_turn()

    def _publish_turn(self) -> None:
        for session in self._in_turn():
            session._subagents.publish_turn()

    def _on_stop(self, turn: "Turn") -> None:
        self._publish_turn()  # first, so that a subagent whose prompt is cancelled cannot slip in another call
        if turn is self.current_turn:
            for session in self._in_turn():
                session._gate.stop()

    def _on_end(self, turn: "Turn") -> None:
        self._publish_turn()
        for session in self._in_turn():
            session._gate.end_turn(turn.id)

    # Its place in the ledger

    def register(self) -> "OwnedSession | None":
        """List the session in the ledger now, so that others can see and steer it.

        Its first prompt, form or turn does that too. Returns this process's hold on the session in the ledger, or None
        for a remote session.
        """
        if (remote := self._listed.remote()) and not remote.is_listed:
            remote.sync()
        return self.listed().owned

    def listed(self) -> "ListedSession":
        """For the gate's own use: where the session's turns, messages and forms are kept."""
        return self._listed.get()

    def owned(self) -> "OwnedSession":
        """For the gate's own use: like `register`, but it raises a `Refusal` for a remote session."""
        if not (owned := self.register()):
            raise Refusal("unsupported", "A remote session has no ledger of its own")
        return owned

    @shielded
    def _replace(self, previous: "Session") -> None:
        """Close the session that had this id. Late answers to its prompts are told that it was opened again."""
        is_ours = previous._listed.opened_by == self._listed.opened_by
        with suppress(LedgerError):
            if is_ours and previous._listed.was_tried:
                self.register()
        previous._gate.was_replaced = True
        previous.close(keep_grants=True)
        with suppress(LedgerError):
            if is_ours:
                previous._drop_grants()

    def _drop_grants(self) -> None:
        if not self.is_remote and self.system.has_ledger():
            self._gate.grants.end_session(inherited=self._setup.named and not self.parent)
        if self._setup.named and self._setup.parent and not self.has_ui:
            finish(self._inquiries.end_grants_of(Sender(self.id, self.agent, None)))


def new_session_id() -> str:
    return secrets.token_hex(6)
