"""The root of every error that the product raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class PermissionSystemError(Exception):
    """The message names the cause and is fit to show to a person."""


class MissingExtra(PermissionSystemError, ImportError):
    """An optional part of the product is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional library, so that its absence says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is not installed. In your clone of permission-system, run: pip install '.[{extra}]'"
        ) from error
