"""A session's side of being a parent: its mailbox, and the responses it gives."""

import os
import threading
import time
from concurrent.futures import Future, wait
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from permission_forwarding import models
from permission_forwarding.files import write_atomically
from permission_forwarding.folder import first_fault, remove_abandoned
from permission_forwarding.mailbox import Delivery, Mailbox, log
from permission_forwarding.models import UNKNOWN_AGENT, ForwardedRequest, ForwardedResponse
from permission_hookspecs import Forwarding
from permission_hookspecs.tenants import full_id, tenant_of
from permission_system import config
from permission_system.concurrency import CancelToken, Job, Steps, in_background, shielded
from permission_system.concurrency.forks import after_fork
from permission_system.errors import PermissionSystemError
from permission_system.events.masking import mask, mask_json
from permission_system.events.tracing import valid_traceparent
from permission_system.events.ui_prompt import Display
from permission_system.gate.ask_parent import Link, Sender, policies_to_json
from permission_system.gate.call import BoundPolicy, Call, Decision, policies_for_child
from permission_system.gate.context import Wait
from permission_system.gate.gate import Gate
from permission_system.gate.inquiries import Inquiries, Inquiry, Unanswered
from permission_system.policy.grants import Asked, rules_of

_remove_abandoned_once = cache(remove_abandoned)


class Subagents:
    """Takes the requests of a session's subagents, from child sessions and from files, and responds to each."""

    def __init__(self, gate: Gate, inquiries: Inquiries) -> None:
        self._session = gate.session
        self._gate = gate
        self._inquiries = inquiries
        self._mailbox_id = gate.session.id
        self._root = config.forwarding_dir()
        self._closed = False
        self._reset()
        after_fork(self._leave_mailbox)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._mailbox: Mailbox | None = None
        self._shares_turn = False
        self._answering: set[Future[None]] = set()

    def link(self) -> Link:
        """For a child session in this process. Its calls wait as long as this session's own."""
        return Link(self._session.id, lambda request, _, cancel: self.answer(request, cancel), self._policies_for_child)

    @shielded
    def serve(self) -> Mailbox:
        """Start picking up request files, in our folder and in the one that pi's subagents use."""
        with self._lock:
            if self._closed:
                raise PermissionSystemError("The session is closed, so it can have no subagents")
            if self._mailbox and not self._mailbox.folder.doorbell.exists():  # the folder was deleted
                self._mailbox.close()
                self._mailbox = None
            if self._mailbox is None:
                _remove_abandoned_once(self._root)
                self._mailbox = Mailbox([self._root, models.pi_root(os.environ)], self._mailbox_id, self._receive)
                self._shares_turn = self._mailbox.folder.turn.exists()  # with the subagents of a predecessor
                self.publish_turn()
            return self._mailbox

    @shielded
    def variables(self, agent: str | None) -> dict[str, str]:
        write_atomically(self.serve().folder.policy, policies_to_json(self._policies_for_child()))
        self._shares_turn = True
        self.publish_turn()
        # The subagent may start in another folder, where a relative home would be a different one.
        pinned = {config.HOME_VARIABLE: str(config.config_dir())} if os.environ.get(config.HOME_VARIABLE) else {}
        return pinned | models.child_variables(self._root, self._mailbox_id, agent)

    def publish_turn(self) -> None:
        """Tell subagents in other processes that a turn began, ended or was stopped."""
        if self._shares_turn:
            with self._lock:
                if self._mailbox:
                    self._mailbox.publish_turn(self._gate.turns.to_file())

    def answer(
        self, request: ForwardedRequest, cancel: CancelToken, ancestors: tuple[str | None, ...] = ()
    ) -> Steps[ForwardedResponse]:
        """Settle a subagent's request for approval, however it came. What is denied to `ancestors` is denied to it."""
        if request.keyed and request.call is None:
            return (yield from self._answer_about_key(request.keyed))
        edited = None
        try:
            call = _call(request, self._requester(request), ancestors, self._gate.metadata)
            decision = yield from self._gate.settle(waiting := Wait(call, cancel))
            edited = _edited(waiting.call) if decision.input is not None else None
        except ValueError:
            reason = "The forwarded request is corrupt: its asks cannot be read, or it names another tenant."
            decision = Decision(request.id, False, "gate_error", reason, "nobody")
        return self._response(
            approved=decision.allowed,
            for_session=decision.grant_as_offered,
            denial_reason=decision.reason,
            resolution=decision.resolution,
            digest=request.call and request.call.digest(),
            decided_by=decision.decided_by,
            audited_in=decision.audited_in,
            edited=edited,
            note=decision.note if decision.allowed else None,
            approvers=decision.approvers,
            keyed=request.keyed and models.KeyedReply(request_id=decision.request_id, is_news=decision.is_news),
        )

    def _answer_about_key(self, keyed: models.KeyedAsk) -> Steps[ForwardedResponse]:
        try:
            if keyed.action == "authorize":
                raise PermissionSystemError("A key needs the whole call")
            return self._response(approved=False, keyed=(yield from self._gate.keys.about(keyed)))
        except PermissionSystemError as error:
            return self._response(approved=False, resolution="gate_error", denial_reason=str(error))

    def close(self) -> None:
        wait(list(self._answering), 2)
        with self._lock:
            mailbox, self._mailbox = self._mailbox, None
            self._closed = True
        if mailbox:
            mailbox.close()

    def _requester(self, request: ForwardedRequest) -> str:
        """Its id within this session's tenant. Raises ValueError if it names another."""
        return full_id(tenant_of(self._session.id), request.requester_session_id)

    def _policies_for_child(self) -> list[BoundPolicy]:
        return policies_for_child(self._gate.policies.members, self._session.agent)

    def _leave_mailbox(self) -> None:
        """It stays with the original process. Subagents that the forked one starts get a mailbox of their own."""
        self._mailbox_id = f"{self._session.id}.{os.getpid()}"
        self._reset()

    def _receive(self, delivery: Delivery) -> None:
        job = Job(self._respond(delivery))
        self._answering.add(job.result)
        job.result.add_done_callback(self._answering.discard)
        in_background(job.advance)

    def _respond(self, delivery: Delivery) -> Steps[None]:
        request, cancel = delivery.request, CancelToken(delivery.withdrawn)
        try:
            if mask_json(wire := request.to_wire()) != wire:
                delivery.erase()
            is_approval = request.question is None and request.form is None and not request.closing
            if request.turn_id is None and (request.call or not is_approval):
                request = request.model_copy(update={"turn_id": self._gate.turns.state().turn_id})
            if is_approval:
                delivery.respond((yield from self.answer(request, cancel, (self._session.agent,))))
            else:
                delivery.respond((yield from self.answer_other(request, cancel)))
        except Exception as error:
            delivery.answered = True
            log.error("No response could be given to request %s: %r", request.id, error)

    def answer_other(self, request: ForwardedRequest, cancel: CancelToken) -> Steps[ForwardedResponse]:
        """Settle a request that is no approval: a question, a form or a subagent's end."""
        from permission_system.inbox.models import ApprovalQuestion, Question

        try:
            sender = Sender(self._requester(request), _agent_of(request), request.turn_id)
            parts = (request.call, request.question, request.form, request.closing or None)
            if sum(part is not None for part in parts) > 1:
                raise ValueError("it has more than one of call, question, form and closing")
            if request.closing:
                yield from self._inquiries.end_grants_of(sender)
                return self._response(approved=True)
            if request.question is None:
                from permission_system.gate.forwarded_forms import show_form

                fields = yield from show_form(request, sender, self._gate, self._inquiries.link(), cancel)
                return self._response(approved=fields.get("values") is not None, **fields)
            question: Question = TypeAdapter(Question).validate_python(request.question)
            if isinstance(question, ApprovalQuestion):
                raise ValueError("an approval is asked for with call")
            inquiry = Inquiry(question, sender, request.timeout(), self._gate.running_loop(), cancel)
            answer = yield from self._inquiries.put(inquiry)
            return self._response(approved=True, answer=answer.to_wire())
        except Unanswered as error:
            return self._response(approved=False, why=error.why, denial_reason=str(error))
        except Exception as error:
            cause = first_fault(error) if isinstance(error, ValidationError) else mask(str(error))
            reason = f"The request cannot be shown: {cause}"
            return self._response(approved=False, why="unavailable", denial_reason=reason)

    def _response(self, *, approved: bool, for_session: bool = False, **fields: Any) -> ForwardedResponse:
        state = "denied_with_reason" if not approved else "approved_for_session" if for_session else "approved"
        return ForwardedResponse.model_validate(
            {"approved": approved, "state": state, "responder_session_id": self._mailbox_id, **fields}
        )


