"""Commands that go through a folder: which files they would show, or list for another command."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal, NamedTuple

from permission_system.policy.accesses import Search
from permission_system.policy.repository import BUILD_OUTPUT
from permission_system.policy.searches import ripgrep_search
from permission_system.policy.shell.expansion import is_unknown
from permission_system.policy.shell.syntax import MAX_DEPTH
from permission_system.policy.shell.usage import GivenOption, Invocation
from permission_system.text import lazy_pattern

FIND_OPERATORS = frozenset("()!,")
_NAME_TESTS = ("-name", "-iname", "-path", "-ipath", "-wholename", "-iwholename")
_ALWAYS_TRUE = lazy_pattern("-(print[0f]?|prune|ls|true|(max|min)?depth|xdev|[HLP])")

_Test = Callable[[GivenOption], bool | None]  # the result of one test on a file, or None if it may be either

_QUIET = ("-l", "-c", "-q", "--files-without-match", "--count-matches", "--files", "--name-only")
_LINE_FILTERS = {
    "grep": {"-v", "-i", "-E", "-F", "-e", "-w", "-x", "-z", "-m"},
    "head": {"-n"},
    "tail": {"-n"},
    "sort": {"-r", "-u", "-n", "-V", "-z"},
    "uniq": set(),
}


class Root(NamedTuple):
    """A folder that a search starts from."""

    written: str
    real: str
    base: str  # the real folder that the command runs in


class Traversal(NamedTuple):
    """How a command goes through a folder.

    `prints` is `names` only if the output is nothing but the files' paths, as another command could open them.
    """

    prints: Literal["contents", "names", "other"]
    below: Callable[[Root], Search]


def traversal_of(call: Invocation, words: Sequence[str], action: GivenOption | None = None) -> Traversal | None:
    """None if the command enters no folder. With `action`, only the files that it is run on count."""
    name = call.usage.name
    if name in ("find", "gfind"):
        return _find(call, words, action)
    return _TRAVERSALS[name](call) if name in _TRAVERSALS else None


def filters_lines(call: Invocation) -> bool:
    """Whether it prints some of the lines that it is fed, unchanged."""
    harmless = _LINE_FILTERS.get(call.usage.name)
    if harmless is None or any(role == "read" for role, _ in call.with_roles()):
        return False
    return all(given.spelling[1:].isdigit() or harmless & {*given.spellings} for given in call.options)


def names_only(call: Invocation) -> bool:
    """Whether a grep prints names or counts, and no line of a file."""
    return _TRAVERSALS.get(call.usage.name) in _GREPS and call.has(*_QUIET) and not call.has("--json")


def _printed_by_grep(call: Invocation) -> Literal["contents", "names", "other"]:
    if not names_only(call):
        return "contents"
    return "other" if call.has("-c", "--count-matches") else "names"


def _depth(call: Invocation, *spellings: str) -> int:
    depths = call.values(*spellings)
    return max(map(int, depths)) if depths and all(each.isdecimal() and len(each) < 9 for each in depths) else 10_000


def _is_named(path: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(path.rpartition("/")[2], glob) for glob in globs)


def _grep(call: Invocation) -> Traversal | None:
    if not call.has("-r") and not (call.has("-d") and any(map("recurse".startswith, call.values("-d")))):
        return None
    rules = [(given.values[0], given.spelling == "--include") for given in call.given("--include", "--exclude")]
    if any(is_unknown(glob) or "\\" in glob or "[" in glob for glob, _ in rules):
        rules = []
    left_out = [glob.rstrip("/") for glob in call.values("--exclude-dir") if "[" not in glob]

    def keeps(below: str, is_folder: bool) -> bool:
        if is_folder:
            return not _is_named(below, left_out)
        # GNU's takes what no rule names unless the first is an --include. BSD's also matches the whole path.
        for glob, includes in reversed(rules):
            if _is_named(below, [glob]) or (includes and "/" in glob):
                return includes
        return not rules or not rules[0][1]

    follows = any(given.spelling == "-R" or given.spelling.startswith("--der") for given in call.options)
    links: Literal["none", "all"] = "all" if follows else "none"
    return Traversal(
        _printed_by_grep(call), lambda root: Search(root.real, keeps, links=links, advice="--exclude='{}'")
    )


def _ripgrep(call: Invocation) -> Traversal:
    # Repeated letters in one word, as in `-uu`, are listed once.
    unrestricted = call.has("-u")
    globs = [glob for given in call.given("-g") for glob in {given.values[0], _as_matched(given, call)}]
    types = [] if call.has("--type-add") else call.values("-t")
    hidden = call.has("--hidden") or unrestricted
    ignores = not (unrestricted or any(given.spelling.startswith("--no-ignore") for given in call.options))
    if any(map(is_unknown, [*globs, *types])) or call.has("--ignore-file"):
        globs, types = ["*"], []

    def below(root: Root) -> Search:
        search = ripgrep_search(root.real, root.base, globs, types, hidden=hidden, ignores=ignores)
        return search._replace(links="all" if call.has("--follow") else "none", depth=_depth(call, "--max-depth"))

    return Traversal(_printed_by_grep(call), below)


def _as_matched(given: GivenOption, call: Invocation) -> str:
    glob = given.values[0]
    if not (given.spelling == "--iglob" or call.has("--glob-case-insensitive")):
        return glob
    return re.sub(r"\[.*?]|[A-Za-z]", lambda at: at[0] if len(at[0]) > 1 else f"[{at[0].lower()}{at[0].upper()}]", glob)


def _other_grep(call: Invocation) -> Traversal:
    """ack reads hidden files and heeds no ignore file, and ag can be told to do the same."""
    return Traversal(_printed_by_grep(call), lambda root: Search(root.real, advice="--ignore '{}'"))


def _git_grep(call: Invocation) -> Traversal:
    everything = call.has("--no-index", "--untracked")
    search = Search("", skips="nothing" if everything else "untracked", advice="-- ':!*{}'")
    if not call.has("--no-exclude-standard") and call.has("--exclude-standard", "--untracked"):
        search = search._replace(skips="ignored")
    left_out = [word[2:] for word in call.operands if word.startswith((":!", ":^"))]

    def below(root: Root) -> Search:
        def keeps(path: str, _is_folder: bool) -> bool | None:
            is_left_out = any(fnmatchcase(f"{root.real}/{path}", f"{root.base}/{each}") for each in left_out)
            return False if is_left_out else None

        return search._replace(root=root.real, keeps=keeps)

    return Traversal(_printed_by_grep(call), below)


def _git_ls_files(call: Invocation) -> Traversal:
    ignored = call.has("--exclude-standard") and not call.has("-i")
    search = Search("", skips=("ignored" if ignored else "nothing") if call.has("-o") else "untracked", links="files")
    plain = {"-z", "-o", "-c", "-m", "-i", "--", "--cached", "--modified", "--exclude-standard"}
    prints_names = all(plain & {*given.spellings} for given in call.options)
    return Traversal("names" if prints_names else "other", lambda root: search._replace(root=root.real))


def _diff(call: Invocation) -> Traversal | None:
    is_git = call.usage.name == "git diff"
    if is_git and not call.has("--no-index") and not any(word.startswith(("/", "..")) for word in call.operands):
        return None
    left_out = [glob for glob in call.values("-x") if "[" not in glob]
    depth = 10_000 if is_git or call.has("-r") else 1
    search = Search("", lambda below, _: not _is_named(below, left_out), links="all", depth=depth)
    search = search._replace(advice="" if is_git else "-x '{}'")
    return Traversal("other" if call.has("-q") else "contents", lambda root: search._replace(root=root.real))


def _tar(call: Invocation) -> Traversal | None:
    """The archive has no name that a rule could match."""
    if not call.has("-c", "-r"):
        return None
    left_out = [glob for glob in call.values("--exclude") if "[" not in glob]

    def keeps(below: str, _is_folder: bool) -> bool:
        return not _is_named(below, left_out) and not any(fnmatchcase(f"./{below}", glob) for glob in left_out)

    may_follow_links = not all(given.option for given in call.options)  # as -h does, which is not listed
    return Traversal(
        "contents",
        lambda root: Search(root.real, keeps, links="all" if may_follow_links else "none", advice="--exclude='{}'"),
    )


def _ls(call: Invocation) -> Traversal | None:
    """Given a folder, it prints names that lead nowhere from here."""
    if call.operands or not all({"-a", "-A", "-1", "-t", "-r"} & {*given.spellings} for given in call.options):
        return None
    hidden = call.has("-a", "-A")
    return Traversal("names", lambda root: Search(root.real, hidden=hidden, links="files", depth=1))


def _fd(call: Invocation) -> Traversal:
    unrestricted = call.has("-u")
    hidden, ignores = unrestricted or call.has("-H"), not (unrestricted or call.has("-I", "--no-ignore-vcs"))
    extensions = [] if any(map(is_unknown, call.values("-e"))) else call.values("-e")
    suffixes = tuple(f".{each.lstrip('.').lower()}" for each in extensions)
    left_out = call.values("-E")

    def keeps(below: str, is_folder: bool) -> bool | None:
        has_other_suffix = suffixes and not is_folder and not below.lower().endswith(suffixes)
        return False if has_other_suffix or _is_named(below, left_out) else None

    search = Search("", keeps, hidden, "ignored" if ignores else "nothing", "all" if call.has("-L") else "files")
    search = search._replace(depth=_depth(call, "-d"), advice="-E '{}'")
    prints_names = not call.has("-x", "-X", "-l", "--base-directory", "--search-path")
    return Traversal("names" if prints_names else "other", lambda root: search._replace(root=root.real))


def _find(call: Invocation, words: Sequence[str], action: GivenOption | None) -> Traversal:
    expression = _FindExpression(call, words)
    actions = [action] if action else call.given("-delete", "-print", "-print0")
    prunes = [] if call.has("-depth", "-delete") else call.given("-prune")
    is_known = not any(map(is_unknown, words))

    def is_acted_on(test: _Test) -> bool:
        result, reached = expression.run(test)
        outcomes = [reached[each.at] for each in actions] or [result]
        return not is_known or any(each is not False for each in outcomes)

    def below(root: Root) -> Search:
        def keeps(path: str, is_folder: bool) -> bool:
            test = _test_on(f"{root.written.removesuffix('/')}/{path}", is_folder)
            if not is_folder:
                return is_acted_on(test)
            return not (prunes and is_known and any(expression.run(test)[1][each.at] for each in prunes))

        names_output = any(map(BUILD_OUTPUT.fullmatch, call.values("-name", "-iname")))
        is_build_output = names_output and not is_acted_on(_unless_build_output)
        depth, advice = _depth(call, "-maxdepth"), "! -name '{}'"
        return Search(root.real, keeps, links=links, depth=depth, advice=advice, is_build_output=is_build_output)

    files_only = call.values("-type") == ["f"] and not call.has("-o", "-not") and "!" not in words
    links: Literal["none", "files", "all"] = "all" if call.has("-L", "-follow") else "none" if files_only else "files"
    prints_names = not call.has("-printf", "-ls", "-exec", "-execdir", "-ok", "-okdir")
    return Traversal("names" if prints_names else "other", below)


def _unless_build_output(given: GivenOption) -> bool | None:
    """The tests on a file that is not build output."""
    is_name = given.spelling in ("-name", "-iname") and given.values
    return False if is_name and BUILD_OUTPUT.fullmatch(given.values[0]) else None


class _FindExpression:
    """The expression of a `find` command, evaluated in three values, so that what is not known counts both ways."""

    def __init__(self, call: Invocation, words: Sequence[str]) -> None:
        self._call = call
        self._words = words

    @cached_property
    def _terms(self) -> list[GivenOption | str]:
        options = {given.at: given for given in self._call.options}
        values = {given.at + 1 + at for given in self._call.options for at in range(len(given.values))}
        return [
            options.get(at) or word
            for at, word in enumerate(self._words)
            if at in options or (word in FIND_OPERATORS and at not in values)
        ]

    def run(self, test: _Test) -> tuple[bool | None, dict[int, bool | None]]:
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
                if isinstance(term, GivenOption):
                    reached[term.at], result = here, True if _ALWAYS_TRUE.fullmatch(word) else test(term)
                else:
                    result = _or(earlier, branch)
                    entered, negated, earlier, branch = outer.pop() if outer else (True, False, None, None)
                branch, negated = _and(branch, _not(result) if negated else result), False
        return _or(earlier, branch), reached


def _test_on(path: str, is_folder: bool) -> _Test:
    """The tests that a path settles, as `find` would print it."""

    def test(given: GivenOption) -> bool | None:
        if given.spelling == "-type" and given.values and given.values[0] in ("d", "f"):
            return None if given.values[0] == "f" and not is_folder else is_folder == (given.values[0] == "d")
        if given.spelling not in _NAME_TESTS or not given.values or not {"\\", "["}.isdisjoint(given.values[0]):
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
    if {"!", "-not", "-prune"}.isdisjoint(words):
        return excluded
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


_GREPS = (_grep, _ripgrep, _other_grep, _git_grep)
_TRAVERSALS: dict[str, Callable[[Invocation], Traversal | None]] = {
    **dict.fromkeys(["grep", "egrep", "fgrep", "zgrep", "ggrep"], _grep),
    **dict.fromkeys(["ag", "ack"], _other_grep),
    **dict.fromkeys(["diff", "colordiff", "git diff"], _diff),
    **dict.fromkeys(["tar", "gtar", "bsdtar"], _tar),
    **dict.fromkeys(["fd", "fdfind"], _fd),
    "rg": _ripgrep,
    "ls": _ls,
    "git grep": _git_grep,
    "git ls-files": _git_ls_files,
}
