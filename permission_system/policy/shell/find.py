"""The expression of a `find` command: which files can get as far as one of its actions."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from permission_system.policy.shell.limits import MAX_DEPTH
from permission_system.policy.shell.usage import Given, Invocation

OPERATORS = frozenset("()!,")
NAME_TESTS = ("-name", "-iname", "-path", "-ipath", "-wholename", "-iwholename")
_ALWAYS_TRUE = frozenset(
    [
        "-print",
        "-print0",
        "-printf",
        "-prune",
        "-ls",
        "-true",
        "-maxdepth",
        "-mindepth",
        "-depth",
        "-xdev",
        "-H",
        "-L",
        "-P",
    ]
)

Test = Callable[[Given], bool | None]
"""The result of one test on a file, or None if it may be either."""


class Expression:
    """Evaluated in three values, so that what it cannot know counts both ways."""

    def __init__(self, call: Invocation, words: Sequence[str]) -> None:
        options = {given.at: given for given in call.options}
        values = {given.at + 1 + at for given in call.options for at in range(len(given.values))}
        self._terms: list[Given | str] = [
            options.get(at) or word
            for at, word in enumerate(words)
            if at in options or (word in OPERATORS and at not in values)
        ]

    def run(self, test: Test) -> tuple[bool | None, dict[int, bool | None]]:
        """Its result, and by the place of each term whether it is reached."""
        reached: dict[int, bool | None] = {}
        # For each open bracket: whether it is reached, is negated, an earlier branch is true, and this branch is.
        outer: list[tuple[bool | None, bool, bool | None, bool | None]] = []
        entered: bool | None = True
        earlier: bool | None = False
        branch: bool | None = True
        negated = False
        for term in self._terms:
            word = term if isinstance(term, str) else term.spelling
            here = _and(entered, _and(_not(earlier), branch))
            if word in ("!", "-not"):
                negated = not negated
            elif word in ("-o", "-or", ","):
                earlier, branch = False if word == "," else _or(earlier, branch), True
            elif word == "(":
                outer.append((entered, negated, earlier, branch))
                entered, negated, earlier, branch = here, False, False, True
            elif word not in ("-a", "-and"):
                if isinstance(term, Given):
                    reached[term.at], result = here, True if word in _ALWAYS_TRUE else test(term)
                else:
                    result = _or(earlier, branch)
                    entered, negated, earlier, branch = outer.pop() if outer else (True, False, None, None)
                branch, negated = _and(branch, _not(result) if negated else result), False
        return _or(earlier, branch), reached


def test_on(path: str, is_folder: bool) -> Test:
    """The tests that a path settles, as `find` would print it."""

    def test(given: Given) -> bool | None:
        if given.spelling == "-type" and given.values and given.values[0] in ("d", "f"):
            return None if given.values[0] == "f" and not is_folder else is_folder == (given.values[0] == "d")
        if given.spelling not in NAME_TESTS or not given.values or not {"\\", "["}.isdisjoint(given.values[0]):
            return None
        subject = path.rpartition("/")[2] if given.spelling in ("-name", "-iname") else path
        fold = str.lower if given.spelling.startswith("-i") else str
        return fnmatchcase(fold(subject), fold(given.values[0]))

    return test


def _not(value: bool | None) -> bool | None:
    return None if value is None else not value


def _and(first: bool | None, second: bool | None) -> bool | None:
    return False if False in (first, second) else first and second


def _or(first: bool | None, second: bool | None) -> bool | None:
    return _not(_and(_not(first), _not(second)))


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
