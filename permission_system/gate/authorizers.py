"""Puts an ask to the plugins that the policy names in `authorizerChain`, in that order."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from permission_hookspecs import AuthorizationRequest, Ruling
from permission_system.plugin_manager import PluginError
from permission_system.plugin_manager.registry import Registry, log


class Review(NamedTuple):
    """What the chain made of a call. After a failure only a person may allow it: the plugin might have denied it."""

    action: Literal["allow", "deny", "defer", "failed"]
    by: str = ""
    reason: str | None = None


def consult(
    chain: Sequence[str], plugins: Registry, new_request: Callable[[], AuthorizationRequest], session: object
) -> Review:
    """The first ruling that is not `defer` counts. Each plugin gets a request of its own."""
    for name in chain:
        try:
            found = [each for each in plugins.implementations("permissions_authorize") if each.plugin_name == name]
            if not found:
                raise PluginError("no plugin of that name implements permissions_authorize")
            answer = plugins.call(found[0], request=new_request(), session=session)
            ruling = answer if isinstance(answer, Ruling) else Ruling(action="defer" if answer is None else answer)
        except (PluginError, ValueError) as error:
            log.warning("Authorizer %s defers to the person: %s", name, error)
            return Review("failed")
        if ruling.action == "deny":
            return Review("deny", name, ruling.reason or f"The authorizer '{name}' denied this call.")
        if ruling.action == "allow":
            return Review("allow", name)
    return Review("defer")
