"""Commands that go through a folder: which files they would show, or list for another command."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from permission_system.policy.accesses import Search
from permission_system.policy.effects.files import BUILD_OUTPUT
from permission_system.policy.searches import ripgrep_search
from permission_system.policy.shell import find
from permission_system.policy.shell.expansion import is_unknown
from permission_system.policy.shell.usage import Given, Invocation, spellings_of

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
    base: str
    """The real folder that the command runs in."""


class Traversal(NamedTuple):
    """`prints` is `names` only if the output is nothing but the files' paths, as another command could open them."""

    prints: Literal["contents", "names", "other"]
    below: Callable[[Root], Search]


def traversal_of(call: Invocation, words: Sequence[str], action: Given | None = None) -> Traversal | None:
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
    return all(given.spelling[1:].isdigit() or harmless & {*spellings_of(given)} for given in call.options)


def names_only(call: Invocation) -> bool:
    """Whether a grep prints names or counts, and no line of a file."""
    quiet = ["-l", "-c", "-q", "--files-without-match", "--count-matches", "--files", "--name-only"]
    return _TRAVERSALS.get(call.usage.name) in _GREPS and call.has(*quiet) and not call.has("--json")


def _printed_by_grep(call: Invocation) -> Literal["contents", "names", "other"]:
    if not names_only(call):
        return "contents"
    return "other" if call.has("-c", "--count-matches") else "names"


def _depth(call: Invocation, *spellings: str) -> int:
    depths = call.values(*spellings)
    return max(map(int, depths)) if depths and all(each.isdecimal() and len(each) < 9 for each in depths) else 10_000


def _grep(call: Invocation) -> Traversal | None:
    if not (call.has("-r") or any("recurse".startswith(how) for how in call.values("-d"))):
        return None
    rules = [(given.values[0], given.spelling == "--include") for given in call.given("--include", "--exclude")]
    if any(is_unknown(glob) or "\\" in glob or "[" in glob for glob, _ in rules):
        rules = []
    left_out = [glob.rstrip("/") for glob in call.values("--exclude-dir") if "[" not in glob]

    def keeps(below: str, is_folder: bool) -> bool:
        name = below.rpartition("/")[2]
        if is_folder:
            return not any(fnmatchcase(name, glob) for glob in left_out)
        # GNU's takes what no rule names unless the first is an --include. BSD's also matches the whole path.
        matching = (
            includes for glob, includes in reversed(rules) if fnmatchcase(name, glob) or (includes and "/" in glob)
        )
        return next(matching, not rules or not rules[0][1])

    follows = any(given.spelling == "-R" or given.spelling.startswith("--der") for given in call.options)
    search = Search("", keeps, links="all" if follows else "none", advice="--exclude='{}'")
    return Traversal(_printed_by_grep(call), lambda root: search._replace(root=root.real))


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


def _as_matched(given: Given, call: Invocation) -> str:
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
            return (
                False if any(fnmatchcase(f"{root.real}/{path}", f"{root.base}/{each}") for each in left_out) else None
            )

        return search._replace(root=root.real, keeps=keeps)

    return Traversal(_printed_by_grep(call), below)


def _git_ls_files(call: Invocation) -> Traversal:
    ignored = call.has("--exclude-standard") and not call.has("-i")
    search = Search("", skips=("ignored" if ignored else "nothing") if call.has("-o") else "untracked", links="files")
    plain = {"-z", "-o", "-c", "-m", "-i", "--", "--cached", "--modified", "--exclude-standard"}
    prints_names = all(plain & {*spellings_of(given)} for given in call.options)
    return Traversal("names" if prints_names else "other", lambda root: search._replace(root=root.real))


def _diff(call: Invocation) -> Traversal | None:
    is_git = call.usage.name == "git diff"
    if is_git and not call.has("--no-index") and not any(word.startswith(("/", "..")) for word in call.operands):
        return None
    left_out = [glob for glob in call.values("-x") if "[" not in glob]

    def keeps(below: str, _is_folder: bool) -> bool:
        return not any(fnmatchcase(below.rpartition("/")[2], glob) for glob in left_out)

    depth = 10_000 if is_git or call.has("-r") else 1
    search = Search("", keeps, links="all", depth=depth, advice="" if is_git else "-x '{}'")
    return Traversal("other" if call.has("-q") else "contents", lambda root: search._replace(root=root.real))


