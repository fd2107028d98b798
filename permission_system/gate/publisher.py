"""Puts a session's start, decisions and end on the stream across processes, each by one way only.

What needs the ledger anyway goes into its journal. The rest goes into the spool, which opens no database. Of the
agents that a forwarded request passes through, the one that decides it publishes the decision.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from permission_hookspecs import SessionEnded, SessionStarted
from permission_hookspecs.events import Why
from permission_system.events.records import payload_json
from permission_system.events.spool import Spool
from permission_system.gate import reasons, records
from permission_system.gate.context import GateSession, Wait
from permission_system.text import well_formed

if TYPE_CHECKING:
    from permission_system.ledger.owner import OwnedSession
    from permission_system.ledger.undecided import UndecidedCall


class Publisher:
    """One session's way to the listeners of other processes."""

    def __init__(self, session: GateSession, spool: Spool, is_audited: Callable[[], bool]) -> None:
        self._session = session
        self._spool = spool
        self._is_audited = is_audited
        self.started_in: str | None = None  # the id of the spool that has the session's start

    def uses_spool(self, audited: bool) -> bool:
        """Whoever turns the audit log off wants no record of calls, unless they also follow the stream."""
        return audited or self._spool.is_followed()

    def start(self, cwd: str, *, in_ledger: bool) -> None:
        """Tell this process too. The ledger itself publishes the start and the end of a session that it lists."""
        session = self._session
        event = SessionStarted(
            session_id=session.id,
            agent_name=session.agent and well_formed(session.agent),
            cwd=well_formed(cwd),
            project=well_formed(session.project),
        )
        session.system.events.emit(event.channel, event, session)
        if not in_ledger and self.uses_spool(self._is_audited()):
            with suppress(OSError):
                if self._spool.append(event.channel, session.id, payload_json(event.to_wire())):
                    self.started_in = self._spool.id()

    def end(self, why: Why, *, in_spool: bool) -> None:
        event = SessionEnded(session_id=self._session.id, why=why)
        self._session.system.events.emit(event.channel, event, self._session)
        if in_spool and (self.started_in or self._spool.is_followed()):
            self._spool.append(event.channel, event.session_id, payload_json(event.to_wire()), create=False)

    def decided(self, channel: str, fields: dict[str, Any], wait: Wait | None, spooled: bool) -> None:
        if wait and wait.is_published:
            return
        if wait and wait.undecided:
            self._session.owned().owner.write_event(
                partial(wait.undecided.decide, channel, payload_json(fields).decode())
            )
        elif spooled and not (wait and wait.parent_took_it):
            self._spool.append(channel, self._session.id, payload_json(fields))


def expect_decision(owned: "OwnedSession", wait: Wait) -> "UndecidedCall":
    """Add the result to the commit that opens a prompt. From then on the call gets a decision even if we die."""
    from permission_system.ledger.undecided import UndecidedCall

    if wait.undecided is None:
        denial = wait.call.unanswered("cancelled", reasons.SESSION_ENDED)
        fallback = records.event_fields(wait.call, wait.masked(), denial)
        wait.undecided = UndecidedCall(owned, payload_json(fallback).decode())
    return wait.undecided
