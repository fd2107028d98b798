"""The files that an `apply_patch` patch touches."""

import re
from collections.abc import Iterator

from permission_system.policy import paths
from permission_system.policy.accesses import CHANGE, REMOVE, File
from permission_system.policy.verdict import Span

_HEADER = re.compile(r"^[^\S\n]*+\*\*\* (Add File|Update File|Delete File|Move to):(.+)", re.MULTILINE)
_COUNTS_AS = {
    "Add File": ("write", CHANGE),
    "Update File": ("edit", CHANGE),
    "Delete File": ("edit", REMOVE),
    "Move to": ("write", CHANGE),
}


def patched_files(patch: str, base: str, home: str, span: Span | None = None) -> Iterator[File]:
    for header, path in _HEADER.findall(patch):
        surface, use = _COUNTS_AS[header]
        yield File(paths.expand_home(path.strip(), home), base, use, surface, span)
