"""The small languages inside arguments that name files or run commands: sed scripts and find expressions."""

import re
from collections.abc import Iterator, Sequence

from permission_system.policy.shell.limits import MAX_DEPTH


def _through(delimiter: str, *, brackets: bool = True) -> str:
    bracket = r"\[\^?]?[^]\n]{0,200}+]|" if brackets else ""
    return rf"(?:(?!{delimiter})(?:\\.|{bracket}[^\\\n]))*+{delimiter}"


_ADDRESS = rf"(?:[\d$,~+!\s]|/{_through('/')}[IM]*|\\(?P<mark>.){_through('(?P=mark)')}[IM]*)*+"
_SED_COMMAND = re.compile(
    rf"""[;{{}}\s]*+{_ADDRESS}(?:
        [sy](?P<slash>[^\\\n]){_through("(?P=slash)")}{_through("(?P=slash)", brackets=False)}
        (?P<flags>[\dgpiImMe\ \t]*+)(?:w(?P<saved>[^\n]*+))?
      | (?P<letter>[ewWrR])(?P<argument>[^\n]*+)
      | [aic](?:\\.|[^\\\n])*+
      | [:btT][ \t]*+[^;\s]*+
      | [sy/\\][^\n]*+
      | \#[^\n]*+
      | .?
    )""",
    re.VERBOSE | re.DOTALL,
)
_SED_ROLES = {"e": "program", "w": "output", "W": "output", "r": "read", "R": "read"}


def sed_effects(script: str) -> Iterator[tuple[str, str]]:
    """The role and text of each file that a sed script reads or writes, and of each command that it runs."""
    for found in _SED_COMMAND.finditer(script):
        if found["letter"]:
            yield _SED_ROLES[found["letter"]], found["argument"].strip()
        if found["saved"]:
            yield "output", found["saved"].strip()
        if "e" in (found["flags"] or ""):
            yield "program", ""


def excluded_by_find(words: Sequence[str]) -> set[int]:
    """The places of the tests that leave files out: those under a `!`, or in a branch that only prunes."""
    excluded: set[int] = set()
    negations, negated = [False], False
    branch_starts = [0]
    for at, word in enumerate(words):
        if word in ("!", "-not"):
            negated = not negated
            continue
        if word == "(" and len(negations) < MAX_DEPTH:
            negations.append(negations[-1] != negated)
            branch_starts.append(at)
        elif word == ")" and len(negations) > 1:
            del negations[-1], branch_starts[-1]
        elif word in ("-o", "-or"):
            branch_starts[-1] = at
        elif word == "-prune" and {"-o", "-or", "-false", ")"} & set(words[at + 1 : at + 2]):
            excluded.update(range(branch_starts[-1], at))
            branch_starts[-1] = at
        elif negations[-1] != negated:
            excluded.add(at)
        negated = False
    return excluded
