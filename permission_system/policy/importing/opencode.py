"""opencode's configuration. It has the same wildcards and the same order, but other names and other defaults."""

from typing import Any

from permission_system.policy import hosts
from permission_system.policy.importing.draft import Draft, expect_object
from permission_system.policy.verdict import Action, PolicyError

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


def convert(config: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    base = Draft(notes)
    _add_block(base, {"permission": _DEFAULTS}, "", base)
    _add_block(base, config, "", base)
    agents = {"plan": Draft(notes)}
    agents["plan"].add(_EDITS, "*", "deny")  # the built-in planning agent
    for key in ("mode", "agent"):
        for name, block in expect_object(config.get(key, {}), f'"{key}"').items():
            where = f"{key} > {name} > "
            _add_block(agents.setdefault(name, Draft(notes)), expect_object(block, where[:-3]), where, base)
    if "default_agent" in config:
        base.note("default_agent", "not carried over: an agent's block applies only to calls made under its name")
    blocks = {name: {"permission": draft.permission()} for name, draft in agents.items() if draft.permission()}
    return {"permission": base.permission(), "agents": blocks}


def _add_block(draft: Draft, block: dict[str, Any], where: str, base: Draft) -> None:
    switches = expect_object(block.get("tools", {}), f"{where}tools")
    permission = block.get("permission", {})
    permission = {"*": permission} if isinstance(permission, str) else expect_object(permission, f"{where}permission")
    for key, value in [*((tool, "allow" if on else "deny") for tool, on in switches.items()), *permission.items()]:
        for pattern, written in (value if isinstance(value, dict) else {"*": value}).items():
            source = f"{where}{key}" if pattern == "*" else f"{where}{key} > {pattern}"
            if (action := _ACTIONS.get(str(written).strip().lower())) is None:
                raise PolicyError(f'{source} is {written!r}. Write "allow", "ask" or "deny".')
            _add(draft, base, key.lower(), pattern, action, source)


def _add(draft: Draft, base: Draft, key: str, pattern: str, action: Action, source: str) -> None:
    if key == "doom_loop":
        draft.note(source, "not carried over: repeated calls are not counted")
    elif action == "allow" and pattern != pattern.strip():
        draft.note(source, "not carried over: with its stray space it never matched")
    elif pattern != "*" and (key == "*" or key in _MATCH_THE_QUERY):
        if action == "allow":
            draft.note(source, "not carried over: this tool's arguments are not matched")
        else:
            draft.note(source, f"widened to the whole tool ({action}): its arguments are not matched")
            _add(draft, base, key, "*", action, source)
    elif key == "*":
        # There it is a rule like any other, so it overrides all that came before.
        draft.surfaces.clear()
        draft.fallback = action
        draft.add(" ".join(base.surfaces), "*", action)
    else:
        draft.add(_SURFACES.get(key) or hosts.SURFACES.get(key, key), pattern, action)
        if key != "external_directory" and ("_" in key or "*" in key) and pattern == "*":
            draft.add("mcp", key, action)  # an MCP tool is named server_tool
