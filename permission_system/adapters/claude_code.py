"""How Claude Code decides a call that is left to it. Its command hook and the Claude Agent SDK's adapter share this."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # every policy loads this module, and the gate is slow to import
    from permission_system.gate.deferral import Caution, LeftCalls

CONVERSING = ("AskUserQuestion", "ExitPlanMode")  # their dialog is the tool itself, not a request for permission

_MAY_NOT_ASK = "has been denied because Claude Code is running in don't ask mode"


def caution(mode: str | None, input: Mapping[str, Any], *, suggests_rules: bool = True) -> "Caution | None":
    """Its prompt suggests a rule to save, unless it would ask again whatever is saved."""
    from permission_system.gate.deferral import Caution

    if input.get("dangerouslyDisableSandbox"):
        return Caution("<host-sandbox>", "It is to run outside Claude Code's sandbox")
    if mode == "plan":
        return Caution("<host-plan-mode>", "Claude Code is in plan mode")
    own_rule = Caution("<host-rule>", "Claude Code asks about it every time, as it does under an ask rule of its own")
    return None if suggests_rules else own_rule


def invite_retries(left: "LeftCalls", results: Iterable[tuple[str, object]]) -> str:
    """What to tell the model, given each call's id and result. In `dontAsk` mode no event comes before a refusal."""
    tools = []
    for id, result in results:
        was_refused = isinstance(result, str) and _MAY_NOT_ASK in result[:300]
        call = left.refuse(id) if was_refused else left.end(id)
        if call and was_refused and not caution(None, call.input):
            tools.append(call.tool)
    if not tools:
        return ""
    return (
        f"Claude Code refused {', '.join(dict.fromkeys(tools))} because it may not ask. "
        "If you need that call, make it once more, unchanged: permission-system will put it to the user."
    )
