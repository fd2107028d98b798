"""Claude Code's settings. There deny beats ask beats allow, so here they come in the opposite order."""

import re
from typing import Any

from permission_system.policy import hosts
from permission_system.policy.importing.draft import Draft, expect_object, expect_texts
from permission_system.policy.verdict import Action
from permission_system.policy.wildcards import fixed_start, is_wild

_ACTIONS: tuple[Action, ...] = ("allow", "ask", "deny")
_RULE = re.compile(r"\s*([^(\s]+)\s*(?:\((.*)\))?\s*", re.DOTALL)
_SURFACES = {"read": "read grep find ls", "edit": "edit write", "task": "task agent", "agent": "task agent"}
_CHAIN = re.compile(r" (?:&&|\|\|) |; ")
_REDIRECT = re.compile(r"(?:^| )\d?>>? ?(\S+)\Z")
_CLASS = re.compile(r"\[[^]]+]|\{[^}]*}")
_ONE_FOLDER = re.compile(r"\./([^/*]+)/\*")
_FENCES = {"blockReadsOutsideWorkingDirectories": "read", "blockWritesOutsideWorkingDirectories": "write"}
_CARRIED_KEYS = {*_ACTIONS, *_FENCES, "defaultMode", "additionalDirectories", "denyInsteadOfPrompting"}


def convert(settings: dict[str, Any], root: str, notes: list[str]) -> dict[str, Any]:
    """`root` is what a path with one leading slash starts from."""
    permissions = expect_object(settings.get("permissions", {}), '"permissions"')
    mode = permissions.get("defaultMode", "default")
    ask: Action = "deny" if mode == "dontAsk" or permissions.get("denyInsteadOfPrompting") else "ask"
    draft = _defaults(mode, ask, notes)
    rules = [(action, rule) for action in _ACTIONS for rule in expect_texts(permissions.get(action, []), f'"{action}"')]
    # An allow for one folder level brings an exception with it, which other allows must come after.
    rules.sort(key=lambda each: (_ACTIONS.index(each[0]), not _is_one_level(each[1])))
    for action, rule in rules:
        _add(draft, rule, ask if action == "ask" else action, root, ask)
    _add_working_folders(draft, permissions, "allow" if mode == "acceptEdits" else ask)
    if mode == "plan":
        draft.add("edit write", "*", "deny")
    for key in [*(key for key in permissions if key not in _CARRIED_KEYS), *({"hooks", "sandbox"} & settings.keys())]:
        draft.note(key, "not carried over")
    return {"permission": draft.permission()}


def _defaults(mode: Any, ask: Action, notes: list[str]) -> Draft:
    """Without any rule, Claude Code reads the project and keeps its own books."""
    draft = Draft(notes)
    draft.fallback = ask
    draft.add("read grep find ls", "*", "allow")
    draft.add(" ".join(sorted(hosts.BOOKKEEPING)), "*", "allow")
    if mode == "acceptEdits":
        draft.add("edit write", "*", "allow")
    elif mode not in ("default", "plan", "dontAsk"):
        draft.note(f"defaultMode {mode}", "not carried over: what no rule allows will ask")
    return draft


def _add_working_folders(draft: Draft, permissions: dict[str, Any], writing: Action) -> None:
    """A fence round them overrides every allow for a path outside."""
    folders = expect_texts(permissions.get("additionalDirectories", []), '"additionalDirectories"')
    for key, way in _FENCES.items():
        surface, action = f"external_directory_{way}", writing if way == "write" else "allow"
        if permissions.get(key):
            draft.add(surface, "*", "deny")
        if permissions.get(key) or action == "allow":
            for folder in folders:
                draft.add(surface, folder.rstrip("/") + "/*", action)


