"""Named tokens. The ledger holds their digests, so every server on it honours the same ones."""

import hashlib
import re

from sqlalchemy import bindparam, select

from permission_system.errors import Refusal
from permission_system.ledger.database import Ledger, Reader
from permission_system.ledger.tables import tokens
from permission_system.server.wire import LOCAL_NAME, Caller, Role, new_secret

_NAME = re.compile(r"\w[\w.@+-]{0,63}")
# The audit log uses these for deciders that are not named tokens.
_RESERVED = (LOCAL_NAME, "dialog", "host", "nobody", "parent", "policy", "user")

_c = tokens.c
_ALL = select(_c.name, _c.role, _c.created).order_by(_c.name)
_NAMED = _ALL.where(_c.name == bindparam("name"))
_HOLDER = _ALL.where(_c.digest == bindparam("digest"))
_DIGESTS = select(_c.digest)
_INSERT = tokens.insert().inline()
_DELETE = tokens.delete().where(_c.name == bindparam("name"))


class Token(Caller):
    created: float


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class Tokens:
    """The named tokens in one ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def create(self, name: str, role: Role) -> str:
        """Returns the secret, which is kept nowhere."""
        if not _NAME.fullmatch(name):
            raise Refusal("invalid_request", "A token's name has 1 to 64 letters, digits or any of . _ - + @")
        if name.lower() in _RESERVED:
            raise Refusal("invalid_request", f"The name {name!r} is reserved")
        secret = new_secret()
        with self._ledger.write() as transaction:
            if transaction.rows(_NAMED, name=name):
                raise Refusal(
                    "operation_conflict", f"There already is a token {name!r}. To replace it, revoke it first"
                )
            transaction.run(_INSERT, name=name, role=role, digest=digest_of(secret), created=transaction.now)
        return secret

    def all(self) -> list[Token]:
        return [Token(name=name, role=role, created=created) for name, role, created in self._ledger.rows(_ALL)]

    def revoke(self, name: str) -> None:
        with self._ledger.write(durable=True) as transaction:
            if not (_NAME.fullmatch(name) and transaction.run(_DELETE, name=name)):
                raise Refusal("not_found", f"There is no token {name!r}")

    def holder(self, digest: str, within: Reader | None = None) -> Caller | None:
        rows = (within or self._ledger).rows(_HOLDER, digest=digest)
        return next((Caller(name=name, role=role) for name, role, _ in rows), None)

    def digests(self) -> set[str]:
        return {digest for (digest,) in self._ledger.rows(_DIGESTS)}
