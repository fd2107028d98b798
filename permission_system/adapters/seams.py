"""Checks that a framework still has the methods through which an adapter gates it."""

from permission_system.errors import PermissionSystemError


class UnsupportedFramework(PermissionSystemError):
    """The installed release of a framework would run tools without the gate."""


def require(extra: str, owner: type, *names: str) -> None:
    """Refuse to go on unless the framework's class has each attribute or field.

    Overriding a method that the framework no longer calls raises no error by itself: tools just run unjudged.
    """
    fields = getattr(owner, "__dataclass_fields__", ())
    if missing := [f"{owner.__name__}.{name}" for name in names if not hasattr(owner, name) and name not in fields]:
        raise UnsupportedFramework(
            f"This release of {extra} has no {', '.join(missing)}, so its tools cannot be gated. "
            f"In your clone of permission-system, run: pip install '.[{extra}]'"
        )
