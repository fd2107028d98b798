"""Gemini CLI's policy files. The rule with the highest priority wins, so here it comes last."""

import re
import tomllib
from typing import Any

from permission_system.plugins.importers import expect_object, expect_texts
from permission_system.plugins.importers.draft import EVERY_COMMAND, Draft, is_taken
from permission_system.policy import hosts
from permission_system.policy.verdict import STRICTNESS, Action, PolicyError
from permission_system.policy.wildcards import is_wild

_ACTIONS: dict[str, Action] = {"allow": "allow", "ask_user": "ask", "deny": "deny"}
_OWN_TOOLS = """run_shell_command read_file read_many_files write_file replace grep_search search_file_content glob
    list_directory activate_skill web_fetch google_web_search"""
_TEXT_KEYS = ("subagent", "mcpName", "argsPattern", "commandRegex", "decision", "denyMessage", "deny_message")
_LIST_KEYS = ("toolName", "commandPrefix", "modes")
_OTHER_KEYS = """priority interactive toolAnnotations allowRedirection allow_redirection allowCommandSubstitution
    allow_command_substitution"""
_ARGUMENT = re.compile(r'(?:\\x00|\\0)?"(?:command|file_path|dir_path)":"')
_ALTERNATIVE = re.compile(r"(?:\\.|\[(?:\\.|[^]\\])*]|\((?:\\.|[^()\\])*\)|[^|()\\[])*")
_PIECE = re.compile(
    r"""(?: (?P<any>\.\*) | (?P<space>(?:\\s|\ )\+?) | \((?:\?:)?(?P<choice>[\w |/=-]*)\)
          | \\(?P<escaped>[./+=-]) | (?P<plain>[\w/=:,@-]) | (?P<one>\.) ) (?![*+?{])""",
    re.VERBOSE,
)
_MOST_FORMS = 100


def convert(text: str, notes: list[str]) -> dict[str, Any]:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise PolicyError(f"not valid TOML: {error}.") from error
    if not isinstance(listed := document.get("rule"), list):
        raise PolicyError("it holds no permission rules: it has no [[rule]] table.")
    draft = Draft(notes)
    rules = [(f"rule {number}", _checked(rule, f"rule {number}")) for number, rule in enumerate(listed, 1)]
    for source, rule in sorted(rules, key=lambda each: (each[1]["priority"], STRICTNESS[each[1]["decision"]])):
        _add(draft, f"{source} ({', '.join(rule.get('commandPrefix') or rule['toolName'])})", rule)
    for key in sorted(document.keys() - {"rule"}):
        draft.note(key, "not carried over")
    return draft.policy()


def _checked(value: Any, where: str) -> dict[str, Any]:
    rule = dict(expect_object(value, where))
    # Without a misspelt condition, the rule would cover the whole tool.
    if unknown := rule.keys() - {*_TEXT_KEYS, *_LIST_KEYS, *_OTHER_KEYS.split()}:
        raise PolicyError(f"{where}: {min(unknown)} is not a known key.")
    for key in rule.keys() & _TEXT_KEYS:
        if not isinstance(rule[key], str):
            raise PolicyError(f"{where}: {key} must be a string.")
    for key in rule.keys() & _LIST_KEYS:
        rule[key] = [rule[key]] if isinstance(rule[key], str) else expect_texts(rule[key], f"{where}: {key}")
    if rule.get("decision") not in _ACTIONS:
        raise PolicyError(f'{where}: the decision is {rule.get("decision")!r}. Write "allow", "ask_user" or "deny".')
    if type(rule.get("priority")) is not int:
        raise PolicyError(f"{where}: the priority must be a number from 0 to 999.")
    if "toolName" not in rule and not rule.keys() & {"mcpName", "commandPrefix", "commandRegex"}:
        raise PolicyError(f'{where}: toolName is missing. Write "*" for every tool.')
    return {"toolName": ["*"]} | rule | {"decision": _ACTIONS[rule["decision"]]}


def _add(draft: Draft, source: str, rule: dict[str, Any]) -> None:
    action, modes = rule["decision"], rule.get("modes") or ["default"]
    conditions = sorted(rule.keys() & {"subagent", "interactive", "toolAnnotations"})
    conditions += ["modes"] * ("default" not in modes)
    if modes == ["plan"]:
        draft.leave_out(source, "it holds only in plan mode, which is Gemini CLI's own affair")
        return
    if conditions and action == "allow":
        draft.leave_out(source, f"it depends on {' and '.join(conditions)}")
        return
    if conditions:
        draft.note(source, f"widened to hold regardless of {' and '.join(conditions)} ({action})")
    for tool in rule["toolName"]:
        if tool == "*" and not rule.keys() & {"mcpName", "commandPrefix", "commandRegex", "argsPattern"}:
            _add_every_tool(draft, action, is_widened=bool(conditions))
        else:
            _add_tool(draft, source, rule, tool, is_widened=bool(conditions))


