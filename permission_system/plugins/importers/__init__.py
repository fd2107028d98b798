"""Converts other products' permission rules into a policy. Whatever changes its meaning on the way gets a note."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jsonc

from permission_system.plugin_manager import PluginError
from permission_system.plugin_manager.extensions import ExtensionPoint
from permission_system.policy import files
from permission_system.policy.verdict import PolicyError


class RulesFile:
    """A file of another product's rules, as an `Importer` gets it. `text` is decoded, with plain line endings.

    Append a sentence to `notes` for each rule that is left out or changes its meaning. The user is shown them.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.notes: list[str] = []
        content = files.read_bytes(path)
        try:
            self.text = content.decode(json.detect_encoding(content)).replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise PolicyError(f"{path}, line {line}: not valid UTF-8. Save the file as UTF-8.") from error
        if not self.text.strip():
            raise PolicyError(f"{path} holds no permission rules: it is empty.")

    def json(self) -> dict[str, Any]:
        """The text as a JSON object, in which comments are allowed. Raises PolicyError."""
        try:
            data = jsonc.loads(self.text, object_pairs_hook=_Members)
        except (ValueError, RecursionError):
            data = files.decode(self.text.encode(errors="replace"), self.path)  # fails too, and names the fix
        return expect_object(data, self.path, ())

    def project(self, folder: str | None) -> Path | None:
        """The project whose settings folder of this name holds the file. The user's home is no project."""
        found = [each.parent for each in Path(self.path).absolute().parents[:2] if each.name == folder]
        return found[0] if found and found[0] != Path.home() else None


@dataclass(frozen=True)
class Importer:
    """One format that `permission-system import` reads. A plugin adds it through `register_importers`.

    `name` is given to `--from`, and `title` completes "Read as ...". `recognises` says whether a file looks like the
    format. `convert` returns the content of a policy file, or raises PolicyError. `folder` is where the product keeps
    a project's own rules, such as ".claude".
    """

    name: str
    title: str
    recognises: Callable[[RulesFile], bool]
    convert: Callable[[RulesFile], dict[str, Any]]
    folder: str | None = None

    def claims(self, file: RulesFile) -> bool:
        """`recognises`, with errors that name their cause."""
        with self._naming_errors(file):
            return self.recognises(file)

    def policy_from(self, file: RulesFile) -> dict[str, Any]:
        """`convert`, checked to be a valid policy."""
        with self._naming_errors(file):
            data = self.convert(file)
            files.Layer.parse(json.dumps(data, indent=2).encode(), "global", file.path)
        return data

    @contextmanager
    def _naming_errors(self, file: RulesFile) -> Iterator[None]:
        try:
            yield
        except PolicyError as error:
            raise PolicyError(str(error) if str(error).startswith(file.path) else f"{file.path}: {error}") from error
        except Exception as error:
            raise PluginError(f"The importer {self.name} failed on {file.path}: {error!r}") from error


def _accept(importer: object) -> dict[str, Importer]:
    if not isinstance(importer, Importer):
        raise TypeError(f"register() takes an Importer, not {importer!r}")
    return {importer.name: importer}


IMPORTERS = ExtensionPoint("register_importers", _accept, f"{__name__}.built_in")


class _Members(dict[str, Any]):
    """A JSON object that remembers its repeated keys, which matter only where they concern permissions."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]


def expect_object(value: Any, where: str, used: Collection[str] | None = None) -> dict[str, Any]:
    """`used` names the keys that concern permissions, if not all do."""
    if not isinstance(value, dict):
        raise PolicyError(f"{where} must be an object, in braces.")
    for key in value.repeated if isinstance(value, _Members) else ():
        if used is None or key in used:
            raise PolicyError(f"the key {json.dumps(key)} appears twice in {where}. Keep only one.")
    return value


def expect_texts(value: Any, where: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise PolicyError(f"{where} must be a list of strings.")
    return value
