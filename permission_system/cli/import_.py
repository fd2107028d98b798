import json
import os
from pathlib import Path
from typing import Any

import click

from permission_system.cli.init import create
from permission_system.policy import PolicyError, reading
from permission_system.policy.importing import claude, opencode
from permission_system.policy.importing.draft import expect_object
from permission_system.text import one_line


@click.command("import")
@click.argument("file")
@click.option("--from", "product", type=click.Choice(["claude-code", "opencode", "pi"]), help="Default: guessed.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write a new file instead of printing.")
def command(file: str, product: str | None, output: Path | None) -> None:
    """Convert Claude Code or opencode settings into a policy.

    What cannot be carried over is listed on standard error. It is left out or widened, whichever is stricter.
    """
    data = expect_object(reading.decode(reading.read_bytes(file), file), file)
    product = product or _guess(data, file)
    notes: list[str] = []
    try:
        if product == "claude-code":
            is_users_own = Path(file).absolute().parent == Path.home() / ".claude"
            data = claude.convert(data, "~/.claude" if is_users_own else ".", notes)
        elif product == "opencode":
            data = opencode.convert(data, notes)
    except PolicyError as error:
        raise PolicyError(f"{file}: {error}") from error
    reading.validate(data, file)
    text = json.dumps(data, indent=2) + "\n"
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        create(output, text)
    else:
        click.echo(text, nl=False)
    summary = (
        "This is a pi-permission-system policy, which loads as it is." if product == "pi" else f"Read as {product}."
    )
    for line in [summary, *(f"  {note}." for note in notes)]:
        click.echo(one_line(line), err=True)


def _guess(data: dict[str, Any], file: str) -> str:
    schema, permission = str(data.get("$schema", "")), data.get("permission")
    if "permissions" in data or "claude" in schema:
        return "claude-code"
    has_its_keys = isinstance(permission, str) or (
        isinstance(permission, dict) and opencode.OWN_KEYS & permission.keys()
    )
    if (
        has_its_keys
        or {"agent", "tools", "mcp", "provider"} & data.keys()
        or "opencode" in schema + os.path.basename(file)
    ):
        return "opencode"
    if permission is None and "agents" not in data:
        raise PolicyError(f'{file} holds no permission rules: it has no "permissions" or "permission" key.')
    return "pi"
