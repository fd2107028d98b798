"""The files that a word names, given its role, with its globs as they expand now."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from permission_system.policy import paths
from permission_system.policy.accesses import (
    CHANGE,
    COMPUTED,
    EITHER,
    EXPANDED,
    GUESS,
    HANDED,
    NAMED,
    READ,
    REMOVE,
    SHOW,
    UNKNOWN_BASE,
    Access,
    File,
    Overflow,
)
from permission_system.policy.shell.expansion import Arg, is_unknown, pattern_of, piece_of
from permission_system.policy.verdict import Span
from permission_system.text import lazy_pattern

MAX_NAMES = 20_000
MAX_MATCHES = 2_000
_LONGEST_STEP = 4096

_MAGIC = lazy_pattern(r"[*?\[]")
_CLASS = lazy_pattern(r"\[[!^]?\[:\w+:]]")

_KNOWN_USES = {
    "read": SHOW,
    "named": READ | NAMED,
    "handed": READ | HANDED,
    "folder": READ | NAMED,
    "source": READ,
    "write": CHANGE,
    "destination": CHANGE,
    "remove": REMOVE | READ,
    "linked": EITHER,
    "output": CHANGE,
    "rewrite": CHANGE | READ,
}
_LOOSE_USES = {
    "any": EITHER,
    "maybe": READ,
    "mentioned": READ | NAMED,
    "changed": EITHER,
    "reverted": EITHER,
    "assigned": READ | HANDED,
    "local": EITHER,
}
_LEFT_OUT_BY_GIT = (":!", ":^", ":(exclude")
_WRITE_CALLS = ("output", "rewrite")

_URL = lazy_pattern(r"([A-Za-z][\w+.-]*)://(.*)", re.DOTALL)
_SEPARATOR = lazy_pattern(r"[=,:@]")
_PROSE = lazy_pattern(r"""[\s"'(){}<>|\\^]""")
_ANCHORED = lazy_pattern(r"/|\.\.?(?:/|\Z)|.*/\.\.(?:/|\Z)")
_PATH_LIKE = lazy_pattern(r"\.|.*(?:/|\.[A-Za-z]\w{0,7}\Z)")
_SENT_FILE = lazy_pattern(r"[^=@<]*+=?[@<]([^;]+)")
_ASSIGNMENT = lazy_pattern(r"[A-Za-z_]\w*=")


class WorkingFolder(NamedTuple):
    """A folder that a command may run in. When it is not `known`, the paths are those of the last one that was."""

    logical: str
    real: str
    known: bool = True


class Globber:
    """Expands globs. Its bounds hold for a whole command line."""

    def __init__(self, *, shows_hidden: bool) -> None:
        self._shows_hidden = shows_hidden
        self._names = MAX_NAMES
        self._matches = MAX_MATCHES
        self._seen: dict[tuple[str, str], tuple[list[str], bool]] = {}

    def matches(self, pattern: str, base: str) -> tuple[list[str], bool]:
        """The paths that match, and whether those are all of them."""
        if (pattern, base) not in self._seen:
            found = ["/" if pattern.startswith("/") else ""]
            for step in filter(None, pattern.split("/")):
                self._names -= len(found)
                below = self._folders_below(found, base) if step in ("**", "***") else []
                found = [f"{folder}{name}/" for folder in found for name in self._step(folder, step, base)]
                found = list(dict.fromkeys(found + below))
                if self._names < -MAX_NAMES:
                    break
            found = [path[:-1] for path in found if path and paths.exists(os.path.join(base, path[:-1]))]
            complete = self._names >= 0 and len(found) <= self._matches
            self._seen[pattern, base] = found[: self._matches], complete
            self._matches = max(self._matches - len(found), 0)
        return self._seen[pattern, base]

    def _folders_below(self, folders: list[str], base: str) -> list[str]:
        """In zsh, `**/` is any number of folders."""
        found = list(folders)
        for folder in found:
            names = self._step(folder, "*", base) if self._names >= 0 else []
            inside = (f"{folder}{name}/" for name in names)
            found += [each for each in inside if paths.is_folder(os.path.join(base, each)) and each.count("/") < 40]
        return found

    def _step(self, folder: str, step: str, base: str) -> list[str]:
        if len(step) > _LONGEST_STEP or not _MAGIC.search(step):
            return [step]
        names = []
        try:
            with os.scandir(os.path.join(base, folder)) as entries:
                for entry in entries:
                    self._names -= 1
                    if self._names < 0:
                        break
                    if self._shows_hidden or step.startswith(".") or not entry.name.startswith("."):
                        names.append(entry.name)
        except (OSError, ValueError):
            return []
        return sorted(fnmatch.filter(names, _CLASS.sub("?", step).replace("[^", "[!")))


