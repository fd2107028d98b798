"""What a `secret` rule says of one use of a file. Showing or sending it is denied; milder uses are not."""

import os
import re

from permission_system.policy import paths, repository
from permission_system.policy.accesses import CHANGE, HANDED, NAMED, READ, SHOW, File
from permission_system.policy.rules import Rule

_PEM_LABEL = re.compile(rb"-----BEGIN ([^-\n]*)-----")
_PUBLIC_LABELS = (b"CERTIFICATE", b"CERTIFICATE REQUEST", b"PUBLIC KEY", b"PUBLIC KEY BLOCK", b"PARAMETERS", b"CRL")
_LARGEST_BUNDLE = 2 * 1024 * 1024


def ruling(rule: Rule, file: File, real: str, project: str) -> Rule | None:
    """The rule as it applies to this access; None if it has no objection."""
    use, exists = file.use, paths.exists(real)
    if use & NAMED or is_public(real):
        return None
    is_known_use = use & SHOW == SHOW or use & CHANGE == CHANGE or use & HANDED or file.surface
    if not (exists or is_known_use or file.path.startswith(".") or "/" in file.path):
        return None  # a word such as `process.env`
    if use & HANDED:
        return rule._replace(action="ask", reason="It hands a secret file to a program")
    if real in repository.tracked_files(project):
        return rule._replace(action="ask", reason="It looks like a secret file, though git tracks it")
    creates = not use & READ and file.surface != "edit" and not (exists and file.surface)
    if creates and paths.is_within(real, project):
        return rule._replace(action="ask", reason="It writes a secret file")
    return rule._replace(reason="It is a secret file")


def hinders_a_search(real: str, project: str) -> bool:
    return not is_public(real) and real not in repository.tracked_files(project)


def is_public(path: str) -> bool:
    """Whether a file that is named like a key holds only certificates and public keys."""
    if not path.endswith((".pem", ".key")) or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        content = file.read(_LARGEST_BUNDLE)
    labels = _PEM_LABEL.findall(content) if len(content) < _LARGEST_BUNDLE else []
    return bool(labels) and all(label.endswith(_PUBLIC_LABELS) for label in labels)
