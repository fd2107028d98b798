"""Works out, and then makes, the changes of `install` and `uninstall`."""

import subprocess
import sys

from permission_system.hook.agent_host import AgentHost
from permission_system.hook.installing import codex_trust, entries
from permission_system.hook.settings_file import InstallError, SettingsFile
from permission_system.plugins.hosts.codex import Codex


def installation(host: AgentHost) -> list[SettingsFile]:
    """The files that would change, not yet saved."""
    if subprocess.run([sys.executable, "-I", "-c", "import permission_system.system"], capture_output=True).returncode:
        raise InstallError(
            "The hook runs with `python -I`, which does not find this installation, as happens with `pip install "
            "--user` and PYTHONPATH. Install permission-system in a virtual environment, or with pipx or uv."
        )
    return _changes(host, entries.wanted(host))


def removal(host: AgentHost) -> list[SettingsFile]:
    return _changes(host, {})


def save(files: list[SettingsFile]) -> None:
    for file in files:
        file.check_writable()
    for file in files:
        file.save()


def _changes(host: AgentHost, groups: dict[str, dict[str, object]]) -> list[SettingsFile]:
    files = [settings := SettingsFile(host.settings_file())]
    before = list(entries.entries_in(entries.load(settings)))
    if groups:
        settings.has_bom &= host.reads_bom
        entries.check_readable(settings, host)
    entries.set_entries(settings, host, groups)
    if isinstance(host, Codex):
        files.append(config := codex_trust.config_file(host))
        codex_trust.follow(config, host, before, list(entries.entries_in(entries.load(settings))))
    return [file for file in files if file.changed]
