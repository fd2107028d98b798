"""opencode's configuration. It has the same wildcards and the same order, but other names and other defaults."""

from typing import Any

from permission_system.plugins.importers import expect_object
from permission_system.plugins.importers.draft import EVERY_COMMAND, Draft
from permission_system.policy import hosts
from permission_system.policy.verdict import Action, PolicyError
from permission_system.policy.wildcards import Wildcard

OWN_KEYS = {"glob", "list", "webfetch", "doom_loop", "todowrite"}

_ACTIONS: dict[str, Action] = {"allow": "allow", "ask": "ask", "deny": "deny"}
_EDITS = "edit write"
_SURFACES = {"edit": _EDITS, "write": _EDITS, "patch": _EDITS, "multiedit": _EDITS}
_MATCH_THE_QUERY = {"grep", "glob", "websearch", "codesearch"}
_DEFAULTS = {
    "*": "allow",
    "external_directory": "ask",
    "read": {"*.env": "deny", "*.env.*": "deny", "*.env.example": "allow"},
}
_BLOCK_KEYS = ("permission", "tools")
_EXPLORING = ("bash", "read", "grep", "find", "ls", "web_fetch", "web_search", "codesearch", "external_directory")


def convert(config: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    expect_object(config, "the file", [*_BLOCK_KEYS, "mode", "agent"])
    base = Draft(notes)
    _add_block(base, {"permission": _DEFAULTS}, "", base)
    _add_block(base, config, "", base)
    agents = _built_in_agents(base, notes)
    for key in ("mode", "agent"):
        for name, block in expect_object(config.get(key, {}), f'"{key}"').items():
            where = f"{key} > {name} > "
            block = expect_object(block, where[:-3], _BLOCK_KEYS)
            _add_block(agents.setdefault(name, Draft(notes)), block, where, base)
    if "default_agent" in config:
        base.leave_out("default_agent", "an agent's block applies only to calls made under its name")
    if any(draft.surfaces.get("bash", {}).get("*") == "ask" for draft in [base, *agents.values()]):
        base.note("bash", f'commands that only read will not ask; to ask about them, write "{EVERY_COMMAND}" for "*"')
    blocks = {name: {"permission": draft.permission()} for name, draft in agents.items() if draft.permission()}
    return base.policy(agents=blocks)


def _built_in_agents(base: Draft, notes: list[str]) -> dict[str, Draft]:
    """What opencode keeps from its own agents. Only a rule under the agent's name lifts it."""
    agents = {name: Draft(notes) for name in ("plan", "general", "explore", "compaction", "title", "summary")}
    agents["plan"].add(_EDITS, "*", "deny")
    agents["general"].add("todowrite", "*", "deny")
    for name in ("explore", "compaction", "title", "summary"):
        agents[name].add_for_every_tool("deny", base.surfaces)
    # The exploring agent's own tools keep the rules that everyone has.
    for surface in _EXPLORING:
        agents["explore"].add(surface, "*", base.fallback or "ask")
        for name in base.permission():
            for pattern, action in base.surfaces.get(name, {}).items() if Wildcard(name).matches(surface) else ():
                agents["explore"].add(surface, pattern, action)
    return agents


def _add_block(draft: Draft, block: dict[str, Any], where: str, base: Draft) -> None:
    switches = expect_object(block.get("tools", {}), f"{where}tools")
    permission = block.get("permission", {})
    permission = {"*": permission} if isinstance(permission, str) else expect_object(permission, f"{where}permission")
    for key, value in [*((tool, "allow" if on else "deny") for tool, on in switches.items()), *permission.items()]:
        rules = expect_object(value, f"{where}{key}") if isinstance(value, dict) else {"*": value}
        for pattern, written in rules.items():
            source = f"{where}{key}" if pattern == "*" else f"{where}{key} > {pattern}"
            if (action := _ACTIONS.get(str(written).strip().lower())) is None:
                raise PolicyError(f'{source} is {written!r}. Write "allow", "ask" or "deny".')
            _add(draft, base, key.lower(), pattern, action, source)


def _add(draft: Draft, base: Draft, key: str, pattern: str, action: Action, source: str) -> None:
    surfaces = _SURFACES.get(key) or hosts.surfaces().get(key, key)
    if key == "doom_loop":
        draft.leave_out(source, "repeated calls are not counted")
    elif action == "allow" and pattern != pattern.strip():
        draft.leave_out(source, "with its stray space it never matched")
    elif pattern != "*" and key in _MATCH_THE_QUERY:
        draft.add_whole_tool(source, surfaces, action)
    elif pattern != "*" and key == "*":
        draft.add_whole_tool(source, " ".join([*base.surfaces, *draft.surfaces, *_EXPLORING, _EDITS]), action)
        if action != "allow" and draft.fallback != "deny":
            draft.fallback = action
    elif key == "*":
        # There it is a rule like any other, so it overrides all that came before.
        draft.add_for_every_tool(action, [] if draft is base else base.surfaces)
    else:
        draft.add(surfaces, pattern, action)
        if key != "external_directory" and ("_" in key or "*" in key) and pattern == "*":
            draft.add("mcp", key, action)  # an MCP tool is named server_tool