def _edited(call: Call) -> models.EditedCall:
    assert call.edit
    return models.EditedCall(
        input=call.edit.input, by=call.edit.by, asks=tuple(each.to_wire() for each in rules_of(call.asks))
    )


def _agent_of(request: ForwardedRequest) -> str | None:
    if request.call:
        return request.call.agent
    return None if request.requester_agent_name == UNKNOWN_AGENT else request.requester_agent_name or None


def _call(
    request: ForwardedRequest, session_id: str, ancestors: tuple[str | None, ...], metadata: dict[str, Any]
) -> Call:
    agent = _agent_of(request)
    call = Call(request.id, "", {}, "", agent, session_id, request.turn_id, request.source)._replace(
        forwarding=Forwarding(requester_agent_name=agent, requester_session_id=session_id or None),
        subagent_asks=tuple(Asked.model_validate(each) for each in request.asks or ()),
        ancestors=ancestors,
        started=time.monotonic(),
        call_id=request.call_id,
        metadata=metadata | (request.metadata or {}),
        traceparent=valid_traceparent(request.traceparent),
        traced_by_requester=request.traced,
    )
    if whole := request.call:
        if request.asks is None:
            raise ValueError("a subagent must say what its own rules ask about, even if that is nothing")
        call = call._replace(can_edit=request.can_edit, can_note=request.can_note)
        return call._replace(
            tool=whole.tool, input=whole.input, cwd=whole.cwd, preview=request.preview, keyed=request.keyed
        )
    if proposal := request.session_approval:
        offered = (each if mask(each) == each else None for each in proposal.patterns)
        asks = (Asked(surface=proposal.surface, value=request.value or "", grant_pattern=each) for each in offered)
        call = call._replace(subagent_asks=tuple(asks))
    return call.described_as(Display(request.message, request.source, request.surface, request.value))