class FileFinder:
    """Adds to `accesses` the files that the words of one line name."""

    def __init__(self, accesses: list[Access], home: str, line: str) -> None:
        self._accesses = accesses
        self._home = home
        self._line = line

    @cached_property
    def globber(self) -> Globber:
        return Globber(shows_hidden="dotglob" in self._line or "GLOBIGNORE" in self._line)

    def add(self, role: str, word: str, folders: Sequence[WorkingFolder], span: Span) -> None:
        if not word or word == "-" or (word.startswith(("<(", ">(")) and is_unknown(word)):
            return
        for folder in folders:
            if use := _KNOWN_USES.get(role):
                self._file(word, folder, use, "write" if role in _WRITE_CALLS else None, span)
            elif use := _LOOSE_USES.get(role):
                for path, sure in self._candidates(word, role, folder):
                    if sure or role != "local":
                        self._file(path, folder, use if sure else use | GUESS, None, span)
            elif found := _file_inside(role, word):
                self.add(found[0], piece_of(word, paths.expand_home(found[1], self._home)), [folder], span)

    def add_copies(
        self, sources: Sequence[str], destination: str, folders: Sequence[WorkingFolder], span: Span
    ) -> None:
        """What is copied or moved into a folder is written under its own name."""
        for folder in folders:
            if destination.endswith("/") or paths.is_folder(os.path.join(folder.real, destination)):
                for source in sources:
                    name = os.path.basename(source.rstrip("/"))
                    self._file(f"{destination}/{name if name != '..' else ''}", folder, CHANGE, None, span)

    def _file(self, path: str, folder: WorkingFolder, use: int, surface: str | None, span: Span) -> None:
        starts_unknown = not folder.known and not path.startswith("/")
        if starts_unknown and ".." in path.split("/"):
            use |= UNKNOWN_BASE
        if use & REMOVE == REMOVE and is_unknown(path):  # what is removed is somewhere below it
            use = use & ~REMOVE | CHANGE
        if type(path) is Arg and path.searches:
            if use & SHOW == SHOW or use & CHANGE == CHANGE:
                self._accesses += [search._replace(changes=use & SHOW != SHOW, span=span) for search in path.searches]
        elif starts_unknown or is_unknown(path):
            use |= COMPUTED
        self._accesses.append(File(path, folder.real, use, surface, span))
        if pattern := pattern_of(path):
            matches, complete = self.globber.matches(pattern, folder.real)
            use = use & ~GUESS | EXPANDED
            self._accesses += [File(match, folder.real, use, surface, span) for match in matches]
            if not complete:
                self._accesses.append(Overflow(path, use, span))

    def _candidates(self, word: str, role: str, folder: WorkingFolder) -> Iterator[tuple[str, bool]]:
        """The paths that may be in a word of no known use, and whether each surely is one."""
        if role != "any" and word.startswith(_LEFT_OUT_BY_GIT):
            return
        if word.startswith(("~", "$")):  # in an option's value, where the program may expand it
            word = piece_of(word, paths.expand_home(word, self._home))
        exists = paths.exists(word if word.startswith("/") else f"{folder.real}/{word}")
        if exists or not _SEPARATOR.search(word):
            if exists or not _is_prose(word):
                yield word, exists or _looks_like_path(word, role)
            return
        for item in word.split(","):
            value = item if _URL.match(item) else item.partition("=")[2] or item
            if url := _URL.match(value):
                if url[1] in ("file", "fileb", "sqlite"):
                    yield piece_of(word, url[2].removeprefix("/") if url[1] == "sqlite" else url[2]), True
                continue
            first, *others = value.removeprefix("@").split(":")
            # What follows a colon is in a revision, a container or another machine; but a variable holds a list.
            for at, piece in enumerate([first, *others]):
                path = piece_of(word, paths.expand_home(piece, self._home))
                local = at == 0 or role == "assigned"
                if path and (local or not path.startswith("/")) and not _is_prose(path):
                    there = local and paths.exists(os.path.join(folder.real, path))
                    yield path, there or (local and _looks_like_path(path, role))


def _is_prose(word: str) -> bool:
    """A message or a piece of code. A path with a space in it at least starts like a path, in a real folder."""
    if is_unknown(word) or not _PROSE.search(word):
        return False
    return not (_ANCHORED.match(word) and "\n" not in word and os.path.dirname(word) != "/")


def _looks_like_path(word: str, role: str) -> bool:
    return bool(_ANCHORED.match(word) or (role == "any" and not is_unknown(word) and _PATH_LIKE.match(word)))


def _file_inside(role: str, word: str) -> tuple[str, str] | None:
    """The role and the path of the file that some other kind of word names."""
    if role == "data" and (sent := _SENT_FILE.match(word)) and not _PROSE.search(word.replace("<", "")):
        return "read", sent[1]
    if role == "url" and (url := _URL.match(word)) and url[1].lower() in ("file", "fileb"):
        return "read", url[2].removeprefix("localhost")
    if role == "lines" and ":" in word:
        return "read", word.rpartition(":")[2]
    if role == "input" and not _ASSIGNMENT.match(word):
        return "read", word
    if role == "operand" and word.startswith(("if=", "of=")):
        return "read" if word.startswith("i") else "write", word[3:]
    return None
