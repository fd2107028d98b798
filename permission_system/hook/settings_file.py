"""A host's settings file, edited so that nothing but its text changes, and the hooks that are entered in it."""

import codecs
import difflib
import os
import re
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from permission_forwarding.files import private_dir
from permission_system.errors import PermissionSystemError
from permission_system.policy import json_text

_OURS = re.compile(
    r"""(?:'[^']*'|"[^"]*"|[^\s'"])*?(?:(?: -I)? -m permission_system|permission-system['"]?) hook (?P<host>[\w-]+)"""
    r"(?: --wait[ =](?P<wait>\d+))?(?: \|\| exit [12])?"
)


class InstallError(PermissionSystemError):
    """The hook cannot be installed, removed or checked. The message says why."""


class HookEntry(NamedTuple):
    """One hook in a host's settings, ours or another program's. Each event has groups, and each group has handlers."""

    event: str
    group_index: int
    handler_index: int
    group: dict[str, Any]
    handler: Any

    @property
    def is_for_every_tool(self) -> bool:
        """Whether the hook runs for every tool, and not only for those that a matcher names."""
        return self.group.get("matcher") in (None, "", "*")

    def ours(self, host_name: str) -> re.Match[str] | None:
        """Its command, taken apart, if it is our hook for that host."""
        command = self.handler.get("command") if isinstance(self.handler, dict) else None
        found = _OURS.fullmatch(command.strip()) if isinstance(command, str) else None
        return found if found and found["host"] == host_name else None


class SettingsFile:
    """A user's file, which need not exist. Edit its `text`, then `save` it.

    The text has no BOM, and no CRLF if every line had one. Both come back on saving.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stored = self._read()
        try:
            text = (self._stored or b"").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise self.refusal("it is not UTF-8 text") from None
        self.has_bom = self._had_bom = (self._stored or b"").startswith(codecs.BOM_UTF8)
        self._newline = "\r\n" if 0 < text.count("\n") == text.count("\r\n") else "\n"
        self.original = self.text = text.replace(self._newline, "\n")
        self.is_deleted = False  # once it is saved

    @property
    def changed(self) -> bool:
        """Whether saving would change the file."""
        return (self.text, self.has_bom) != (self.original, self._had_bom)

    def delete(self) -> None:
        """Have `save` delete it."""
        self.text, self.is_deleted = "", True

    def refusal(self, cause: object) -> InstallError:
        """The error to raise when the file cannot be edited. It names the file and the cause."""
        return InstallError(f"{self.path} was left as it is: {cause}")

    def load(self) -> dict[str, Any]:
        """The text as JSON, which may have comments."""
        try:
            settings = {} if json_text.is_blank(self.text) else json_text.load(self.text)
        except (ValueError, RecursionError) as error:
            raise self.refusal(f"it is not valid JSON: {error}") from None
        if not (isinstance(settings, dict) and isinstance(settings.get("hooks", {}), dict)):
            raise self.refusal('it must be a JSON object, and so must its "hooks"')
        return settings

    def hooks(self) -> list[HookEntry]:
        """Every hook in the file, whichever program it runs."""
        return [
            HookEntry(event, at, index, group, handler)
            for event, groups in self.load().get("hooks", {}).items()
            for at, group in enumerate(groups if isinstance(groups, list) else [])
            if isinstance(group, dict) and isinstance(group.get("hooks"), list)
            for index, handler in enumerate(group["hooks"])
        ]

    def our_hooks(self, host_name: str) -> list[HookEntry]:
        """The hooks that run permission-system for this host."""
        return [entry for entry in self.hooks() if entry.ours(host_name)]

    def diff(self) -> list[str]:
        """The lines that saving would remove and add, each beginning with `-` or `+`."""
        lines = difflib.unified_diff(self.original.splitlines(), self.text.splitlines(), n=0, lineterm="")
        mark = ["-(the byte order mark)"] if self.has_bom != self._had_bom else []
        return mark + [line for line in list(lines)[2:] if not line.startswith("@@")]

    def check_writable(self) -> None:
        """Raises `InstallError` if the file is read-only, or if another program has changed it since it was read."""
        if self._read() != self._stored:
            raise self.refusal("another program has just changed it; try again")
        if self._stored is not None and not (os.access(self.path, os.W_OK) and self.path.stat().st_mode & stat.S_IWUSR):
            raise self.refusal("it is read-only")

    def save(self) -> None:
        """Write the text to the file, keeping its owner, mode and links."""
        if self.is_deleted:
            self.path.unlink()
            return
        target = Path(os.path.realpath(self.path))
        data = self.text.replace("\n", self._newline).encode("utf-8-sig" if self.has_bom else "utf-8")
        status = None if self._stored is None else target.stat()
        if status and status.st_nlink > 1:
            target.write_bytes(data)  # a rename would part it from its other names
            return
        descriptor, draft = tempfile.mkstemp(prefix=f".{target.name}.", dir=private_dir(target.parent))
        try:
            with open(descriptor, "wb") as file:
                if status:
                    os.chown(draft, status.st_uid, status.st_gid)
                    shutil.copystat(target, draft)
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)

    def _read(self) -> bytes | None:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return None
