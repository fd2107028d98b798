"""Puts an ask to the plugins that the policy names in `authorizerChain`, in that order."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from permission_hookspecs import AuthorizationRequest, Ruling
from permission_system.gate.call import Call, Outcome
from permission_system.plugin_manager import PluginError
from permission_system.plugin_manager.registry import Registry, log
from permission_system.policy.grants import Asked
from permission_system.policy.verdict import SELF_PROTECTION


class Review(NamedTuple):
    """What the chain made of a call. After a failure only a person may allow it: the plugin might have denied it."""

    outcome: Outcome | None = None
    failed: bool = False


def consult(chain: Sequence[str], plugins: Registry, call: Call, asks: Sequence[Asked], session: Any) -> Review:
    """The first ruling that is not `defer` counts."""
    for name in chain:
        try:
            ruling = _ruling(name, plugins, call, session)
        except (PluginError, ValueError) as error:
            log.warning("Authorizer %s defers to the person: %s", name, error)
            return Review(failed=True)
        if ruling.action == "deny":
            reason = ruling.reason or f"The authorizer '{name}' denied this call."
            return Review(Outcome("authorizer_denied", name, reason))
        if ruling.action == "allow":
            only_a_person = any(ask.pattern == SELF_PROTECTION for ask in asks)
            return Review(None if only_a_person else Outcome("authorizer_allowed", name))
    return Review()


def _ruling(name: str, plugins: Registry, call: Call, session: Any) -> Ruling:
    found = [each for each in plugins.implementations("permissions_authorize") if each.plugin_name == name]
    if not found:
        raise PluginError("no plugin of that name implements permissions_authorize")
    request = AuthorizationRequest(
        request_id=call.request_id,
        source=call.source,
        tool=call.tool,
        input=copy.deepcopy(dict(call.input)),
        value=call.value,
        cwd=call.cwd,
        agent_name=call.agent,
        forwarding=call.forwarding,
    )
    answer = plugins.call(found[0], request=request, session=session)
    return answer if isinstance(answer, Ruling) else Ruling(action="defer" if answer is None else answer)
