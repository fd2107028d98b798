"""Lists the entry points that installed packages declare for us, in a tenth of the time of importlib.metadata's list.

That module is imported only to find packages that are not in plain folders.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial, reduce
from importlib import import_module
from importlib.machinery import PathFinder
from typing import NamedTuple

_GROUP = "[permission_system]"

ReadFile = Callable[[str], str | None]  # of one package's metadata, by the file's name


class EntryPoint(NamedTuple):
    """An installed plugin: `name = module:attr` in the package `source`, which is a name and a version."""

    name: str
    module: str
    attr: str | None
    source: str

    def load(self) -> object:
        return reduce(getattr, self.attr.split(".") if self.attr else (), import_module(self.module))


def entry_points() -> list[EntryPoint]:
    """Of two packages with one name, only the first on the path counts, as only that one can be imported."""
    packages: dict[str, ReadFile] = {}
    for name, read in _packages():
        packages.setdefault(re.sub(r"[-_.]+", "_", name).lower(), read)
    return [entry for read in packages.values() for entry in _declared(read)]


def _packages() -> Iterator[tuple[str, ReadFile]]:
    folders = [os.fspath(each) or "." for each in sys.path]
    has_other_finder = any(hasattr(each, "find_distributions") and each is not PathFinder for each in sys.meta_path)
    if has_other_finder or any(os.path.isfile(folder) or folder.lower().endswith(".egg") for folder in folders):
        from importlib.metadata import distributions

        yield from ((_header(each.read_text, "Name"), each.read_text) for each in distributions())
        return
    for folder in folders:
        for name in os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
            if name.lower().endswith((".dist-info", ".egg-info")):
                yield name.rpartition(".")[0].partition("-")[0], partial(_read, f"{folder}/{name}")


def _read(folder: str, name: str) -> str | None:
    try:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return None


def _declared(read: ReadFile) -> Iterator[EntryPoint]:
    text, section = read("entry_points.txt") or "", ""
    if _GROUP not in text:
        return
    source = f"{_header(read, 'Name')} {_header(read, 'Version')}"
    for line in map(str.strip, text.splitlines()):
        if line.startswith("[") and line.endswith("]"):
            section = line
        elif section == _GROUP and line and not line.startswith("#"):
            name, _, target = line.partition("=")
            module, _, attr = target.partition("[")[0].partition(":")  # extras may follow in brackets
            yield EntryPoint(name.strip(), module.strip(), attr.strip() or None, source)


def _header(read: ReadFile, name: str) -> str:
    found = re.search(rf"^{name}:(.*)", read("METADATA") or read("PKG-INFO") or "", re.M | re.I)
    return found[1].strip() if found else ""
