"""A user's settings file, read and written so that nothing but its text changes."""

import codecs
import difflib
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from permission_forwarding.files import private_dir
from permission_system.errors import PermissionSystemError


class InstallError(PermissionSystemError):
    pass


class SettingsFile:
    """Edit `text`, then `save`. It has no BOM, and no CRLF if every line had one; both come back on saving."""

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

    @property
    def changed(self) -> bool:
        return (self.text, self.has_bom) != (self.original, self._had_bom)

    def refusal(self, cause: object) -> InstallError:
        return InstallError(f"{self.path} was left as it is: {cause}")

    def diff(self) -> list[str]:
        lines = difflib.unified_diff(self.original.splitlines(), self.text.splitlines(), n=0, lineterm="")
        mark = ["-(the byte order mark)"] if self.has_bom != self._had_bom else []
        return mark + [line for line in list(lines)[2:] if not line.startswith("@@")]

    def check_writable(self) -> None:
        if self._read() != self._stored:
            raise self.refusal("another program has just changed it; try again")
        if self._stored is not None and not (os.access(self.path, os.W_OK) and self.path.stat().st_mode & stat.S_IWUSR):
            raise self.refusal("it is read-only")

    def save(self) -> None:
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
