"""Remote agents as owners. Each session of one has an owner of its own, which is alive while it renews a lease.

The prompts of such a session are owned by the servers that hold its asks. Those join the session, and do not take it.
"""

from sqlalchemy import bindparam, select

from permission_system.errors import Refusal
from permission_system.ledger import fence, sessions, upkeep
from permission_system.ledger.database import Reader, Transaction
from permission_system.ledger.owner import OwnedSession, Owner
from permission_system.ledger.sessions import SessionRow
from permission_system.ledger.states import REMOTE
from permission_system.ledger.tables import entries, owners

_IS_REMOTE = bindparam("remote", type_=owners.c.id.type)
_RENEW = owners.update().where(owners.c.id == bindparam("key")).values(renewed=bindparam("renewed"))
_RENEW_ALL = owners.update().where(owners.c.id.like(_IS_REMOTE)).values(renewed=bindparam("renewed"))
_REGISTER = owners.insert().inline()
_LIKE = select(owners.c.id).where(owners.c.id.like(_IS_REMOTE))
_WITH_NEWS = select(entries.c.unread_by).where(entries.c.unread_by.is_not(None), entries.c.unread_by.like(_IS_REMOTE))


def owner_id(token: str, session_id: str, opening: str) -> str:
    """It is the session's epoch too. What an agent names is hashed with its token's name, so it cannot be another's."""
    return _prefix(token) + fence.digest(token, session_id, opening)[:20]


def of_token(reader: Reader, token: str) -> set[str]:
    return {id for (id,) in reader.rows(_LIKE, remote=f"{_prefix(token)}%")}


def renew(transaction: Transaction, id: str) -> bool:
    """False if it has been taken for dead."""
    return bool(transaction.run(_RENEW, key=id, renewed=transaction.now))


def register(transaction: Transaction, id: str) -> None:
    transaction.run(_REGISTER, id=id, renewed=transaction.now)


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
