"""One method for each endpoint."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import NoneType
from typing import Any
from urllib.parse import quote

from permission_hookspecs.events import FormIdentity, PromptIdentity
from permission_hookspecs.terminals import SendResult
from permission_system.client.connection import Connection, EventStream
from permission_system.errors import Refusal
from permission_system.events.audit import AuditEntry
from permission_system.events.audit_search import AuditQuery, DecisionPage, Overview
from permission_system.inbox.away import AwayMode
from permission_system.inbox.form_models import Form, Submission
from permission_system.inbox.grant_model import Grant
from permission_system.inbox.models import AnyAnswer, Outcome, Prompt
from permission_system.ledger.models import MAX_PAGE, Guard, Page, SessionInfo, T, refusing
from permission_system.policy.prompt_causes import PromptCauses
from permission_system.server.wire import FORM_INSTANCES, PROMPT_TARGETS, Caller, Capabilities
from permission_system.steering.models import Placement, Snapshot, StopResult, Ticket


class Client(AbstractContextManager["Client"]):
    """Lists and answers prompts, fills in forms and steers agents through `permission-system serve`.

    Safe to share between threads. A method raises `Refusal`, `TurnedAway` or `Unreachable`, and never retries.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """By default: PERMISSION_SYSTEM_SERVER, else `inboxUrl`; PERMISSION_SYSTEM_TOKEN, else the local token."""
        self._connection = Connection(url, token)
        self._call = self._connection.call
        self._advertised: tuple[str, ...] = ()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections to the server."""
        self._connection.close()

    def capabilities(self) -> tuple[str, ...]:
        """The names of the features that the server advertises."""
        try:
            self._advertised = self._call(Capabilities, "GET", "capabilities").capabilities
        except Refusal as refusal:
            if refusal.code != "not_found":
                raise
            self._advertised = ()
        return self._advertised

    def me(self) -> Caller:
        """The name and role of this client's token, and the tenants that it is limited to."""
        return self._call(Caller, "GET", "me")

    def events(self, after: int | None = None) -> EventStream:
        """From that cursor, or from now. Subscribe first and list afterwards, and nothing is missed."""
        return EventStream(self._connection, after)

    # Prompts

    def pending(self, *, session_id: str | None = None) -> Iterator[Prompt]:
        """Oldest first, fetched a page at a time."""
        return self._pages(Page[Prompt], "prompts", session_id)

    def history(self, *, session_id: str | None = None) -> Iterator[Prompt]:
        """Settled prompts, masked, the latest first."""
        return self._pages(Page[Prompt], "prompts/history", session_id)

    def prompt(self, ref: str) -> Prompt:
        """The prompt with this ref, in any state."""
        return self._call(Prompt, "GET", f"prompts/{_segment(ref)}")

    def answer(
        self, identity: PromptIdentity, answer: AnyAnswer | Mapping[str, object], *, operation_id: str | None = None
    ) -> Outcome:
        """Answer exactly this prompt. The same answer given again gets the same result."""
        self._require(PROMPT_TARGETS)
        body = {"identity": identity, "answer": answer, "operationId": operation_id}
        return self._call(Outcome, "POST", "prompts/answer", body)

    def decisions(self, limit: int = 100) -> list[AuditEntry]:
        """The last entries of the server's audit log, masked."""
        return self._call(list[AuditEntry], "GET", "decisions", limit=limit)

    def search_decisions(self, **conditions: Any) -> Iterator[AuditEntry]:
        """The server's audit log, the latest first. The conditions are the fields of `AuditQuery`."""
        query, after = _audit_query(conditions), None
        while True:
            page = self._call(DecisionPage, "GET", "decisions/search", **query, after=after)
            yield from page.items
            if (after := page.next) is None:
                return

    def overview(self, **conditions: Any) -> Overview:
        """How many decisions meet the conditions, and when people were asked."""
        while not (counted := self._call(Overview, "GET", "decisions/overview", **_audit_query(conditions))).complete:
            pass  # each request indexes more of the log
        return counted

    def prompt_causes(self, **conditions: Any) -> PromptCauses:
        """What asks most, and the rules that would save those prompts."""
        return self._call(PromptCauses, "GET", "decisions/causes", **_audit_query(conditions))

    def away(self) -> AwayMode:
        """Whether away mode is on for the server's machine."""
        return self._call(AwayMode, "GET", "away")

    def set_away(self, on: bool) -> AwayMode:
        """Switch away mode on or off for the server's machine."""
        return self._call(AwayMode, "POST", "away", {"on": on})

    def grants(self) -> list[Grant]:
        """The grants that are in force."""
        return self._call(list[Grant], "GET", "grants")

    def revoke_grant(self, id: str) -> Grant:
        """Revoke a grant, with the others that the same answer created."""
        return self._call(Grant, "DELETE", f"grants/{_segment(id)}")

    # Forms

    def forms(self, *, session_id: str | None = None) -> Iterator[Form]:
        """The forms that are open, fetched a page at a time."""
        return self._pages(Page[Form], "forms", session_id)

    def form(self, form_instance_id: str) -> Form:
        """One form, in any state."""
        return self._call(Form, "GET", f"forms/{_segment(form_instance_id)}")

    def submit(
        self, identity: FormIdentity, values: Mapping[str, object], *, operation_id: str | None = None
    ) -> Submission:
        """With the same `operation_id`, a retry gets the first attempt's result."""
        self._require(FORM_INSTANCES)
        body = {"identity": identity, "values": values, "operationId": operation_id}
        return self._call(Submission, "POST", "forms/submit", body)

    def dismiss(self, identity: FormIdentity) -> None:
        """Close exactly this form without submitting it."""
        self._require(FORM_INSTANCES)
        self._call(NoneType, "POST", "forms/dismiss", {"identity": identity})

    # Steering

    def sessions(self) -> list[SessionInfo]:
        """The open sessions, each with the `guard` for steering its present turn."""
        return self._call(list[SessionInfo], "GET", "sessions")

    def snapshot(self, session_id: str, message_id: str | None = None) -> Snapshot:
        """A session, its unsettled tickets, and the cursor from which to follow its events."""
        return self._call(Snapshot, "GET", "sessions/snapshot", sessionId=session_id, messageId=message_id)

    def ticket(self, session_id: str, message_id: str) -> Ticket:
        """What has become of one steering message."""
        return self._call(Ticket, "GET", "sessions/ticket", sessionId=session_id, messageId=message_id)

    def tickets(self, *, session_id: str | None = None) -> Iterator[Ticket]:
        """Settled tickets, the latest first."""
        return self._pages(Page[Ticket], "sessions/tickets", session_id)

    def steer(
        self,
        session_id: str,
        text: str,
        *,
        message_id: str | None = None,
        guard: Guard | None = None,
        placement: Placement = "current_turn",
        attachments: Sequence[str] = (),
        origin_epoch: str | None = None,
    ) -> Ticket:
        """Give a `message_id` to be able to retry: the same one gets the same ticket."""
        body = {
            "messageId": message_id or new_id(),
            "text": text,
            "guard": guard,
            "placement": placement,
            "attachments": attachments,
            "originEpoch": origin_epoch,
        }
        return self._call(Ticket, "POST", "sessions/steer", body, sessionId=session_id)

    def stop(
        self,
        session_id: str,
        *,
        turn_id: str | None = None,
        message_id: str | None = None,
        operation_id: str | None = None,
        origin_epoch: str | None = None,
        wait: float = 0,
    ) -> StopResult:
        """Interrupt exactly that turn, or retract exactly that message."""
        body = {
            "operationId": operation_id or new_id(),
            "turnId": turn_id,
            "messageId": message_id,
            "originEpoch": origin_epoch,
        }
        return self._call(StopResult, "POST", "sessions/stop", body, sessionId=session_id, wait=wait)

    def send_to_terminal(self, provider: str, target: str, text: str) -> SendResult:
        """The one action that is not safe to repeat after `Unreachable`."""
        return self._call(SendResult, "POST", "terminals/send", {"provider": provider, "target": target, "text": text})

    def _require(self, capability: str) -> None:
        if capability not in self._advertised and capability not in self.capabilities():
            raise Refusal("unsupported", f"The server lacks {capability}, so nothing was sent. Upgrade the server")

    def _pages(self, kind: type[Page[T]], path: str, session_id: str | None) -> Iterator[T]:
        after = None
        while True:
            page = self._call(kind, "GET", path, sessionId=session_id, limit=MAX_PAGE, after=after)
            yield from page.items
            if (after := page.next) is None:
                return


def new_id() -> str:
    return secrets.token_hex(12)


def _audit_query(conditions: Mapping[str, Any]) -> dict[str, Any]:
    with refusing("invalid_request", "The log cannot be searched"):
        return AuditQuery.model_validate(conditions).model_dump(mode="json", exclude_defaults=True)


def _segment(text: str) -> str:
    """An id that cannot lead to another endpoint."""
    return quote(text, safe="").replace(".", "%2E")
