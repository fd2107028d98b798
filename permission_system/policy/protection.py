"""An agent cannot approve for itself: the paths that no rule, grant or yoloMode opens."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

from permission_system.policy import hosts, paths, searches
from permission_system.policy.accesses import (
    GUESS,
    NAMED,
    READ,
    REMOVE,
    SHOW,
    UNKNOWN_BASE,
    WRITE,
    Access,
    Command,
    File,
    Search,
)
from permission_system.policy.verdict import SELF_PROTECTION, Action, Finding
from permission_system.text import lazy_pattern

_PATH_MAX = 4096
_HOW_READ = READ | NAMED | GUESS | UNKNOWN_BASE
_CONFIG_FILES = ("policy.json", "policy.jsonc", "settings.json")
# What a service manager reads to run `serve`: a unit with its drop-ins and links, or a launchd agent.
_AUTOSTART = lazy_pattern(
    r"/(?:systemd/(?:[^/]+/){1,2}|launchagents/)permission-system\.(?:service|plist)(?:\.d(?:/|$)|$)"
)


class Protection:
    """Paths are compared without regard to case, which errs on the safe side where it matters."""

    def __init__(self, environment: paths.Environment, project: str, policy_files: Iterable[str]) -> None:
        state = [environment.state_dir, environment.forwarding_dir]
        if environment.ledger:
            state += [environment.ledger + suffix for suffix in ("", "-wal", "-shm", "-journal")]
        self._environment = environment
        self._project = project
        self._state_paths = state
        self._state = tuple(f"{path}/" for path in _spellings(state))
        self._tokens = f"{environment.state_dir}/token", f"{environment.state_dir}/chat"
        # The end of its path, which stays the same however the beginning is spelt.
        self._state_name = paths.caseless("/".join(environment.state_dir.split("/")[-2:]))
        self._own_settings = [*policy_files, *(f"{environment.config_dir}/{name}" for name in _CONFIG_FILES)]

    def finding(self, file: File, real: str, folded: str) -> Finding | None:
        for path in (real,) if real == folded else (real, folded):
            lower = paths.caseless(path)
            if f"{lower}/".startswith(self._state):
                return _floor("deny", file, real, "It is permission-system's own state, which no agent may touch")
            if not file.use & WRITE:
                continue
            if self._is_setting(lower):
                return _floor("ask", file, real, "Only a person may change a policy or a host's hook settings")
            if "/permission-system." in lower and _AUTOSTART.search(lower[-_PATH_MAX:]):
                return _floor("ask", file, real, "Only a person may change how permission-system's server is run")
            if file.use & REMOVE == REMOVE and self._holds_something_kept(path):
                return _floor("ask", file, real, "It holds a policy, a host's hook settings or the gate's state")
        return None

    def search_finding(self, search: Search) -> Finding | None:
        """A refusal, if the search would reach a file of the gate's state."""
        root = paths.caseless(search.root)
        near = [each for each in self._state if search.links == "all" or paths.is_within(each, root)]
        names = [each.split("/")[-2] for each in near]

        def keeps(below: str, is_folder: bool) -> bool | None:
            folder = f"{root.rstrip('/')}/{paths.caseless(below)}/"
            leads_there = any(each.startswith(folder) or folder.startswith(each) for each in near)
            return search.keeps(below, is_folder) if leads_there or not is_folder else False

        # Unless it follows links to folders, there is one way to the state, and the rest of the disk need not be read.
        narrowed = search if search.links == "all" else search._replace(keeps=keeps)
        for path in searches.reached(narrowed, names, self._project) if names else ():
            real = paths.resolve(path, search.root)
            if f"{paths.caseless(real)}/".startswith(self._state):
                reason = "This call would reach permission-system's own state. Name a narrower folder"
                return _floor("deny", File(path, search.root, READ, None, search.span), real, reason)
        return None

    def token_findings(self, value: str, accesses: Sequence[Access]) -> list[Finding]:
        """Whoever reads the server's token or a chat bot's can answer prompts. So more is refused once one is stored.

        That is a command whose text names the state folder, even inside code, and a call that is handed a whole
        folder above it. What a search reaches is known, and `search_finding` judges that.
        """
        is_named = self._state_name in paths.caseless(value)
        read = []
        for each in accesses:
            if type(each) is File and each.use & _HOW_READ == READ:
                read.append(each)
        if not (is_named or read) or not (os.access(self._tokens[0], os.F_OK) or os.access(self._tokens[1], os.F_OK)):
            return []
        findings = []
        if is_named and any(type(each) is Command for each in accesses):
            reason = "It names permission-system's own state, which holds a token"
            findings.append(Finding("bash", value, "deny", SELF_PROTECTION, "builtin", None, reason, None))
        searched = {each.root for each in accesses if type(each) is Search}
        for file in read:
            real, is_shown = paths.resolve(file.path, file.base), file.use & SHOW == SHOW
            holds_token = any(paths.is_within(each, paths.caseless(real)) for each in self._token_paths)
            if holds_token and real not in searched and (is_shown or real != "/"):  # more often a URL's path
                reason = "This folder holds a token, in permission-system's state. Name a narrower one"
                findings.append(_floor("deny" if is_shown else "ask", file, real, reason))
        return findings

    @cached_property
    def _token_paths(self) -> set[str]:
        return _spellings(self._tokens)

    # Only a write needs what follows, and with it the hosts.

    @cached_property
    def _settings_files(self) -> list[str]:
        return [*self._own_settings, *_host_files([self._project, self._environment.home])]

    @cached_property
    def _moved_folders(self) -> set[str]:
        return _spellings(self._environment.host_dirs)

    @cached_property
    def _settings(self) -> set[str]:
        settings = _spellings([*self._settings_files, self._environment.config_dir]) | self._moved_folders
        return settings - {paths.caseless(self._project)}

    def _is_setting(self, path: str) -> bool:
        if path in self._settings or _host_setting().search(path[-_PATH_MAX:]):
            return True
        for folder in self._moved_folders:
            if path.startswith(folder) and _in_moved_folder().fullmatch(path, len(folder)):
                return True
        return False

    def _holds_something_kept(self, folder: str) -> bool:
        if not os.path.isdir(folder):
            return False
        kept = (each for path in self._state_paths + self._settings_files for each in (path, os.path.realpath(path)))
        return any(paths.is_within(path, folder) and paths.exists(path) for path in kept) or any(_host_files([folder]))


