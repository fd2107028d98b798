"""What a shell command would run, read and write."""

import shlex
from typing import NamedTuple

from permission_system.policy.accesses import Access, Command
from permission_system.policy.paths import Environment
from permission_system.policy.verdict import UNKNOWN_CODE, Finding


class Surroundings(NamedTuple):
    cwd: str
    project: str
    home: str
    environment: Environment


def accesses_of(text: str, where: Surroundings, workdir: str | None = None) -> list[Access]:
    accesses: list[Access] = [Command(" ".join(text.split()), text.split() or [""], True, (0, len(text)))]
    if shlex.join(text.split()) != text:
        accesses.append(Finding("bash", text, "ask", UNKNOWN_CODE, "builtin"))
    return accesses
