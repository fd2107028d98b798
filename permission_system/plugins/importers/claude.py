"""Claude Code's settings. There deny beats ask beats allow, so here they come in the opposite order."""

import os
import re
from pathlib import Path
from typing import Any

from permission_system.hook.agent_host import folder_in
from permission_system.plugins.importers import RulesFile, expect_object, expect_texts, gitignore
from permission_system.plugins.importers.draft import EVERY_COMMAND, Draft, is_taken
from permission_system.plugins.importers.gitignore import Roots
from permission_system.policy import find_project, hosts
from permission_system.policy.verdict import Action
from permission_system.policy.wildcards import Wildcard, is_wild

_RULE = re.compile(r"\s*([^(\s]+)\s*(?:\((.*)\))?\s*", re.DOTALL)
# Tools with a surface of their own. An ask or a deny also takes in the tools that do the same.
_TOOLS = {
    "Bash": "bash",
    "Read": "read",
    "Grep": "grep",
    "Glob": "find",
    "LS": "ls",
    "Edit": "edit",
    "Write": "write",
    "Skill": "skill",
    "WebFetch": "web_fetch",
    "WebSearch": "web_search",
}
_ALIKE = {"read": "read grep find ls", "edit": "edit write", "task": "task agent", "agent": "task agent"}
_PARAMETER = re.compile(r"(?:run_in_background|dangerouslyDisableSandbox|model|isolation)\s*:")
_FENCES = {"blockReadsOutsideWorkingDirectories": "read", "blockWritesOutsideWorkingDirectories": "write"}
_CARRIED_KEYS = {"allow", "ask", "deny", *_FENCES, "defaultMode", "additionalDirectories", "denyInsteadOfPrompting"}
# Claude Code asks before anything writes to these, whatever its rules and accept-edits mode allow.
_PROTECTED = """
    .git/* .gitconfig .gitmodules .config/git/* .husky/* *lefthook.y*ml .pre-commit-config.yaml
    .bash* .profile .zsh* .zprofile .zlog* .envrc .ripgreprc .mcp.json .claude.json
    .vscode/* .idea/* .devcontainer* pyrightconfig.json .cargo/* .mvn/* *-wrapper.properties .bazel*
    .npmrc .yarn* .pnp.* .pnpmfile.cjs *bunfig.toml
"""
_OWN_NOTES = ("~/.claude/plans/*", "~/.claude/projects/*/memory/*")


def convert_file(file: RulesFile) -> dict[str, Any]:
    """Where the file lies decides which folder its path patterns start from."""
    roots, users = Roots(), folder_in("CLAUDE_CONFIG_DIR", "~/.claude")
    if Path(file.path).absolute().parent.resolve() == users.resolve():
        roots = Roots("~/.claude" if users == Path.home() / ".claude" else str(users))
    elif (own := file.project(".claude")) and (below := os.path.relpath(own.resolve(), find_project(str(own)))) != ".":
        roots = Roots(f"./{below}", f"./{below}")
    return convert(file.json(), roots, file.notes)


def convert(settings: dict[str, Any], roots: Roots, notes: list[str]) -> dict[str, Any]:
    expect_object(settings, "the file", ["permissions"])
    permissions = expect_object(settings.get("permissions", {}), '"permissions"')
    converter = _Converter(permissions, roots, Draft(notes))
    for key in [*(key for key in permissions if key not in _CARRIED_KEYS), *sorted({"hooks", "sandbox"} & {*settings})]:
        converter.draft.note(key, "not carried over")
    return converter.policy()


