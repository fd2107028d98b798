"""Rules, and the rules of one surface arranged so that the last match is found quickly."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from permission_system.policy import paths
from permission_system.policy.effects import Effect
from permission_system.policy.verdict import BY_EFFECT, Action
from permission_system.policy.wildcards import Index, Wildcard, fixed_start, is_catch_all, is_wild
from permission_system.text import lazy_pattern

READING_TOOLS = frozenset({"read", "grep", "find", "ls"})
FILE_TOOLS = READING_TOOLS | {"write", "edit"}
DIRECTED = {f"{bare}_{way}": bare for bare in ("path", "external_directory") for way in ("read", "write")}
PATH_SURFACES = FILE_TOOLS | {*DIRECTED, *DIRECTED.values()}

_LINKS_TRUSTED_FOR_S = 1.0
_RULE_KEYS = {"action", "reason", "always", "approvers", "when"}
_NOT_EVALUATED = "The condition could not be evaluated, as when a field is missing or has another type"
_ENDS_IN_CONDITION = lazy_pattern(r"(?s)(?:^| )when \(.*\)$")


class Rule(NamedTuple):
    """One rule of a policy. The fallback, written `"*": ACTION`, is the rule with no pattern."""

    surface: str
    pattern: str | None
    action: Action
    reason: str | None = None
    origin: str = "builtin"
    file: str | None = None
    deferred: bool = False  # written `defer`: an ask that a host may settle by its own rules
    always: bool = False  # an ask that no grant lifts
    secret: bool = False  # written `secret`: a deny that depends on how the file is used
    when: str | None = None  # the condition under which it matches
    approvers: int = 1  # how many people must allow what it asks about. With more than one it is also `always`

    @property
    def label(self) -> str | None:
        """How findings, logs and grants name the rule: by its pattern, and by its condition if it has one."""
        if self.when is None:
            return self.pattern
        pattern = "" if is_catch_all(self.pattern) or self.pattern == BY_EFFECT else f"{self.pattern} "
        return f"{pattern}when ({self.when})"

    def given(self, outcome: bool | None) -> "Rule | None":
        """The rule as it applies once its condition is true, false or, for None, could not be evaluated."""
        if outcome is not None or self.action == "allow":
            return self if outcome else None
        reason = f"{self.reason.rstrip('.')}. {_NOT_EVALUATED}" if self.reason else _NOT_EVALUATED
        return self._replace(reason=reason, deferred=False, always=self.action == "ask")


def has_condition(label: str | None) -> bool:
    return label is not None and _ENDS_IN_CONDITION.search(label) is not None


def holds_patterns(value: Any) -> bool:
    """Whether what stands under a surface is a map of patterns, rather than one rule or a list of them."""
    return isinstance(value, dict) and not ("action" in value and value.keys() <= _RULE_KEYS)


class Rules:
    """Rules are numbered by their place, and a lookup gives the highest number that matches, or -1."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self.catch_all = max((at for at, rule in enumerate(rules) if is_catch_all(rule.pattern)), default=-1)
        self.patterns = {at: rule.pattern for at, rule in enumerate(rules) if rule.pattern and rule.pattern.strip("*")}
        self.strict = {at for at in self.patterns if rules[at].action != "allow"}
        self.denying = {at for at in self.strict if rules[at].action == "deny" and at > self.catch_all}

    def winner(self, match: int) -> Rule | None:
        """The later of a match and the catch-all."""
        last = match if match > self.catch_all else self.catch_all
        return self.rules[last] if last >= 0 else None

    def spells_out(self, match: int, effect: Effect) -> bool:
        """Whether the rule's own words have the effect. A rule under a tool's name always does."""
        return True


