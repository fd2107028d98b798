"""The files that a search names by a glob, and those that it would reach in a folder. It is never run."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from permission_system.policy import paths, repository
from permission_system.policy.accesses import GUESS, NAMED, READ, File, Search
from permission_system.policy.shell.expansion import expand_braces
from permission_system.policy.verdict import Span

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_SEARCHED = 1_000_000

_SEPARATES = re.compile(r"""[\s"'\\]""")
_IGNORE_FILES = (".gitignore", ".git/info/exclude", ".ignore", ".rgignore")
# Of ripgrep's file types, the common ones. Any other may be any file.
_SUFFIXES = {
    **dict.fromkeys(["py", "python"], ".py .pyi"),
    **dict.fromkeys(["ts", "typescript"], ".ts .tsx .cts .mts"),
    **dict.fromkeys(["md", "markdown"], ".md .mdx .markdown .mdown .mdwn .mkd .mkdn"),
    **dict.fromkeys(["c", "cpp"], ".c .h .C .H .cc .hh .cpp .hpp .cxx .hxx .inl .in .cats"),
    **dict.fromkeys(["cs", "csharp"], ".cs"),
    "java": ".java .jsp .jspx .properties",
    "json": ".json .sarif composer.lock",
    "kotlin": ".kt .kts",
    "php": ".php .php3 .php4 .php5 .php7 .php8 .pht .phtml",
    "ruby": ".rb .rbw .rake .gemspec .irbrc Gemfile Rakefile config.ru",
    "sql": ".sql .psql",
    "swift": ".swift",
    "toml": ".toml Cargo.lock",
    "txt": ".txt",
    "js": ".js .jsx .cjs .mjs .vue",
    "go": ".go",
    "rust": ".rs",
    "css": ".css .scss",
    "html": ".html .htm .ejs",
    "yaml": ".yaml .yml",
}


class TooManyFiles(Exception):
    """A search would go through more than `MAX_SEARCHED` names."""


class _IgnoreFile(NamedTuple):
    folder: str
    lines: "_Patterns"
    is_gits: bool


class _Patterns:
    """Lines in the syntax of `.gitignore`. The same folders are asked about on every search, so answers are kept."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self.match = lru_cache(50_000)(self._match)

    @cached_property
    def _spec(self) -> "GitIgnoreSpec":
        from pathspec import GitIgnoreSpec

        return GitIgnoreSpec.from_lines(self._lines)

    def _match(self, path: str) -> bool | None:
        """False if a line that starts with `!` decides, and None if no line does."""
        try:
            return self._spec.check_file(path).include
        except (ValueError, re.error):  # a line that the program may read in some other way
            return None


def searched_files(glob: str, root: str, *, tool: str | None = None, span: Span | None = None) -> Iterator[File]:
    """The glob as written, and the shortest name it matches: `.env*` finds `.env`."""
    if glob.startswith("!"):  # leaves files out
        return
    for each in expand_braces(glob):
        if tool and (each.startswith("/") or ".." in each.split("/")):
            yield File(each, root, READ | NAMED, tool, span)
        each = each.lstrip("/")
        for name in dict.fromkeys([each, each.replace("*", "").lstrip("/")]):
            if name:
                yield File(name, root, READ | NAMED | GUESS, None, span)


def ripgrep_search(
    root: str,
    base: str,
    globs: Sequence[str] = (),
    types: Sequence[str] = (),
    *,
    hidden: bool = False,
    ignores: bool = True,
    advice: str = "-g '!{}'",
) -> Search:
    """What ripgrep reaches below the real folder `root` when it is run in `base`. A glob beats any ignore rule."""
    lines = tuple(each for glob in globs for each in expand_braces(glob))
    includes = any(not line.startswith("!") for line in lines)
    suffixes = tuple(suffix for name in types for suffix in _SUFFIXES.get(name, "*").split())
    start = root[len(base) :] if paths.is_within(root, base) else root

    def keeps(below: str, is_folder: bool) -> bool | None:
        matched = _globs(lines).match(f"{start}/{below}".lstrip("/") + "/" * is_folder) if lines else None
        if matched is not None or is_folder:
            return matched
        return False if includes or (suffixes and "*" not in suffixes and not below.endswith(suffixes)) else None

    return Search(root, keeps, hidden or bool(types), "ignored" if ignores else "nothing", advice=advice)


def reached(search: Search, hints: Sequence[str], project: str) -> Iterator[str]:
    """The links that a search follows, and the files that it reaches whose path holds one of the hints."""
    root, keeps = search.root, search.keeps
    start = len(root.rstrip("/")) + 1
    if search.skips == "untracked":
        below = (file for file in repository.tracked_files(project) if paths.is_within(file, root))
        yield from (file for file in below if _among(hints, file) and keeps(file[start:], False) is not False)
        return
    if not os.path.isdir(root):
        yield root
    pending = [(root, _inherited(root) if search.skips != "nothing" else None, bool(_among(hints, root)), 1)]
    followed: set[str] = set()
    left = MAX_SEARCHED
    while pending:
        folder, ignores, is_hinted, depth = pending.pop()
        names, others = _listing(folder)
        if (left := left - names.count("/")) < 0:
            raise TooManyFiles
        if ignores is not None and "/." in names:
            ignores = _with_own(ignores, folder, names)
        found = [""] if is_hinted else _among(hints, names)
        hinted = [name for name in names.split("/")[1:-1] if _among(found, name)] if found else []
        if search.splits_names and _SEPARATES.search(names):
            pieces = (piece for name in names.split("/") if _SEPARATES.search(name) for piece in _pieces(folder, name))
            yield from filter(paths.exists, (os.path.join(search.splits_names, piece) for piece in pieces))
        for name in dict.fromkeys([*hinted, *others]):
            path, is_link = f"{folder.rstrip('/')}/{name}", others.get(name) == "link"
            is_folder = search.links == "all" and os.path.isdir(path) if is_link else name in others
            if (is_link and search.links == "none") or not _is_taken(search, path, start, is_folder, ignores):
                continue
            if is_link or not is_folder:
                yield path
            real = paths.resolve(path, "/") if is_link else path
            if is_folder and depth < search.depth and real not in followed:
                followed.add(real)
                has_hint = _among(hints, real) if is_link else is_hinted or _among(found, name)
                pending.append((path, ignores, bool(has_hint), depth + 1))


def _pieces(folder: str, name: str) -> list[str]:
    return re.sub(r"""["'\\]""", "", f"{folder}/{name}").split()