def _add(draft: Draft, rule: str, action: Action, root: str, ask: Action) -> None:
    found = _RULE.fullmatch(rule)
    if not found:
        draft.note(rule, "not carried over: it is not of the form Tool or Tool(specifier)")
        return
    tool, specifier = found[1], (found[2] or "*").strip()
    name = hosts.SURFACES.get(tool.lower(), tool.lower())
    surfaces = _SURFACES.get(name, name)
    if tool.startswith("mcp__") and (specifier == "*" or action != "allow"):
        server, _, target = tool[5:].partition("__")
        draft.add("mcp", "*" if server == "*" else f"{server}:{target or '*'}", action)
    elif action == "allow" and name == "edit" and tool.lower() != name:
        draft.note(rule, "not carried over: here it would allow every kind of edit")
    elif name == "*" and action != "allow":
        draft.fallback = action
        draft.add(" ".join(draft.surfaces), "*", action)
    elif specifier == "*" and not (is_wild(name) and action == "allow"):
        draft.add(surfaces, "*", action)
    elif name == "bash":
        _add_command(draft, rule, specifier, action)
    elif name in hosts.FILE_TOOLS and action == "allow" and tool.lower() not in ("read", "edit"):
        draft.note(rule, "not carried over: Claude Code ignores it, and matches paths only under Read and Edit")
    elif name in hosts.FILE_TOOLS:
        _add_path(draft, rule, name, _anchored(specifier, root), action, ask)
    elif name in ("skill", *hosts.VALUE_KEYS) or (name == "web_fetch" and specifier.startswith("domain:")):
        draft.add(surfaces, specifier, action)
        if name == "skill" and specifier.endswith(":*"):
            draft.add(surfaces, specifier[:-2], action)
    elif action == "allow":
        draft.note(rule, "not carried over: this tool's arguments are not matched")
    else:
        draft.add(surfaces, "*", action)
        draft.note(rule, f"widened to the whole tool ({action}): its arguments are not matched")


def _add_command(draft: Draft, rule: str, specifier: str, action: Action) -> None:
    pattern = specifier[:-2].rstrip() + " *" if specifier.endswith(":*") else specifier
    redirect = _REDIRECT.search(pattern)
    if action == "allow" and (redirect or _CHAIN.search(pattern) or re.search(r" \| |^\w+=", pattern)):
        draft.note(rule, "not carried over: commands are allowed one by one, without assignments or redirects")
    elif action == "allow" and "?" in pattern:
        draft.note(rule, "not carried over: its ? would become a wildcard")
    elif redirect:
        draft.add("path_write", redirect[1], action)
        draft.note(rule, f"widened to every write to {redirect[1]} ({action})")
    else:
        *earlier, last = _CHAIN.split(pattern)
        draft.add("bash", last, action)
        if earlier:
            draft.note(rule, f"widened to `{last}` wherever it runs ({action})")


def _anchored(specifier: str, root: str) -> list[str]:
    """A gitignore pattern, as patterns with a start of their own. A bare name is found at any depth."""
    pattern = specifier + "**" if specifier.endswith("/") else specifier
    if pattern.startswith("/"):
        pattern = pattern[1:] if pattern.startswith("//") else root + pattern
    elif not pattern.startswith(("~/", "./", "../")):
        pattern = f"./{pattern}" if "/" in specifier.rstrip("/") else f"./**/{pattern}"
    # `**/` may stand for no folder at all, unless a `*` follows, which here crosses folders anyway.
    pattern = re.sub(r"\*\*/\*+", "**", pattern)
    return list(dict.fromkeys([pattern.replace("**/", ""), pattern]))


def _add_path(draft: Draft, rule: str, tool: str, patterns: list[str], action: Action, ask: Action) -> None:
    writes = tool not in hosts.READING_TOOLS
    if action != "allow":
        for pattern in patterns[-1:] if patterns[-1].startswith("./**") else patterns:
            pattern = re.sub(r"\*+", "*", _CLASS.sub("*", re.sub(r"^\./(?=\*\*)", "", pattern)))
            # `name/*` covers a file or a folder of that name. There, `name/**` objects at any depth.
            forms = [pattern if pattern.endswith("*") else f"{pattern}/*"]
            if named := _ONE_FOLDER.fullmatch(pattern):
                forms.append(f"./*/{named[1]}/*")
            for each in forms:
                draft.add("path_write" if writes else "path_read path_write", each, action)
        return
    if re.search(r"[?\[{!\\]", patterns[-1]) or ("**" in patterns[-1] and re.search(r"(?<!\*)\*(?!\*)", patterns[-1])):
        draft.note(rule, "not carried over: here it would match more paths")
        return
    outside = [] if patterns[0].startswith("./") else [f"external_directory_{'write' if writes else 'read'}"]
    surfaces = " ".join([_SURFACES[tool], *outside] if writes else outside)
    for pattern in patterns:
        draft.add(surfaces, re.sub(r"\*+", "*", pattern), "allow")
        if _is_one_level(pattern):  # there `*` stops at a slash
            folder = fixed_start(pattern).rpartition("/")[0]
            draft.add(surfaces, folder + "/*" * pattern[len(folder) :].count("/") + "/?*", ask)


def _is_one_level(pattern: str) -> bool:
    return is_wild(pattern) and "/" in pattern and "**" not in pattern and not pattern.startswith("Bash")
