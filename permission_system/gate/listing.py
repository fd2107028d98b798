"""When and where a session is listed, and who else may hold it: a process that forked this one, or a successor.

Importing this loads no database code, since a session that only rules decide for is never listed.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from permission_system.concurrency.timeouts import Lazy
from permission_system.gate.context import GateSession
from permission_system.gate.gate import Setup

if TYPE_CHECKING:
    from permission_system.gate.listed_session import ListedSession
    from permission_system.gate.remote_session import RemoteSession
    from permission_system.ledger.owner import Owner


class SessionListing(Lazy["ListedSession"]):
    """Lists one session in the ledger or at a server, the first time that `get` is called in each process."""

    def __init__(
        self, session: GateSession, setup: Setup, owner: "Lazy[Owner]", started_in: Callable[[], str | None]
    ) -> None:
        """`started_in` gives the id of the spool that has the session's start."""
        super().__init__(self._list)
        self.opened_by = os.getpid()
        self.was_tried = False  # even a listing that failed may have been committed
        self._session = session
        self._setup = setup
        self._owner = owner
        self._started_in = started_in

    def remote(self, must: bool = True) -> "RemoteSession | None":
        """None for a session that a ledger lists. Unless it `must`, also for one that nothing has listed yet."""
        if not (self._setup.server and (must or self.opened)):
            return None
        from permission_system.gate.remote_session import RemoteSession

        return listed if isinstance(listed := self.get(), RemoteSession) else None

    def is_borrowed(self) -> bool:
        """Whether this process was forked from the one that opened the session, and that one still runs."""
        if self.opened_by == os.getpid():
            return False
        import psutil

        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.opened_by).status() != psutil.STATUS_ZOMBIE
        return False

    def is_held_elsewhere(self) -> bool:
        """By the process that this one was forked from, or by one that has opened the session again."""
        if self.opened_by != os.getpid():
            return self.is_borrowed()
        system, id = self._session.system, self._setup.id
        may_be_listed = self.was_tried or (self._setup.named and not self._session.parent)
        if self._setup.server or not (may_be_listed and system.has_ledger()):
            return False
        from permission_system.ledger import sessions

        row = sessions.get(system.ledger, id)
        return bool(row and not row.closed) and any(each.session_id == id for each in system.steering.sessions())

    def _list(self) -> "ListedSession":
        from permission_system.gate.listed_session import LedgerSession

        setup, self.was_tried = self._setup, True
        # Forked workers must not take the session from a parent that still runs, or from each other.
        id = f"{setup.id}.{os.getpid()}" if self.is_borrowed() else setup.id
        if setup.server:
            from permission_system.gate.remote_session import RemoteSession

            return RemoteSession(setup.server, id, self._session, starts_turns=setup.starts_turns)
        owned = setup.joined or self._owner.get().open_session(
            id,
            agent=setup.agent,
            cwd=setup.cwd,
            project=setup.project,
            starts_turns=setup.starts_turns,
            started_in=self._started_in() if id == setup.id else None,
        )
        return LedgerSession(owned, self._session.system.steering)
