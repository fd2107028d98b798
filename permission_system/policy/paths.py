"""Real paths and projects. Paths are strings here: this is the hot path."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple
from unicodedata import normalize

from permission_system.text import lazy_pattern

_STREAM = lazy_pattern(r"/+dev/+(?:null|stdin|stdout|stderr|fd/+\d+)")
_OWN_CWD = lazy_pattern(r"/proc/(?:self|thread-self)/cwd(?=/|$)")
_DATA_VOLUME = "/System/Volumes/Data/"
_SHARED = stat.S_IWOTH | stat.S_ISVTX
HOME_SPELLINGS = ("~", "$HOME", "${HOME}")

Seen = dict[str, str | None]
"""Where the names that were looked at lead. It is kept for one call only: by the next, a link may have changed."""


class Environment(NamedTuple):
    """What a policy takes from its process, once, so that another process can judge alike."""

    home: str
    config_dir: str
    state_dir: str
    forwarding_dir: str
    ledger: str
    host_dirs: Iterable[str]  # The folders that hosts' settings were moved to. Going through it may load plugins.


def find_project(cwd: str) -> str:
    """The nearest folder at or above `cwd` with `.permission-system` or `.git`; else `cwd`.

    The home folder and shared ones such as /tmp do not count. While a command runs, Codex's sandbox puts an empty
    `.git` in each folder that it may write to, so an empty one counts only if there is nothing better above it.
    """
    start = folder = _off_data_volume(os.path.realpath(cwd))
    with_empty_git = None
    while True:
        has_git, has_own = (os.access(f"{folder}/{name}", os.F_OK) for name in (".git", ".permission-system"))
        if (has_git or has_own) and not _is_home_or_shared(folder):
            if has_own or os.access(f"{folder}/.git/HEAD", os.F_OK) or os.path.isfile(f"{folder}/.git"):
                return folder
            with_empty_git = with_empty_git or folder
        if folder == "/":
            return with_empty_git or start
        folder = os.path.dirname(folder)


def _is_home_or_shared(folder: str) -> bool:
    return folder == os.path.realpath(os.path.expanduser("~")) or os.stat(folder).st_mode & _SHARED == _SHARED


def is_stream(path: str) -> bool:
    return "dev/" in path and _STREAM.fullmatch(path) is not None


def is_within(path: str, folder: str) -> bool:
    return path.startswith(folder) and (len(path) == len(folder) or path[len(folder)] == "/" or folder == "/")


def expand_home(path: str, home_dir: str) -> str:
    if not path.startswith(HOME_SPELLINGS):
        return path
    first, slash, rest = path.partition("/")
    if first in HOME_SPELLINGS:
        return home_dir + slash + rest
    return os.path.expanduser(path) if first.isprintable() else path


def fold(path: str, base: str) -> str:
    """The absolute path with `.` and `..` folded and links left alone."""
    whole = path if path[:1] == "/" else f"{base}/{path}"
    if "/." not in whole and "//" not in whole and whole[-1] != "/":
        return str(whole)
    folded = os.path.normpath(whole)
    return folded[1:] if folded[:2] == "//" else folded


def fold_program(path: str) -> str:
    """A program's path with `..` folded. It keeps a slash, without which it would be looked for on the PATH."""
    if "/" not in path or ".." not in path:
        return path
    folded = os.path.normpath(path)
    return f"./{folded}" if "/" not in folded or (path.startswith("./") and not folded.startswith("../")) else folded


def resolve(path: str, base: str, seen: Seen | None = None) -> str:
    """The real path. `base` is real already, so only the names below it cost a system call, and none that is `seen`."""
    seen = {} if seen is None else seen
    if path[:1] == "/":
        if is_within(path, base):
            path = path[len(base) :]
        elif own := _OWN_CWD.match(path):  # the folder of the process that will open it, not of this one
            path = path[own.end() :]
        else:
            base = "/"
    found = base.rstrip("/")
    missing = 0  # how many of the names at its end name nothing
    for name in path.split("/"):
        if name == "..":
            found, missing = found.rpartition("/")[0], missing and missing - 1
        elif name and name != ".":
            found = f"{found}/{name}"
            if not missing and found not in seen:
                seen[found] = _follow(found)
            if missing or (real := seen[found]) is None:
                missing += 1
            else:
                found = real
    return found or "/"


def exists(path: str) -> bool:
    """Unlike `os.path.lexists`, raises nothing inside, which makes it several times faster on a miss."""
    try:
        return os.access(path, os.F_OK, follow_symlinks=False)
    except ValueError:
        return False


def is_folder(path: str) -> bool:
    return exists(f"{path}/.")


def caseless(text: str) -> str:
    """Names that macOS takes for one are equal in this form: it folds case in full, and normalises accents."""
    return text.lower() if text.isascii() else normalize("NFD", normalize("NFD", text).casefold())


def ignores_case(folder: str) -> bool:
    other = folder.swapcase()
    return other != folder and exists(folder) and os.path.exists(other) and os.path.samefile(folder, other)


def _follow(entry: str) -> str | None:
    """Where a name in a real folder leads. None if there is no such name."""
    try:
        is_link = stat.S_ISLNK(os.lstat(entry).st_mode)
    except (OSError, ValueError):
        return None
    if is_link:
        try:
            entry = os.path.realpath(entry).rstrip("/")
        except OSError:  # older Pythons give up at a link that cannot be read, as in /proc; newer ones go that far
            with suppress(OSError):
                return resolve(os.path.join(os.path.dirname(entry), os.readlink(entry)), "/").rstrip("/")
    return _off_data_volume(entry)


def _off_data_volume(path: str) -> str:
    """On macOS `/System/Volumes/Data/Users` is `/Users`, joined by a firmlink, which `realpath` does not see."""
    if not caseless(path).startswith(_DATA_VOLUME.lower()):
        return path
    below = path.split("/")[_DATA_VOLUME.count("/") :]
    for end in range(1, len(below) + 1):
        usual = "/" + "/".join(below[:end])
        with suppress(OSError):
            if os.path.samefile(_DATA_VOLUME + usual, usual):
                return "/" + "/".join(below)
    return path
