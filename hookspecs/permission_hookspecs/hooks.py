"""Hook specifications. An implementation takes only the arguments it needs, and may be `async`.

`session` is a `permission_system.Session`, which this package cannot name.
"""

from collections.abc import Callable
from typing import Any, Literal

import pluggy

from permission_hookspecs import events, lifecycle
from permission_hookspecs.participants import AuthorizationRequest, Ruling, ToolDescription

PROJECT = "permission_system"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def plugin_configure(settings: dict[str, Any]) -> str | None:
    """Take this plugin's section of the user's settings.json. To stay unloaded, return the reason, or raise."""


@hookspec
def plugin_close() -> None:
    """The program is done with this plugin, which has had its last event. Send what is batched, and let go."""


@hookspec
def permissions_ready(event: events.ReadyEvent, session: Any) -> None:
    """A session has started."""


@hookspec
def permissions_ui_prompt(event: events.UiPromptEvent, session: Any) -> None:
    """A person is about to be asked for permission."""


@hookspec
def permissions_decision(event: events.DecisionEvent, session: Any) -> None:
    """A request is settled."""


@hookspec
def permissions_left_to_host(event: events.LeftToHostEvent, session: Any) -> None:
    """The policy has no opinion on a call, and its host's own rules decide."""


@hookspec
def prompts_opened(event: events.PromptOpened, session: Any) -> None:
    """A prompt of any kind can now be answered."""


@hookspec
def prompts_closed(event: events.PromptClosed, session: Any) -> None:
    """A prompt has reached its final state."""


@hookspec
def forms_published(event: events.FormPublished, session: Any) -> None:
    """A form can now be submitted."""


@hookspec
def forms_closed(event: events.FormClosed, session: Any) -> None:
    """A form instance is over."""


@hookspec
def steering_message_admission(event: events.MessageAdmission, session: Any) -> None:
    """A steering message has met its fate."""


@hookspec
def sessions_started(event: lifecycle.SessionStarted, session: Any) -> None:
    """An agent has opened a session."""


@hookspec
def sessions_ended(event: lifecycle.SessionEnded, session: Any) -> None:
    """A session is over."""


@hookspec
def turns_started(event: lifecycle.TurnStarted, session: Any) -> None:
    """An agent has begun a turn."""


@hookspec
def turns_ended(event: lifecycle.TurnEnded, session: Any) -> None:
    """A turn is over."""


@hookspec
def permissions_describe_tool(tool: str, input: dict[str, Any]) -> ToolDescription | None:
    """Say what a call of a custom tool touches, or None for other tools. If this fails, the call is denied."""


@hookspec
def permissions_authorize(
    request: AuthorizationRequest, session: Any
) -> Ruling | Literal["allow", "deny", "defer"] | None:
    """Rule on an ask. Called only if `authorizerChain` names this plugin. If this fails, the person is asked."""


@hookspec
def terminal_providers(register: Callable[[Any], None]) -> None:
    """Register more kinds of terminal for guarded sends."""


@hookspec
def terminal_agent_names(register: Callable[[str], None]) -> None:
    """Register more executable names that count as agents."""


@hookspec
def register_hosts(register: Callable[[Any], None]) -> None:
    """Register an `AgentHost`: an agent program that can be gated through its hooks."""


@hookspec
def register_commands(register: Callable[[Any], None]) -> None:
    """Register a `click.Command`, which becomes a subcommand of `permission-system`."""


@hookspec
def register_effects(register: Callable[..., None]) -> None:
    """Say what commands that the catalogue lacks do: `register(entries, family="")`, with an entry for each key."""


@hookspec
def register_presets(register: Callable[..., None]) -> None:
    """Add a policy that files can name under `extends`: `register(name, policy, description="")`."""


@hookspec
def register_importers(register: Callable[[Any], None]) -> None:
    """Register an `Importer`, which translates another tool's rules for `permission-system import`."""


@hookspec
def register_services(register: Callable[..., None]) -> None:
    """Register long-running work, which `permission-system serve` runs once for each ledger.

    `register(name, run, when=None)`: `run` takes a `Service`, and may be async. It runs only while `when()` is true.
    """
