"""Asks a parent agent: a call becomes a forwarded request, and the response its decision."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from permission_forwarding import models
from permission_forwarding.doorbell import has_listener
from permission_forwarding.folder import BadFile, Folder
from permission_forwarding.requester import ParentGone, Requester, Withdrawn
from permission_hookspecs import ALLOWING
from permission_system.concurrency import CancelToken, Steps
from permission_system.concurrency.forks import after_fork
from permission_system.concurrency.timeouts import LOCK_TIMEOUT
from permission_system.errors import Refusal
from permission_system.events import tracing
from permission_system.events.masking import mask_json
from permission_system.gate import reasons, records
from permission_system.gate.call import BoundPolicy, Call, Decision, policies_for_child
from permission_system.gate.context import Ask, Wait
from permission_system.gate.session_grants import SessionGrants
from permission_system.inbox import away
from permission_system.plugin_manager.registry import Registry
from permission_system.policy import Policy, PolicyError
from permission_system.policy.arguments import as_json
from permission_system.policy.grants import Asked, rules_of
from permission_system.text import lazy_pattern, well_formed, well_formed_data

_KEEPS_NO_KEYS = "This call has a key, which the parent agent or server cannot keep: it is pi, or an older version."
_COUNTS_NO_PEOPLE = (
    "This call needs several approvers, whom the parent agent or server cannot count: it is pi, or older."
)
_UNTIL_ITS_DEADLINE = 367 * 24 * 3600  # the parent ends the wait of a keyed call

_CONDITION = lazy_pattern(r'"when": "(?:[^"\\]|\\.)*+"')


class Sender(NamedTuple):
    """The agent from which a request comes, and the turn that it belongs to."""

    session_id: str
    agent: str | None
    turn_id: str | None


class Link(NamedTuple):
    """A subagent's connection to its parent.

    `send(request, seconds, cancel)` raises ParentGone, Withdrawn, TimeoutError, or BadFile for a corrupt file.
    """

    session_id: str
    send: Callable[[models.ForwardedRequest, float, CancelToken], Steps[models.ForwardedResponse]]
    inherit: Callable[[], list[BoundPolicy]]
    native: bool = True  # False for pi, whose responses have no digest and no resolution
    folder: Folder | None = None  # of a parent of our own in another process
    is_server: bool = False  # it takes questions. Forms and turns are listed there without the link

    def request(self, sender: Sender, *, id: str | None = None, **fields: Any) -> models.ForwardedRequest:
        return models.ForwardedRequest(
            id=id or models.new_request_id(),
            created_at=models.now_ms(),
            requester_session_id=sender.session_id,
            requester_agent_name=sender.agent or models.UNKNOWN_AGENT,
            target_session_id=self.session_id,
            turn_id=sender.turn_id,
            **fields,
        )

    def takes_inquiries(self) -> bool:
        """Whether the parent takes questions and forms, as those that publish their turn do."""
        return self.folder is not None and (self.folder.turn.exists() or not has_listener(self.folder.doorbell))


def link_by_files(address: models.ParentAddress) -> Link:
    requester = Requester(address)
    after_fork(requester.reset)

    def inherit() -> list[BoundPolicy]:
        if not address.native:
            return []
        if not has_listener(requester.folder.doorbell):
            raise ParentGone
        return policies_for_child(_read_policies(requester.folder.policy), address.agent)

    def send(request: models.ForwardedRequest, seconds: float, cancel: CancelToken) -> Steps[models.ForwardedResponse]:
        with requester.sent(request, seconds) as response:
            yield response, cancel.future
            if cancel.cancelled:
                raise Withdrawn
            return response.result()

    return Link(address.session_id, send, inherit, address.native, requester.folder if address.native else None)


def policies_to_json(policies: Iterable[BoundPolicy]) -> bytes:
    """The file from which subagents in other processes learn what binds them."""
    return json.dumps([_entry(bound) for bound in policies]).encode()


def _entry(bound: BoundPolicy) -> list[Any]:
    snapshot = bound.policy.snapshot()
    entry = [snapshot, bound.project, bound.ancestors]
    return [*entry, _metadata_to_store(bound, snapshot)] if bound.metadata else entry


def _metadata_to_store(bound: BoundPolicy, snapshot: dict[str, Any]) -> dict[str, Any]:
    """Without the entries that hold a secret, unless a condition may name them."""
    metadata = as_json(bound.metadata)
    secret = [key for key, value in metadata.items() if mask_json({key: value}) != {key: value}]
    if not secret:
        return dict(metadata)
    try:
        layers = [layer.data for layer in bound.policy.stack(bound.project).layers]
    except PolicyError:  # the subagent refuses every call until the file is mended
        layers = []
    conditions = " ".join(_CONDITION.findall(json.dumps([layers, snapshot["additions"]], ensure_ascii=False)))
    return {key: value for key, value in metadata.items() if key not in secret or key in conditions}


def _read_policies(path: Path) -> list[BoundPolicy]:
    try:
        if not (entries := json.loads(path.read_bytes())):
            raise ValueError("it is empty")
        return [
            BoundPolicy(Policy.from_snapshot(each), project, tuple(above), dict(*metadata))
            for each, project, above, *metadata in entries
        ]
    except (OSError, ValueError, TypeError) as error:
        raise PolicyError(f"The parent's policy cannot be read: {error}") from error


class AskParent:
    """Sends a session's asks over a link, and checks that each response is for the call that was sent."""

    def __init__(self, link: Link, grants: SessionGrants, forwarded: dict[str, Wait], plugins: Registry) -> None:
        self._link = link
        self._grants = grants
        self._forwarded = forwarded
        self._plugins = plugins

    def ask(self, ask: Ask) -> Steps[Decision]:
        call, cancel = ask.call, ask.wait.cancel
        if call.keyed and not self._link.native:
            return call.unanswered("gate_error", _KEEPS_NO_KEYS)
        if call.approvers > 1 and not self._link.native:
            return call.unanswered("confirmation_unavailable", _COUNTS_NO_PEOPLE)
        request = self._request(call)
        seconds = away.stretched(ask.settings.forwarding_timeout_ms / 1000)
        if call.keyed and call.keyed.wait and not call.keyed.settled:
            seconds = _UNTIL_ITS_DEADLINE
        self._forwarded[request.id] = ask.wait
        ask.wait.parent_took_it = self._link.native  # pi puts nothing on our stream
        try:
            response = yield from self._link.send(request, seconds, cancel)
        except ParentGone:
            return call.unanswered(*reasons.PARENT_GONE)
        except Withdrawn:
            return call.unanswered("cancelled", cancel.reason)
        except TimeoutError:
            return call.unanswered("timed_out", "The parent agent did not answer in time.")
        except BadFile as error:
            return call.unanswered("gate_error", f"The file exchanged with the parent agent cannot be used: {error}")
        finally:
            self._forwarded.pop(request.id, None)
        ask.wait.parent_took_it &= bool(response.responder_session_id)
        decision = self._decision(call, request, response)
        if not call.keyed or (decision.decided_by == "nobody" and not response.keyed):
            return decision
        if response.keyed is None:
            return call.unanswered("gate_error", _KEEPS_NO_KEYS)
        return replace(decision, request_id=response.keyed.request_id or request.id, is_news=response.keyed.is_news)

    def about_key(self, sender: Sender, keyed: models.KeyedAsk) -> Steps[models.KeyedReply]:
        """Look a key up or withdraw it. Raises a `Refusal` if the parent does not say how it stands."""
        if not self._link.native:
            raise Refusal("unsupported", _KEEPS_NO_KEYS.rstrip("."))
        request = self._link.request(sender, message=f"{keyed.action} a key", keyed=keyed)
        try:
            response = yield from self._link.send(request, LOCK_TIMEOUT * 2, CancelToken())
        except (ParentGone, TimeoutError, BadFile):
            raise Refusal("unavailable", "The parent agent, which keeps the keys, cannot be reached") from None
        if response.keyed is None:
            raise Refusal("unavailable", (response.denial_reason or _KEEPS_NO_KEYS).rstrip("."))
        return response.keyed

    def _request(self, call: Call) -> models.ForwardedRequest:
        whole = well_formed_data({"tool": call.tool, "input": call.input, "cwd": call.cwd, "agent": call.agent})
        return self._link.request(
            Sender(call.session_id, whole["agent"], call.turn_id),
            id=call.request_id,
            session_approval=_proposal(call),
            call=None if call.description_only else models.FullCall(**whole),
            asks=tuple(well_formed_data(each.to_wire()) for each in call.asks),
            keyed=call.keyed,
            can_edit=call.can_edit,
            can_note=call.can_note,
            preview=well_formed_data(call.preview),
            call_id=records.shown_call_id(call),
            metadata=records.shown_metadata(call.metadata) or None,
            traceparent=call.traceparent,
            traced=call.traced_by_requester or self._is_traced(),
            **well_formed_data(call.display._asdict()),
        )

    def _is_traced(self) -> bool:
        return any((each.name, each.state) == (tracing.PLUGIN, "loaded") for each in self._plugins.statuses())

    def _decision(self, call: Call, request: models.ForwardedRequest, response: models.ForwardedResponse) -> Decision:
        from permission_system.inbox.models import Answer, Edit

        if response.approved != response.state.startswith("approved"):
            return call.unanswered("gate_error", "The parent's response contradicts itself.")
        reason = None if response.approved else response.denial_reason or "The parent agent denied this call."
        for_session = response.state == "approved_for_session"
        if not self._link.native:  # pi keeps no grants for its subagents
            if for_session := for_session and request.session_approval is not None:
                self._grants.give(call, Answer.allow("session"), "parent")
            return call.decide("parent_denied" if reason else "parent_approved", "parent", reason, None, for_session)
        resolution = response.resolution
        if resolution is None or response.approved != (resolution in ALLOWING):
            return call.unanswered("gate_error", "The parent's response does not say how it was decided.")
        if resolution != "gate_error" and response.digest != (request.call and request.call.digest()):
            return call.unanswered("gate_error", "The parent's response is for a different call.")
        decision = call.decide(resolution, response.decided_by or "parent", reason, response.audited_in, for_session)
        decision = replace(decision, note=response.note, approvers=response.approvers)
        if edited := response.edited:
            rules = (*rules_of(call.asks), *map(Asked.model_validate, edited.asks))
            return replace(decision, edit=Edit(input=edited.input, by=edited.by), edited_under=rules)
        if decision.allowed and call.approvers > max(len(response.approvers), 1):
            return call.unanswered("gate_error", _COUNTS_NO_PEOPLE)
        return decision


def _proposal(call: Call) -> models.SessionApproval | None:
    """pi shows the grant for one surface only, and a grant that was not shown must not be given."""
    patterns = tuple(well_formed(each.grant_pattern) for each in call.asks if each.grant_pattern)
    surfaces = {each.surface for each in call.asks}
    return (
        models.SessionApproval(surface=surfaces.pop(), patterns=patterns) if patterns and len(surfaces) == 1 else None
    )
