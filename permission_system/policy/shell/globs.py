"""Globs as they expand now, within a bound."""

import fnmatch
import os
import re

from permission_system.policy import paths

MAX_NAMES = 20_000
MAX_MATCHES = 2_000
_LONGEST_STEP = 4096

_MAGIC = re.compile(r"[*?\[]")
_CLASS = re.compile(r"\[[!^]?\[:\w+:]]")


class Globber:
    """The bounds hold for a whole command line."""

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
