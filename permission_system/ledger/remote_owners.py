"""Remote agents as owners. Each session of one has an owner of its own, which is alive while it renews a lease.

The prompts of such a session are owned by the servers that hold its asks. Those join the session, and do not take it.
"""

from permission_system.errors import Refusal
from permission_system.ledger import fence, sessions, sql, upkeep
from permission_system.ledger.database import Reader, Transaction
from permission_system.ledger.owner import REGISTER, RENEW, OwnedSession, Owner
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import REMOTE

_RENEW_ALL = sql.update("hosts", "renewed", "id LIKE :remote")
_LIKE = "SELECT id FROM hosts WHERE id LIKE :remote"
_WITH_NEWS = "SELECT unread_by FROM entries WHERE unread_by IS NOT NULL AND unread_by LIKE :remote"


def owner_id(token: str, session_id: str, opening: str) -> str:
    """It is the session's epoch too. What an agent names is hashed with its token's name, so it cannot be another's."""
    return _prefix(token) + fence.digest(token, session_id, opening)[:20]


def of_token(reader: Reader, token: str) -> set[str]:
    return {id for (id,) in reader.rows(_LIKE, remote=f"{_prefix(token)}%")}


def renew(transaction: Transaction, id: str) -> bool:
    """False if it has been taken for dead."""
    return bool(transaction.count(RENEW, id=id, renewed=transaction.now))


def register(transaction: Transaction, id: str) -> None:
    transaction.run(REGISTER, id=id, renewed=transaction.now)


def renew_all(transaction: Transaction) -> None:
    """For a server that starts: while none ran, no agent could renew."""
    transaction.run(_RENEW_ALL, remote=f"{REMOTE}%", renewed=transaction.now)


def with_news(reader: Reader) -> set[str]:
    """The owners that have an entry which somebody moved since they last looked."""
    return {id for (id,) in reader.rows(_WITH_NEWS, remote=f"{REMOTE}%")}


def close_all(transaction: Transaction, token: str) -> None:
    upkeep.close_dead_owners(transaction, of_token(transaction, token))


def _prefix(token: str) -> str:
    return REMOTE + fence.digest(token)[:16]


class JoinedSession(OwnedSession):
    """A server's place in a remote agent's session. It opens prompts there, and leaves the session as it is."""

    def __init__(self, owner: Owner, row: SessionRow) -> None:
        about = row.info()
        super().__init__(owner, row.id, about.agent, about.cwd, about.project)
        self.epoch, self.generation = row.epoch, row.generation
        self.undecided_under = owner.id
        with owner.write() as transaction:
            owner.renew(transaction)
        owner.sessions[self.epoch] = self

    def row(self, transaction: Transaction) -> SessionRow:
        row = sessions.get(transaction, self.session_id)
        if row is None or row.closed or row.epoch != self.epoch:
            raise Refusal("stale_binding", f"Session {self.session_id} is closed, or was opened again")
        return row

    def close(self) -> None:
        self.release()

    def record_close(self, transaction: Transaction) -> None:
        pass

    def revive(self, transaction: Transaction) -> None:
        pass