class _Converter:
    """Adds the `permissions` of one settings file to a draft, from the weakest rule to the strongest."""

    def __init__(self, permissions: dict[str, Any], roots: Roots, draft: Draft) -> None:
        self.permissions = permissions
        self.roots = roots
        self.draft = draft
        self.mode = permissions.get("defaultMode", "default")
        self.ask: Action = "deny" if self.mode == "dontAsk" or permissions.get("denyInsteadOfPrompting") else "ask"

    def policy(self) -> dict[str, Any]:
        draft = self.draft
        # A rule with exceptions comes first, so that another rule can allow what they take back.
        for rule in sorted(self._listed("allow"), key=self._precedence):
            self._add(rule, "allow")
        self._add_mode()
        self._add_working_folders()
        self._protect()
        for listed, action in (("ask", self.ask), ("deny", "deny")):
            for rule in self._listed(listed):
                self._add(rule, action)
        if self.mode == "plan":
            draft.add("edit write", "*", "deny")
            draft.add("edit write", _OWN_NOTES[0], "allow")
            draft.note("defaultMode plan", 'edits are denied in every mode; remove "edit" and "write" to lift that')
        has_paths = any(surface.startswith("path") for surface in draft.surfaces)
        return draft.policy(ignoreCase=True) if has_paths else draft.policy()

    def _listed(self, key: str) -> list[str]:
        return expect_texts(self.permissions.get(key, []), f'"{key}"')

    def _precedence(self, rule: str) -> int:
        found = _RULE.fullmatch(rule)
        if not (found and found[1] in ("Read", "Edit") and found[2]):
            return 1
        allowed = gitignore.at_most(found[2], self.roots)
        return 2 if found[2].startswith("!") else 0 if allowed and allowed.exceptions else 1

    def _add_mode(self) -> None:
        if self.ask == "deny":
            self.draft.fallback = "deny"
        if self.mode == "acceptEdits":
            self.draft.add("edit write", "*", "allow")
        elif self.mode not in ("default", "plan", "dontAsk"):
            self.draft.leave_out(f"defaultMode {self.mode}", "what no rule settles is left to Claude Code")

    def _add_working_folders(self) -> None:
        """A fence round them overrides every allow for a path outside."""
        for key, way in _FENCES.items():
            surface = f"external_directory_{way}"
            action: Action = "allow" if way == "read" or self.mode == "acceptEdits" else self.ask
            if self.permissions.get(key):
                self.draft.add(surface, "*", "deny")
            if self.permissions.get(key) or action == "allow":
                for folder in self._listed("additionalDirectories"):
                    if is_wild(folder) or not folder.strip():
                        self.draft.leave_out(f"additionalDirectories {folder}", "it is not the name of a folder")
                    else:
                        self.draft.add(surface, folder.rstrip("/") + "/*", action)

    def _protect(self) -> None:
        """Keep an allow from reaching the files that Claude Code always asks about."""
        draft = self.draft
        for surface in {"edit", "write"} & draft.surfaces.keys():
            allows_all = draft.surfaces[surface].get("*") == "allow"
            draft.add(surface, "./.claude/*", self.ask)
            if allows_all:
                draft.add(surface, "./.claude/worktrees/*", "allow")
            draft.add(surface, "./*/.claude/*", self.ask)
        if outside := draft.surfaces.get("external_directory_write"):
            for folder in [each for each, action in outside.items() if action == "allow" and each.endswith("*")]:
                stem = folder.rstrip("?*")
                for each in [folder] if "/.claude/" in folder else [f"{stem}.claude/*", f"{stem}*/.claude/*"]:
                    draft.add("external_directory_write", each, self.ask)
            for each in _OWN_NOTES if outside.get("*") != "deny" else ():
                draft.add("external_directory_write", each, "allow")
        if {"edit", "write", "bash"} & draft.surfaces.keys():
            for name in _PROTECTED.split():
                draft.add("path_write", name if name.startswith("*") else f"*/{name}", self.ask)

    def _add(self, rule: str, action: Action) -> None:
        draft = self.draft
        if not (found := _RULE.fullmatch(rule)):
            draft.leave_out(rule, "it is not of the form Tool or Tool(specifier)")
            return
        tool = found[1]
        specifier = "*" if found[2] is None else re.sub(r"\\([()\\])", r"\1", found[2])
        name = hosts.surfaces().get(tool.lower(), tool.lower())
        surfaces = _TOOLS[tool] if action == "allow" and tool in _TOOLS else _ALIKE.get(name, name)
        if action == "allow" and (why := _why_no_allow(tool, specifier)):
            draft.leave_out(rule, why)
        elif tool.startswith("mcp__"):
            server, _, target = tool[5:].partition("__")
            draft.add("mcp", "*" if server == "*" and not target else f"{server}:{target or '*'}", action)
            if specifier != "*":
                draft.note(rule, f"widened to the whole tool ({action}): its arguments are not matched")
        elif is_wild(tool):
            self._add_many_tools(tool, action)
        elif specifier.strip() in ("*", ""):
            draft.add(surfaces, EVERY_COMMAND if (name, action) == ("bash", "ask") else "*", action)
            if (tool, action, found[2]) == ("Read", "deny", "*"):
                draft.add("edit write", "*", "deny")  # as for any path that may not be read
            if (tool, action) == ("Write", "allow"):
                draft.note(rule, "here it also allows a command to redirect its output into a file")
        else:
            self._add_specified(rule, name, surfaces, specifier, action)

    def _add_specified(self, rule: str, name: str, surfaces: str, specifier: str, action: Action) -> None:
        draft = self.draft
        if _PARAMETER.match(specifier) and name in ("bash", *hosts.VALUE_KEYS):
            draft.leave_out(rule, "only Claude Code itself matches that parameter")
        elif name == "bash":
            self._add_command(rule, specifier.strip(), action)
        elif name in hosts.FILE_TOOLS and action == "allow":
            self._allow_path(rule, name, specifier)
        elif name in hosts.FILE_TOOLS:
            self._restrict_path(rule, name, specifier, action)
        elif name in ("skill", *hosts.VALUE_KEYS) or (name == "web_fetch" and specifier.startswith("domain:")):
            specifier = specifier.strip().rstrip(".") if name == "web_fetch" else specifier.strip()
            draft.add(surfaces, specifier, action)
            if name == "skill" and specifier.endswith(":*"):
                draft.add(surfaces, specifier[:-2], action)
        else:
            draft.add_whole_tool(rule, surfaces, action)

    def _add_many_tools(self, tool: str, action: Action) -> None:
        """A wildcard in a tool's name. As a surface it would miss the renamed tools, and might match `path`."""
        draft, wildcard = self.draft, Wildcard(tool.lower())
        if tool == "*":
            draft.fallback = action
        names = {each.lower(): surface for each, surface in _TOOLS.items()} | {"mcp__a__a": "mcp"}
        names |= {each: each for each in [*draft.surfaces, "task", "agent"] if not is_taken(each)}
        for name, surface in names.items():
            if wildcard.matches(name):
                draft.add_widened(surface, EVERY_COMMAND if (surface, action) == ("bash", "ask") else "*", action)
        if tool != "*" and not any(map(wildcard.matches, ("path", "external_directory"))):
            draft.add(tool.lower(), "*", action)

    def _add_command(self, rule: str, specifier: str, action: Action) -> None:
        is_prefix = specifier.endswith(":*")
        pattern = specifier[:-2].rstrip() + " *" if is_prefix else specifier
        if action == "allow" and ("?" in pattern or "\\*" in pattern or (is_prefix and "*" in specifier[:-2])):
            self.draft.leave_out(rule, "a plain ? or * in it would become a wildcard")
        elif action == "allow" and pattern.endswith(" *") and pattern.count("*") > 1:
            self.draft.add_command(rule, pattern[:-1] + "?*", action)  # there only a sole `*` may match no word
        else:
            self.draft.add_command(rule, pattern, action)

    def _restrict_path(self, rule: str, tool: str, specifier: str, action: Action) -> None:
        if specifier.startswith("!"):
            self.draft.leave_out(rule, "the other rules hold without this exception")
            return
        # What may not be read may not be edited either.
        surface = "path_write" if tool not in hosts.READING_TOOLS else "path" if action == "deny" else "path_read"
        for pattern in gitignore.at_least(specifier, self.roots):
            self.draft.add(surface, pattern, action)

    def _allow_path(self, rule: str, tool: str, specifier: str) -> None:
        is_exception = specifier.startswith("!")
        if is_exception:
            allowed = gitignore.Allowed([], gitignore.at_least(specifier[1:], self.roots))
        elif (found := gitignore.at_most(specifier, self.roots)) is None:
            self.draft.leave_out(rule, "here it would match more paths")
            return
        else:
            allowed = found
        surfaces = ["edit", "write"] if tool == "edit" else []
        if not [*allowed.patterns, *allowed.exceptions][0].startswith("./"):
            surfaces += ["external_directory_read", *["external_directory_write"] * (tool == "edit")]
        for pattern in allowed.patterns:
            self.draft.add(" ".join(surfaces), pattern, "allow")
        for pattern in allowed.exceptions:
            self.draft.add(" ".join(surfaces), pattern, self.ask)


def _why_no_allow(tool: str, specifier: str) -> str | None:
    if tool.startswith("mcp__"):
        if is_wild(tool[5:].partition("__")[0]) or "?" in tool:
            return "Claude Code ignores an allow that names no one server"
        return None if specifier == "*" else "this tool's arguments are not matched"
    if is_wild(tool) or not tool[0].isupper() or not specifier.strip():
        return "Claude Code ignores it"
    if tool == "Bash" and re.search(r"[^\S \t\n]", specifier):
        return "with its unusual space it never matched"
    if tool not in _TOOLS and is_taken(tool):
        return "here it would allow other tools too"
    if tool in ("Write", "Grep", "Glob", "LS") and specifier != "*":
        return "Claude Code ignores it, and matches paths only under Read and Edit"
    if tool == "WebFetch" and is_wild(re.sub(r"^domain:\*(?:\.|$)|^\*$", "", specifier)):
        return "here its * would match other sites too"
    return None