def _tar(call: Invocation) -> Traversal | None:
    """The archive has no name that a rule could match."""
    if not call.has("-c", "-r"):
        return None
    left_out = [glob for glob in call.values("--exclude") if "[" not in glob]

    def keeps(below: str, _is_folder: bool) -> bool:
        return not any(
            fnmatchcase(each, glob) for glob in left_out for each in (below.rpartition("/")[2], f"./{below}")
        )

    return Traversal("contents", lambda root: Search(root.real, keeps, links="all", advice="--exclude='{}'"))


def _ls(call: Invocation) -> Traversal | None:
    """Given a folder, it prints names that lead nowhere from here."""
    if call.operands or not all({"-a", "-A", "-1", "-t", "-r"} & {*spellings_of(given)} for given in call.options):
        return None
    hidden = call.has("-a", "-A")
    return Traversal("names", lambda root: Search(root.real, hidden=hidden, links="files", depth=1))


def _fd(call: Invocation) -> Traversal:
    unrestricted = call.has("-u")
    hidden, ignores = unrestricted or call.has("-H"), not (unrestricted or call.has("-I", "--no-ignore-vcs"))
    suffixes = tuple(f".{each.lstrip('.').lower()}" for each in call.values("-e"))
    left_out = call.values("-E")

    def keeps(below: str, is_folder: bool) -> bool | None:
        is_other = (
            suffixes
            and not is_folder
            and not any(map(is_unknown, call.values("-e")))
            and not below.lower().endswith(suffixes)
        )
        return False if is_other or any(fnmatchcase(below.rpartition("/")[2], glob) for glob in left_out) else None

    search = Search("", keeps, hidden, "ignored" if ignores else "nothing", "all" if call.has("-L") else "files")
    search = search._replace(depth=_depth(call, "-d"), advice="-E '{}'")
    prints_names = not call.has("-x", "-X", "-l", "--base-directory", "--search-path")
    return Traversal("names" if prints_names else "other", lambda root: search._replace(root=root.real))


def _find(call: Invocation, words: Sequence[str], action: Given | None) -> Traversal:
    expression = find.Expression(call, words)
    actions = [action] if action else call.given("-delete", "-print", "-print0")
    prunes = [] if call.has("-depth", "-delete") else call.given("-prune")
    is_known = not any(map(is_unknown, words))

    def is_acted_on(test: find.Test) -> bool:
        result, reached = expression.run(test)
        return (
            not is_known or any(reached[each.at] is not False for each in actions)
            if actions
            else not is_known or result is not False
        )

    def below(root: Root) -> Search:
        def keeps(path: str, is_folder: bool) -> bool:
            test = find.test_on(f"{root.written.removesuffix('/')}/{path}", is_folder)
            if not is_folder:
                return is_acted_on(test)
            return not (prunes and is_known and any(expression.run(test)[1][each.at] for each in prunes))

        search = Search(root.real, keeps, links=links, depth=_depth(call, "-maxdepth"), advice="! -name '{}'")
        return search._replace(is_build_output=not is_acted_on(_unless_build_output))

    files_only = call.values("-type") == ["f"] and not call.has("-o", "-not") and "!" not in words
    links: Literal["none", "files", "all"] = "all" if call.has("-L", "-follow") else "none" if files_only else "files"
    prints_names = not call.has("-printf", "-ls", "-exec", "-execdir", "-ok", "-okdir")
    return Traversal("names" if prints_names else "other", below)


def _unless_build_output(given: Given) -> bool | None:
    """The tests on a file that is not build output."""
    is_name = given.spelling in ("-name", "-iname") and given.values
    return False if is_name and BUILD_OUTPUT.fullmatch(given.values[0]) else None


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