class NameRules(Rules):
    """Rules on text that is compared as it stands. An ask or a deny always ignores letter case."""

    def __init__(self, rules: Sequence[Rule], *, allows_any_case: bool = True) -> None:
        super().__init__(rules)
        self._fold: Callable[[str], str] = str.lower if allows_any_case else str
        self._all = Index((at, Wildcard(self._fold(pattern))) for at, pattern in self.patterns.items())
        self._strict = Index((at, Wildcard(self.patterns[at].lower())) for at in self.strict)
        # Under `mcp`, a pattern names a tool. Under one tool's own name it can only mean an argument.
        self.on_arguments = [at for at in self.strict if at > self.catch_all and rules[at].surface.lower() != "mcp"]
        self._arguments = Index((at, Wildcard(" ".join(self.patterns[at].lower().split()))) for at in self.on_arguments)

    def last(self, plain: Sequence[str], others: Sequence[str]) -> int:
        best = -1
        for value in plain if self.patterns else ():
            best = self._all.last(self._fold(value), best)
        for value in (*plain, *others) if self.strict else ():
            best = self._strict.last(value.lower(), best)
        return best

    def matching_arguments(self, readings: Iterable[str]) -> list[Rule]:
        """The last ask or deny to match each of the readings."""
        return [self.rules[at] for at in sorted({self._arguments.last(each.lower()) for each in readings} - {-1})]


class PathRules(Rules):
    """Patterns are made absolute, so one absolute path stands for the reading relative to the project too."""

    def __init__(self, rules: Sequence[Rule], project: str, home: str, any_case: bool = False) -> None:
        super().__init__(rules)
        self._project = project
        self._split = {at: split_pattern(pattern, home) for at, pattern in self.patterns.items()}
        self._caseless = any_case or paths.ignores_case(project)
        self._real: dict[str | None, str] = {}
        self._follow_links(is_first=True)

    def last(self, real: str, folded: str) -> int:
        if not self.patterns:
            return -1
        if time.monotonic() > self._fresh_until:
            self._follow_links()
        best = self._plain.last(real)
        if self._caseless:
            return self._other.last(paths.caseless(real), self._other.last(paths.caseless(folded), best))
        return best if folded == real else self._other.last(folded, best)

    def hints(self, root: str) -> set[str]:
        """Pieces of names, one of which is in every path below `root` that a rule here denies."""
        hints = {""} if self.catch_all >= 0 and self.rules[self.catch_all].action == "deny" else set()
        for at in self.denying:
            start, rest = self._split[at]
            folder = "/" if start is None else self._real[start]
            pieces = re.split(r"[*?/]", rest) if rest.strip("*") else [os.path.basename(folder)]
            if paths.is_within(folder, root) or paths.is_within(root, folder):
                hints.add(paths.caseless(max(pieces, key=len)))
        return hints

    def _follow_links(self, *, is_first: bool = False) -> None:
        """A link in the fixed start of a pattern can be made or moved while the policy is in use."""
        starts = {start for start, _ in self._split.values() if start is not None}
        real: dict[str | None, str] = {start: paths.resolve(start, self._project) for start in starts}
        if is_first or real != self._real:
            self._plain = Index((at, _anchored(real.get(start), rest)) for at, (start, rest) in self._split.items())
            self._other = Index(self._other_forms(real))
            self._real = real
        self._fresh_until = time.monotonic() + _LINKS_TRUSTED_FOR_S

    def _other_forms(self, real: dict[str | None, str]) -> Iterator[tuple[int, Wildcard]]:
        """Asks and denies also match the path as it is written, and in any case where the file system does."""
        fold: Callable[[str], str] = paths.caseless if self._caseless else str
        for at in self.strict:
            start, rest = self._split[at]
            for folder in [None] if start is None else {real[start], paths.fold(start, self._project)}:
                yield at, _anchored(folder and fold(folder), fold(rest))


def split_pattern(pattern: str, home: str) -> tuple[str | None, str]:
    """The folder or file that a path pattern starts from (None if it starts anywhere), and the wildcards below it."""
    if pattern.startswith("*"):
        return None, pattern
    if not is_wild(pattern):
        return paths.expand_home(pattern, home), ""
    folder = os.path.dirname(fixed_start(pattern))
    return paths.expand_home(folder, home), pattern[len(folder) :].lstrip("/")


def _anchored(folder: str | None, rest: str) -> Wildcard:
    if folder is None:
        return Wildcard(rest, "/")
    return Wildcard(rest, "/", folder.rstrip("/") + "/" if rest else folder)