def _add_every_tool(draft: Draft, action: Action, *, is_widened: bool) -> None:
    if is_widened and action == "ask":
        draft.add_widened(" ".join(draft.surfaces), "*", action)
        draft.fallback = "deny" if draft.fallback == "deny" else action
        return
    draft.add_for_every_tool(action)
    if action == "ask":
        draft.add("bash", EVERY_COMMAND, action)


def _add_tool(draft: Draft, source: str, rule: dict[str, Any], tool: str, *, is_widened: bool) -> None:
    action, reason = rule["decision"], rule.get("denyMessage") or rule.get("deny_message")
    add = draft.add_widened if is_widened or "argsPattern" in rule else draft.add
    surface = hosts.surfaces().get(tool.lower(), tool.lower())
    has_arguments = bool(rule.keys() & {"commandPrefix", "commandRegex", "argsPattern"})
    if server := rule.get("mcpName") or tool.startswith("mcp_"):
        pattern = tool[4:] if server is True else f"{server}_{tool}"
        pattern = "*" if pattern == "*_*" else pattern
        if action == "allow" and (has_arguments or is_wild(pattern.removesuffix("*"))):
            draft.leave_out(source, "here it would allow more calls")
            return
        (draft.add_widened if has_arguments else add)("mcp", pattern, action, reason)
        if has_arguments:
            draft.note(source, f"widened to the whole tool ({action}): its arguments are not matched")
    elif not re.fullmatch(r"[\w.-]+|\*", tool) or (
        action == "allow" and is_taken(tool) != (tool in _OWN_TOOLS.split())
    ):
        draft.leave_out(source, f"{tool!r} is not the name of one of Gemini CLI's tools")
    elif surface in ("bash", "*") and rule.keys() & {"commandPrefix", "commandRegex"}:
        _add_commands(draft, source, rule, reason, is_widened=is_widened)
    elif not has_arguments:
        add(surface, _asking("*", action) if surface == "bash" else "*", action, reason)
    elif action != "allow" and "argsPattern" in rule and surface in ("*", "bash", *hosts.FILE_TOOLS):
        _add_argument_pattern(draft, source, rule["argsPattern"], surface, action, reason)
    else:
        draft.add_whole_tool(source, surface, action)


def _add_commands(draft: Draft, source: str, rule: dict[str, Any], reason: str | None, *, is_widened: bool) -> None:
    action, add = rule["decision"], draft.add_widened if is_widened else draft.add
    if "commandPrefix" in rule:
        for prefix in rule["commandPrefix"]:
            if action == "allow" and (is_wild(prefix) or prefix != prefix.strip() or not prefix):
                draft.leave_out(source, f"here {prefix!r} would match more commands")
            elif is_widened:
                add("bash", f"{prefix} *", action, reason)
            else:
                draft.add_command(source, f"{prefix} *".strip(), action, reason)
    else:
        patterns, is_exact = _as_wildcards(rule["commandRegex"])
        if action == "allow" and not is_exact:
            draft.leave_out(source, "its regular expression has no equal in wildcards")
            return
        for pattern in patterns:
            (add if is_exact else draft.add_widened)("bash", _asking(pattern, action), action, reason)
        if not is_exact:
            draft.note(source, f"widened to {', '.join(f'`{each}`' for each in patterns)} ({action})")


def _add_argument_pattern(
    draft: Draft, source: str, expression: str, surface: str, action: Action, reason: str | None
) -> None:
    """An expression for the JSON of all arguments, applied to the one argument that a rule here can see."""
    named = _ARGUMENT.match(expression)
    patterns, _ = _as_wildcards(expression[named.end() :] if named else expression)
    if not (named and surface == "bash"):
        patterns = [re.sub(r"\*+", "*", f"*{each}") for each in patterns]
    for pattern in patterns:
        draft.add_widened("bash path" if surface == "*" else surface, _asking(pattern, action), action, reason)
    shown = ", ".join(f"`{each}`" for each in patterns)
    draft.note(source, f"became {shown} ({action}), matched against the command or the path and no other argument")


def _asking(pattern: str, action: Action) -> str:
    return EVERY_COMMAND if (pattern, action) == ("*", "ask") else pattern


def _as_wildcards(expression: str) -> tuple[list[str], bool]:
    """Patterns for all text whose start matches a regular expression, and whether they match nothing else."""
    patterns: list[str] = []
    at, is_exact = 0, True
    while at <= len(expression):
        alternative = found[0] if (found := _ALTERNATIVE.match(expression, at)) else ""
        at += len(alternative) + 1
        if expression[at - 1 : at] not in ("", "|"):
            # Nested groups: another alternative may lie anywhere beyond.
            return ["*"], False
        forms, position = [""], len(alternative) - len(alternative.lstrip("^"))
        is_exact &= not position
        while (piece := _PIECE.match(alternative, position)) and len(forms) < _MOST_FORMS:
            kind = piece.lastgroup or ""
            fixed = {"any": "*", "space": " ", "one": "?"}.get(kind)
            forms = [form + each for form in forms for each in ([fixed] if fixed else piece[kind].split("|"))]
            position = piece.end()
        is_exact &= position == len(alternative)
        patterns += [re.sub(r"\*+", "*", f"{form}*") for form in forms]
    return list(dict.fromkeys(patterns)), is_exact
