"""What all adapters need: checks as they are set up, and a tool call in the terms that the policy reads."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NamedTuple

from permission_system.errors import PermissionSystemError, how_to_install
from permission_system.session import Session


class UnsupportedFramework(PermissionSystemError):
    """The installed release of a framework would run tools without the gate."""


def require(extra: str, owner: type | ModuleType, *names: str) -> None:
    """Refuse to go on unless the framework's class has each attribute or field.

    Overriding a method that the framework no longer calls raises no error by itself: tools just run unjudged.
    """
    fields = getattr(owner, "__dataclass_fields__", ())
    if missing := [f"{owner.__name__}.{name}" for name in names if not hasattr(owner, name) and name not in fields]:
        raise UnsupportedFramework(
            f"This release of {extra} has no {', '.join(missing)}, so its tools cannot be gated. "
            f"{how_to_install(extra)}"
        )


def checked(session: Session) -> Session:
    if not isinstance(session, Session):
        raise TypeError(f"The first argument must be a session, not {type(session).__name__}")
    return session


@contextmanager
def set_to(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class ToolCall(NamedTuple):
    """The first two arguments of `Session.authorize`."""

    tool: str
    input: Mapping[str, Any]


def mcp_call(server: str | None, tool: str, arguments: Mapping[str, Any]) -> ToolCall:
    return ToolCall("mcp", {"server": server, "tool": tool, "arguments": arguments})
