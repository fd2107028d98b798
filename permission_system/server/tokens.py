"""Named tokens, and browsers' sign-ins. The ledger holds their digests, so every server on it honours the same ones.

A browser exchanges a token for a sign-in, a second secret that stands for the token until one of the two is ended.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

from permission_hookspecs.tenants import checked_tenants
from permission_system.errors import Refusal
from permission_system.ledger import remote_owners, sql
from permission_system.ledger.database import Ledger, Reader
from permission_system.ledger.models import refusing
from permission_system.server.wire import LOCAL_NAME, Caller, Role, new_secret

SIGN_IN_PREFIX = "pst_page_"
MOST_SIGN_INS = 100  # of one token; the oldest ends to make room

_NAME = re.compile(r"\w[\w.@+-]{0,63}")
# The audit log uses these for deciders that are not named tokens.
_RESERVED: tuple[str, ...] = (LOCAL_NAME, "dialog", "host", "nobody", "parent", "policy", "user")
_RESERVED += ("remote", "tenant")  # the ids of their sessions would read as the server's own, or a tenant's
# Before the role of a limited token. A running server that knows no tenants then fails on it, and admits nobody.
_LIMITED = "limited "

_SELECT = "SELECT name, role, created, tenants FROM tokens"
_ALL = f"{_SELECT} ORDER BY name"
_NAMED = f"{_SELECT} WHERE name = :name"
_HOLDER = f"{_SELECT} WHERE digest = :digest"
_DIGESTS = "SELECT digest FROM tokens UNION ALL SELECT digest FROM sign_ins"
_INSERT = sql.insert("tokens", "name, role, digest, created, tenants")
_DELETE = "DELETE FROM tokens WHERE name = :name"

_SIGN_IN = sql.insert("sign_ins", "digest, token_digest, created")
_SIGN_OUT = "DELETE FROM sign_ins WHERE digest = :digest"
_SIGN_OUT_ALL = "DELETE FROM sign_ins WHERE token_digest IN (SELECT digest FROM tokens WHERE name = :name)"
_TOKEN_OF = "SELECT token_digest FROM sign_ins WHERE digest = :digest"
_SIGN_INS_OF = "SELECT digest FROM sign_ins WHERE token_digest = :token_digest ORDER BY created DESC"


class Token(Caller):
    created: float


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _fields(name: str, role: str, created: float, tenants: str | None) -> dict[str, Any]:
    return {
        "name": name,
        "role": role.removeprefix(_LIMITED),
        "created": created,
        "tenants": tenants and json.loads(tenants),
    }


class Tokens:
    """The named tokens in one ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def create(self, name: str, role: Role, tenants: Iterable[str] | None = None) -> str:
        """Returns the secret, which is kept nowhere. With `tenants`, the token reaches only their sessions."""
        if not _NAME.fullmatch(name):
            raise Refusal("invalid_request", "A token's name has 1 to 64 letters, digits or any of . _ - + @")
        if name.lower() in _RESERVED or name == "tenant":  # an agent's session ids begin with its token's name
            raise Refusal("invalid_request", f"The name {name!r} is reserved")
        with refusing("invalid_request", "The token cannot be limited"):
            if (limit := checked_tenants(tenants)) == frozenset():
                raise ValueError("it names no tenant")
        powers = (
            {"role": _LIMITED + role, "tenants": json.dumps(sorted(limit))}
            if limit
            else {"role": role, "tenants": None}
        )
        secret = new_secret()
        with self._ledger.write() as transaction:
            if transaction.rows(_NAMED, name=name):
                raise Refusal(
                    "operation_conflict", f"There already is a token {name!r}. To replace it, revoke it first"
                )
            transaction.run(_INSERT, name=name, digest=digest_of(secret), created=transaction.now, **powers)
        return secret

    def all(self) -> list[Token]:
        return [Token.model_validate(_fields(*row)) for row in self._ledger.rows(_ALL)]

    def revoke(self, name: str) -> None:
        with self._ledger.write(durable=True) as transaction:
            if not (_NAME.fullmatch(name) and transaction.rows(_NAMED, name=name)):
                raise Refusal("not_found", f"There is no token {name!r}")
            transaction.run(_SIGN_OUT_ALL, name=name)
            transaction.run(_DELETE, name=name)
            remote_owners.close_all(transaction, name)

    def sign_in(self, token_digest: str, previous: str | None = None) -> str:
        """The secret of a new sign-in. A browser's `previous` one is kept if it is for this token, and else ended."""
        secret = new_secret(SIGN_IN_PREFIX)
        with self._ledger.write() as transaction:
            held = [digest for (digest,) in transaction.rows(_SIGN_INS_OF, token_digest=token_digest)]
            if previous and digest_of(previous) in held:
                return previous
            for digest in [digest_of(previous or ""), *held[MOST_SIGN_INS - 1 :]]:
                transaction.run(_SIGN_OUT, digest=digest)
            transaction.run(_SIGN_IN, digest=digest_of(secret), token_digest=token_digest, created=transaction.now)
        return secret

    def sign_out(self, digest: str) -> None:
        with self._ledger.write(durable=True) as transaction:
            transaction.run(_SIGN_OUT, digest=digest)

    def token_of(self, digest: str, within: Reader | None = None) -> str | None:
        """The digest of the token that a sign-in stands for. None if this is no sign-in's digest."""
        return next((token for (token,) in (within or self._ledger).rows(_TOKEN_OF, digest=digest)), None)

    def holder(self, digest: str, within: Reader | None = None) -> Caller | None:
        rows = (within or self._ledger).rows(_HOLDER, digest=digest)
        return next((Caller.model_validate(_fields(*row)) for row in rows), None)

    def digests(self) -> set[str]:
        """Of the tokens and the sign-ins."""
        return {digest for (digest,) in self._ledger.rows(_DIGESTS)}
