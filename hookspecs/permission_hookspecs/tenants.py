"""Tenants: the customers or teams whose agents share a ledger, and must not meet in it.

A session's tenant is part of its id: `order-7` of the tenant `acme` is `tenant:acme/order-7`. So whatever is kept or
announced under a session's id belongs to exactly one tenant, or to none, and two tenants' names never collide.
"""

import operator
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from pydantic import Field

# The tenants that someone is limited to. None is no limit, and alone reaches the sessions that have no tenant.
Tenants = frozenset[str] | None

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@+:-]{0,63}")
_PREFIX = re.compile(f"tenant:({_NAME.pattern})/")


def checked_tenant(name: str) -> str:
    """Return the name if it is a valid name for a tenant. Otherwise raise ValueError."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(
            "a tenant's name has 1 to 64 ASCII letters, digits or any of . _ - + @ : and begins with a letter or digit"
        )
    return name


def checked_tenants(names: Iterable[str] | None) -> Tenants:
    """Return one tenant's name, or several, as a set. Raise ValueError if a name is not valid.

    None stays None, which means no limit. An empty set gives access to nothing.
    """
    return None if names is None else frozenset(map(checked_tenant, [names] if isinstance(names, str) else names))


def tenant_of(session_id: str | None) -> str | None:
    """Return the tenant of the session with this id, or None if it has none."""
    found = _PREFIX.match(session_id) if session_id else None
    return found[1] if found else None


def local_id(session_id: str) -> str:
    """Return a session's id without its tenant, as the session's program chose it."""
    found = _PREFIX.match(session_id)
    return session_id[found.end() :] if found else session_id


def full_id(tenant: str | None, id: str) -> str:
    """Return the id that a session has within a tenant, such as `tenant:acme/order-7`.

    An id that already names the tenant is returned unchanged. Raises ValueError if it names another tenant.
    """
    named = tenant_of(id)
    if named not in (None, tenant):
        raise ValueError(f"an id that begins with 'tenant:{named}/' is for a session of that tenant")
    return id if named == tenant else f"tenant:{tenant}/{id}"


def reaches(tenants: Tenants, session_id: str) -> bool:
    """Return whether someone who is limited to these tenants may see that session."""
    return tenants is None or tenant_of(session_id) in tenants


def tenant_field() -> Any:
    """Return the pydantic field for a model's `tenant`.

    Its value is taken from the model's `session_id` or `identity`. It is left out of JSON if there is no tenant.
    """
    return Field(default_factory=_tenant_in, exclude_if=partial(operator.is_, None))


def _tenant_in(fields: Mapping[str, Any]) -> str | None:
    return tenant_of(fields["identity"].session_id if "identity" in fields else fields.get("session_id"))
