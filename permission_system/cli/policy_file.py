"""Changes a policy file for `import --merge` and `suggest --apply`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from permission_system import config
from permission_system.hook.settings_file import SettingsFile
from permission_system.policy.files import Layer
from permission_system.policy.merging import merge
from permission_system.text import one_line

_NEW_FILE = json.dumps({"extends": "starter"}, indent=2) + "\n"
_COLOURS = {"+": "green", "-": "red"}


def users_file() -> Path:
    path = config.config_dir() / "policy.json"
    return renamed if (renamed := path.with_suffix(".jsonc")).exists() else path


def with_added(path: Path, addition: Mapping[str, Any], notes: list[str]) -> SettingsFile:
    """The file with the rules added, but not yet saved."""
    file = SettingsFile(path)
    text = file.text if path.exists() else _NEW_FILE
    Layer.parse(text.encode(), "global", str(path))
    file.text = merge(text, addition, notes)
    Layer.parse(file.text.encode(), "global", str(path))
    return file


def show_change(file: SettingsFile) -> None:
    click.secho(one_line(str(file.path)), bold=True)
    for line in file.diff():
        click.secho(one_line(line.expandtabs(4)), fg=_COLOURS[line[0]])


def save(file: SettingsFile) -> None:
    file.check_writable()
    file.save()
    click.echo(one_line(f"Wrote {file.path}"))
