import json
import os
import re
from pathlib import Path
from typing import Any

import click

from permission_system.cli import policy_file
from permission_system.cli.init import create
from permission_system.cli.reporting import say
from permission_system.hook.agent_host import folder_in
from permission_system.plugins.importers import claude, codex, documents, gemini, opencode
from permission_system.plugins.importers.gitignore import Roots
from permission_system.policy import PolicyError, files, find_project
from permission_system.policy.files import Layer

_PRODUCTS = {
    "claude-code": "Claude Code settings",
    "codex": "Codex rules",
    "gemini": "a Gemini CLI policy",
    "opencode": "opencode configuration",
    "pi": "a pi-permission-system policy, which loads as it is",
}
_STARTER = "The starter preset also allows whatever only reads, asks before work is lost, and denies secret files."


@click.command("import")
@click.argument("file")
@click.option("--from", "product", type=click.Choice(list(_PRODUCTS)), help="Default: guessed.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write a new file instead of printing.")
@click.option("--merge", is_flag=True, help="Add the rules to your policy file, or to the file that --output names.")
def command(file: str, product: str | None, output: Path | None, merge: bool) -> None:
    """Convert the rules of Claude Code, Codex, Gemini CLI or opencode into a policy.

    A rule that has no equal here is listed on standard error, with what became of it.
    """
    text = documents.read_text(file)
    if not text.strip():
        raise PolicyError(f"{file} holds no permission rules: it is empty.")
    product = product or _guess(text, file)
    notes: list[str] = []
    data = _convert(product, text, file, notes)
    result = json.dumps(data, indent=2) + "\n"
    Layer.parse(result.encode(), "global", file)
    if merge:
        output = output or policy_file.users_file()
        merged = policy_file.with_added(output, data, notes) if output.exists() else None
    if output and output.absolute() == policy_file.users_file() and _project_folder(file):
        notes.append("These were one project's rules. In your own policy they hold in every project")
    if not output:
        click.echo(result, nl=False)
    elif not (merge and merged):
        if output.exists():
            raise click.ClickException(f"{output} already exists. Add --merge to add the rules to it.")
        output.parent.mkdir(parents=True, exist_ok=True)
        create(output, result)
    elif merged.changed:
        policy_file.show_change(merged)
        policy_file.save(merged)
    else:
        say(f"Nothing to add to {output}")
    say(f"Read as {_PRODUCTS[product]}.", err=True)
    if product != "pi" and not (merge and merged):
        say(_STARTER, err=True)
    for note in dict.fromkeys(notes):
        say(f"  {note}.", err=True)


def _convert(product: str, text: str, file: str, notes: list[str]) -> dict[str, Any]:
    if product == "pi":
        data: dict[str, Any] = files.decode(text.encode(errors="replace"), file)
        return data
    data = documents.load_json(text, file) if product in ("claude-code", "opencode") else {}
    try:
        match product:
            case "claude-code":
                return claude.convert(data, _claude_roots(file), notes)
            case "opencode":
                return opencode.convert(data, notes)
            case "codex":
                return codex.convert(text, notes)
            case _:
                return gemini.convert(text, notes)
    except PolicyError as error:
        raise PolicyError(f"{file}: {error}") from error


def _guess(text: str, file: str) -> str:
    if file.lower().endswith(".rules") or re.search(r"^(?:prefix|network)_rule\s*\(", text, re.MULTILINE):
        return "codex"
    if file.lower().endswith(".toml") or re.search(r"^\[\[rule]]", text, re.MULTILINE):
        return "gemini"
    data = documents.load_json(text, file)
    schema, permission = str(data.get("$schema", "")), data.get("permission")
    if "permissions" in data or "claude" in schema:
        return "claude-code"
    if ".gemini" in Path(file).absolute().parts:
        raise PolicyError(f"{file} is not a policy file. Gemini CLI keeps those in .gemini/policies.")
    has_its_keys = isinstance(permission, str) or (
        isinstance(permission, dict) and opencode.OWN_KEYS & permission.keys()
    )
    if (
        has_its_keys
        or {"agent", "tools", "mcp", "provider"} & data.keys()
        or "opencode" in schema + os.path.basename(file)
    ):
        return "opencode"
    if permission is None and not data.keys() & {"agents", "effects", "extends"}:
        raise PolicyError(f'{file} holds no permission rules: it has no "permissions" or "permission" key.')
    return "pi"


def _project_folder(file: str) -> Path | None:
    """The folder whose own settings the file holds, unless they are the user's."""
    folders = [each for each in Path(file).absolute().parents[:2] if each.name in (".claude", ".codex", ".gemini")]
    return folders[0].parent if folders and folders[0].parent != Path.home() else None


def _claude_roots(file: str) -> Roots:
    folder, users = Path(file).absolute().parent, folder_in("CLAUDE_CONFIG_DIR", "~/.claude")
    if folder.resolve() == users.resolve():
        return Roots("~/.claude" if users == Path.home() / ".claude" else str(users))
    if own := _project_folder(file):
        below = os.path.relpath(own.resolve(), find_project(str(own)))
        return Roots() if below == "." else Roots(f"./{below}", f"./{below}")
    return Roots()
