"""Registers the built-in importers, and tells their files apart."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from permission_system.plugins.importers import Importer, RulesFile, claude, codex, gemini, opencode
from permission_system.policy import PolicyError, files


def register_importers(register: Callable[[Importer], None]) -> None:
    """A file goes to the first that recognises it, so the formats that are not JSON come first."""
    register(Importer("codex", "Codex rules", _is_codex, lambda file: codex.convert(file.text, file.notes), ".codex"))
    register(
        Importer(
            "gemini", "a Gemini CLI policy", _is_gemini, lambda file: gemini.convert(file.text, file.notes), ".gemini"
        )
    )
    register(Importer("claude-code", "Claude Code settings", _is_claude, claude.convert_file, ".claude"))
    register(
        Importer(
            "opencode", "opencode configuration", _is_opencode, lambda file: opencode.convert(file.json(), file.notes)
        )
    )
    register(Importer("pi", "a pi-permission-system policy, which loads as it is", _is_pi, _as_it_is))


def _is_codex(file: RulesFile) -> bool:
    return file.path.lower().endswith(".rules") or bool(re.search(r"(?m)^(?:prefix|network)_rule\s*\(", file.text))


def _is_gemini(file: RulesFile) -> bool:
    if file.path.lower().endswith(".toml") or re.search(r"(?m)^\[\[rule]]", file.text):
        return True
    if ".gemini" in Path(file.path).absolute().parts and not _is_claude(file):
        raise PolicyError(f"{file.path} is not a policy file. Gemini CLI keeps those in .gemini/policies.")
    return False


def _is_claude(file: RulesFile) -> bool:
    data = file.json()
    return "permissions" in data or "claude" in str(data.get("$schema"))


def _is_opencode(file: RulesFile) -> bool:
    data = file.json()
    permission = data.get("permission")
    return bool(
        isinstance(permission, str)
        or (isinstance(permission, dict) and opencode.OWN_KEYS & permission.keys())
        or {"agent", "tools", "mcp", "provider"} & data.keys()
        or "opencode" in str(data.get("$schema")) + os.path.basename(file.path)
    )


def _is_pi(file: RulesFile) -> bool:
    data = file.json()
    return data.get("permission") is not None or bool(data.keys() & {"agents", "effects", "extends"})


def _as_it_is(file: RulesFile) -> dict[str, object]:
    return dict(files.decode(file.text.encode(errors="replace"), file.path))
