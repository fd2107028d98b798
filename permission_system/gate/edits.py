"""A call as a person has edited it. It is another call, and is judged like any other."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from permission_hookspecs import ALLOWING
from permission_system.events.masking import MaskedCall, mask
from permission_system.gate.call import Call, Decision, PolicyChain
from permission_system.gate.ui import DialogObserver
from permission_system.policy.arguments import as_json, same_json
from permission_system.policy.grants import Asked, asks_nothing_new

if TYPE_CHECKING:
    from permission_system.inbox.models import Edit


CANNOT_RUN = "A person edited this call, and this program cannot run an edited call."


def is_new(edit: "Edit", call: Call) -> bool:
    return call.edit is None or not same_json(edit.input, call.edit.input)


def edited(call: Call, edit: "Edit", policies: PolicyChain) -> Call:
    """The call with the edit's input, and nothing left of how the original was judged."""
    keyed = call.keyed
    if keyed and keyed.settled in ALLOWING:
        keyed = keyed.model_copy(update={"settled": None})
    return call._replace(
        input=edit.input,
        edit=edit,
        original_input=call.original_input if call.edit else call.input,
        source="tool_call" if call.source == "skill_read" else call.source,
        deferral=call.deferral and replace(call.deferral, review=None),
        keyed=keyed,
        subagent_asks=_still_binding(call, policies),
        description=None,
        preview=None,
    )


def _still_binding(call: Call, policies: PolicyChain) -> tuple[Asked, ...]:
    """A subagent's own rules cannot be applied here, so an edit does not get round one that wants several people."""
    several = [ask for ask in call.subagent_asks if ask.approvers > 1]
    ours = policies.judge(call._replace(subagent_asks=())).asks if several else ()
    theirs = (ask for ask in several if not asks_nothing_new([ask], ours))
    return tuple(ask.model_copy(update={"value": call.tool, "span": None, "line": None}) for ask in theirs)


def objection(call: Call, policies: PolicyChain, host: DialogObserver | None, input: Mapping[str, Any]) -> str | None:
    """Why the call may not run with this input, masked, or None."""
    from permission_system.inbox.models import Edit

    try:
        if host and (reason := host.check_edit(input)):
            return mask(reason)
        judged = policies.judge(edited(call, Edit(input=dict(input), by=""), policies))
    except Exception as error:
        return f"It cannot be judged: {mask(str(error))}"
    if judged.verdict is None or judged.verdict.action != "deny":
        return None
    return MaskedCall(input, judged.value).mask_copy(judged.verdict.explanation)


def stands(answer: Decision, call: Call, shown: tuple[Asked, ...]) -> bool:
    """Whether an approval is for all that the call asks now. An edit is for whatever asks under the same rules."""
    if answer.edited_under is None:
        return set(call.asks) <= set(shown)
    return asks_nothing_new(call.asks, answer.edited_under)


def for_caller(decision: Decision, callers_input: Mapping[str, Any]) -> Decision:
    """Arguments that the edit left alone are the caller's own objects again, such as a `Path` or a `Decimal`."""
    if decision.edit is None or decision.input is None:
        return decision
    own = {key: item for key, item in callers_input.items() if key in decision.input}
    input = decision.input | {key: item for key, item in own.items() if same_json(as_json(item), decision.input[key])}
    return replace(decision, edit=decision.edit.model_copy(update={"input": input}))
