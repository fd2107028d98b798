"""A `PermissionSystem` for each policy, ledger and set of protected folders that callers name."""

import os
import re
from collections.abc import Collection, Mapping

from permission_forwarding.models import FORWARDING_DIR
from permission_system.config import LEDGER_VARIABLE
from permission_system.system import POLICY_VARIABLE, PermissionSystem

_PATHS = (POLICY_VARIABLE, FORWARDING_DIR, "CLAUDE_CONFIG_DIR", "CODEX_HOME", "OPENCODE_CONFIG_DIR")
_RELATIVE_SQLITE = re.compile(r"^sqlite[^:]*:///(?![/~])")
_SPARE = 8


class Systems:
    """Not thread-safe: a system reads these variables from the process's environment as it is built."""

    def __init__(self) -> None:
        self._built: dict[tuple[tuple[str, str], ...], PermissionSystem] = {}

    def get(self, variables: Mapping[str, str], folder: str) -> PermissionSystem:
        named = {
            name: os.path.join(folder, os.path.expanduser(variables[name])) for name in _PATHS if variables.get(name)
        }
        if url := variables.get(LEDGER_VARIABLE):
            named[LEDGER_VARIABLE] = _RELATIVE_SQLITE.sub(lambda start: f"{start[0]}{folder}/", url)
        key = tuple(named.items())
        if key not in self._built:
            self._built[key] = _build(named)
        return self._built[key]

    def prune(self, in_use: Collection[PermissionSystem]) -> None:
        spare = [key for key, system in self._built.items() if system not in in_use]
        for key in spare[:-_SPARE]:
            self._built.pop(key).close()

    def close(self) -> None:
        for system in self._built.values():
            system.close()


def _build(named: Mapping[str, str]) -> PermissionSystem:
    os.environ.update(named)
    try:
        system = PermissionSystem()
        try:
            _ = system.ledger  # opened later, it would be the ledger of whichever system is being built then
        except BaseException:
            system.close()
            raise
        return system
    finally:
        for name in named:
            del os.environ[name]
