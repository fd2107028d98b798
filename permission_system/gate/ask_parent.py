"""The route to a parent: a call becomes a forwarded request, and the response its outcome."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from permission_forwarding.doorbell import has_listener
from permission_forwarding.folder import BadFile, Folder
from permission_forwarding.models import (
    UNKNOWN_AGENT,
    ForwardedRequest,
    ForwardedResponse,
    FullCall,
    ParentAddress,
    SessionApproval,
    new_request_id,
    now_ms,
)
from permission_forwarding.requester import ParentGone, Requester, Withdrawn
from permission_hookspecs import ALLOWING
from permission_system.concurrency import Steps
from permission_system.concurrency.forks import after_fork
from permission_system.gate import policy_chain
from permission_system.gate.call import PARENT_GONE, Call, Outcome, unanswered
from permission_system.gate.granted import Granted
from permission_system.gate.route import Ask
from permission_system.inbox.models import Answer
from permission_system.text import well_formed, well_formed_data


class Sender(NamedTuple):
    """The agent from which a request comes, and the turn that it belongs to."""

    session_id: str
    agent: str | None
    turn_id: str | None


class Link(NamedTuple):
    """A subagent's connection to its parent.

    `send(request, seconds, withdrawn)` raises ParentGone, Withdrawn, TimeoutError, or Unreadable for a corrupt file.
    """

    session_id: str
    send: Callable[[ForwardedRequest, float, Future[str]], Steps[ForwardedResponse]]
    inherit: Callable[[], list[policy_chain.BoundPolicy]]
    native: bool = True  # False for pi, whose responses have no digest and no resolution
    folder: Folder | None = None  # of a parent of our own in another process

    def request(self, sender: Sender, *, id: str | None = None, **fields: Any) -> ForwardedRequest:
        return ForwardedRequest(
            id=id or new_request_id(),
            created_at=now_ms(),
            requester_session_id=sender.session_id,
            requester_agent_name=sender.agent or UNKNOWN_AGENT,
            target_session_id=self.session_id,
            turn_id=sender.turn_id,
            **fields,
        )

    def takes_inquiries(self) -> bool:
        """Whether the parent takes questions and forms, as those that publish their turn do."""
        return self.folder is not None and (self.folder.turn.exists() or not has_listener(self.folder.doorbell))


def link_by_files(address: ParentAddress) -> Link:
    requester = Requester(address)
    after_fork(requester.reset)

    def inherit() -> list[policy_chain.BoundPolicy]:
        if not address.native:
            return []
        if not has_listener(requester.folder.doorbell):
            raise ParentGone
        return policy_chain.policies_for_child(policy_chain.read(requester.folder.policy), address.agent)

    def send(request: ForwardedRequest, seconds: float, withdrawn: Future[str]) -> Steps[ForwardedResponse]:
        with requester.sent(request, seconds) as response:
            yield response, withdrawn
            if withdrawn.done():
                raise Withdrawn
            return response.result()

    return Link(address.session_id, send, inherit, address.native, requester.folder if address.native else None)


class AskParent:
    def __init__(self, link: Link, granted: Granted, forwarded: dict[str, Call]) -> None:
        self._link = link
        self._granted = granted
        self._forwarded = forwarded

    def ask(self, ask: Ask) -> Steps[Outcome]:
        request = self._request(ask)
        self._forwarded[request.id] = ask.call
        try:
            response = yield from self._link.send(request, ask.settings.forwarding_timeout_ms / 1000, ask.withdrawn)
        except ParentGone:
            return PARENT_GONE
        except Withdrawn:
            return unanswered("cancelled", ask.withdrawn.result())
        except TimeoutError:
            return unanswered("timed_out", "The parent agent did not answer in time.")
        except BadFile as error:
            return unanswered("gate_error", f"The file exchanged with the parent agent cannot be used: {error}")
        finally:
            self._forwarded.pop(request.id, None)
        if response.approved != response.state.startswith("approved"):
            return unanswered("gate_error", "The parent's response contradicts itself.")
        return _our_outcome(request, response) if self._link.native else self._pi_outcome(ask, request, response)

    def _request(self, ask: Ask) -> ForwardedRequest:
        call = ask.call
        whole = well_formed_data({"tool": call.tool, "input": call.input, "cwd": call.cwd, "agent": call.agent})
        return self._link.request(
            Sender(call.session_id, whole["agent"], call.turn_id),
            id=call.request_id,
            session_approval=_proposal(ask),
            call=None if call.description_only else FullCall(**whole),
            asks=tuple(well_formed_data(each.to_wire()) for each in ask.asks),
            preview=well_formed_data(call.preview),
            **well_formed_data(ask.display._asdict()),
        )

    def _pi_outcome(self, ask: Ask, request: ForwardedRequest, response: ForwardedResponse) -> Outcome:
        if not response.approved:
            return Outcome("parent_denied", "parent", response.denial_reason or "The parent agent denied this call.")
        for_session = response.state == "approved_for_session" and request.session_approval is not None
        if for_session:
            self._granted.give(ask.call, ask.asks, Answer.allow("session"), "parent")
        return Outcome("parent_approved", "parent", grant_as_offered=for_session)


def _proposal(ask: Ask) -> SessionApproval | None:
    """pi shows the grant for one surface only, and a grant that was not shown must not be given."""
    patterns = tuple(well_formed(each.grant_pattern) for each in ask.asks if each.grant_pattern)
    surfaces = {each.surface for each in ask.asks}
    return SessionApproval(surface=surfaces.pop(), patterns=patterns) if patterns and len(surfaces) == 1 else None


def _our_outcome(request: ForwardedRequest, response: ForwardedResponse) -> Outcome:
    resolution = response.resolution
    if resolution is None or response.approved != (resolution in ALLOWING):
        return unanswered("gate_error", "The parent's response does not say how it was decided.")
    if resolution != "gate_error" and response.digest != (request.call and request.call.digest()):
        return unanswered("gate_error", "The parent's response is for a different call.")
    reason = None if response.approved else response.denial_reason or "The parent agent denied this call."
    as_offered = response.state == "approved_for_session"
    return Outcome(resolution, response.decided_by or "parent", reason, response.audited_in, as_offered)