@cache
def _protected_files() -> list[tuple[str, str]]:
    """Each folder with a file's name in it, in which `*` stands for anything."""
    listed = [
        (folder, name) for host in hosts.profiles() for folder, names in host.protected_files.items() for name in names
    ]
    return [(".permission-system", "*"), *listed]


@cache
def _host_setting() -> re.Pattern[str]:
    """Matches the end of a protected file's path, or of its folder's."""
    ends = (end for folder, name in _protected_files() for end in (folder, f"{folder}/{name}".lstrip("/")) if end)
    return re.compile(f"/(?:{_any_of(ends)})$", re.DOTALL)


@cache
def _in_moved_folder() -> re.Pattern[str]:
    return re.compile(f"/(?:{_any_of(name for folder, name in _protected_files() if folder and name != '*')})")


def _any_of(names: Iterable[str]) -> str:
    escaped = (re.escape(paths.caseless(name)) for name in dict.fromkeys(names))
    return "|".join(name.replace(r"/\*", "(?:/.*)?").replace(r"\*", ".*") for name in escaped)


def _host_files(roots: Iterable[str]) -> Iterator[str]:
    """The settings files that exist now, so that the targets of those that are links are kept too."""
    for folder in (f"{root}/{name}" for root in roots for name in dict(_protected_files()) if name):
        if os.access(folder, os.R_OK) and os.path.isdir(folder):
            files = (f"{folder}/{name}" for name in os.listdir(folder))
            yield from (file for file in files if _host_setting().search(paths.caseless(file)))


def _spellings(files: Iterable[str]) -> set[str]:
    return {paths.caseless(spelling) for file in files for spelling in (os.path.normpath(file), os.path.realpath(file))}


def _floor(action: Action, file: File, real: str, reason: str) -> Finding:
    return Finding("path", real, action, SELF_PROTECTION, "builtin", None, reason, file.span)
