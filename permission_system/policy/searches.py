"""The file glob of a search, as accesses. The search itself is never run."""

from collections.abc import Iterator

from permission_system.policy.accesses import GUESS, READ, File
from permission_system.policy.shell.braces import expand_braces
from permission_system.policy.verdict import Span


def searched_files(glob: str, root: str, *, tool: str | None = None, span: Span | None = None) -> Iterator[File]:
    """The glob as written, and the shortest name it matches: `.env*` finds `.env`."""
    if glob.startswith("!"):  # leaves files out
        return
    for each in expand_braces(glob):
        if tool and (each.startswith("/") or ".." in each.split("/")):
            yield File(each, root, READ, tool, span)
        each = each.lstrip("/")
        for name in dict.fromkeys([each, each.replace("*", "").lstrip("/")]):
            if name:
                yield File(name, root, READ | GUESS, None, span)