def _listing(folder: str) -> tuple[str, dict[str, str]]:
    """All names, between slashes so that they can be searched at once; and which are a "folder" or a "link"."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return "/", {}
    others = [entry for entry in entries if not entry.is_file(follow_symlinks=False)]
    kinds = {entry.name: "link" if entry.is_symlink() else "folder" for entry in others}
    return "/".join(["", *[entry.name for entry in entries], ""]), kinds


def _among(hints: Sequence[str], text: str) -> list[str]:
    return list(filter(paths.caseless(text).__contains__, hints))


def _is_taken(search: Search, path: str, start: int, is_folder: bool, ignores: list[_IgnoreFile] | None) -> bool:
    kept = search.keeps(path[start:], is_folder)
    if kept is not None:
        return kept
    ignored = _ignoring(ignores or [], path + "/" * is_folder)
    if False in ignored:
        return True
    if search.skips == "gitignored":  # ripgrep's own files may bring a file back, but hide none
        ignored = _ignoring([each for each in ignores or [] if each.is_gits], path + "/" * is_folder)
    return True not in ignored and (search.hidden or not path.rpartition("/")[2].startswith("."))


def _ignoring(ignores: list[_IgnoreFile], path: str) -> list[bool | None]:
    return [each.lines.match(path[len(each.folder) + 1 :]) for each in ignores]


def _inherited(root: str) -> list[_IgnoreFile]:
    """The ignore files above a folder, but for those that ignore it: naming it overrides them."""
    parts = root.split("/")
    ignores: list[_IgnoreFile] = []
    for folder in ("/".join(parts[:end]) for end in range(2, len(parts))):
        present = [name for name in (".git", *_IGNORE_FILES) if paths.exists(f"{folder}/{name}")]
        ignores = _with_own(ignores, folder, "/".join(["", *present, ""]))
    return [each._replace(lines=_globs(())) if True in _ignoring([each], f"{root}/") else each for each in ignores]


def _with_own(ignores: list[_IgnoreFile], folder: str, names: str) -> list[_IgnoreFile]:
    """git's files count only inside a repository, and not inside one that is nested in it."""
    if "/.git/" in names:
        ignores = [*(each for each in ignores if not each.is_gits), _IgnoreFile(folder, _globs(()), True)]
    in_repository = any(each.is_gits for each in ignores)
    for name in _IGNORE_FILES:
        is_gits = name.startswith(".git")
        if f"/{name.partition('/')[0]}/" in names and (in_repository or not is_gits):
            ignores = [*ignores, _IgnoreFile(folder, _globs(_lines_of(f"{folder}/{name}")), is_gits)]
    return ignores


def _lines_of(file: str) -> tuple[str, ...]:
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        return ()
    with open(file, encoding="utf-8", errors="surrogateescape") as opened:
        return tuple(opened.read().split("\n"))


_globs = lru_cache(256)(_Patterns)
