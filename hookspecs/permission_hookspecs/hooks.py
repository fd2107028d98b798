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
    """Receive this plugin's section of the user's `settings.json`, once, before any other hook.

    Return None to be loaded. Return a sentence that gives the reason to stay turned off. If it raises, the plugin is
    not loaded and is listed as failed.
    """


@hookspec
def plugin_close() -> None:
    """Called once when the system closes, after the plugin's last event. Flush buffers and release resources."""


@hookspec
def permissions_ready(event: events.ReadyEvent, session: Any) -> None:
    """Called when a session has started, and can be asked what the policy says."""


@hookspec
def permissions_ui_prompt(event: events.UiPromptEvent, session: Any) -> None:
    """Called when a person is about to be asked for permission. Use it to send a notification."""


@hookspec
def permissions_decision(event: events.DecisionEvent, session: Any) -> None:
    """Called when a tool call has been allowed or denied. The plugin cannot change the decision."""


@hookspec
def permissions_left_to_host(event: events.LeftToHostEvent, session: Any) -> None:
    """Called when the policy has no opinion on a call, so the agent program's own rules decide."""


@hookspec
def prompts_opened(event: events.PromptOpened, session: Any) -> None:
    """Called when an approval or another question begins to wait in the inbox."""


@hookspec
def prompts_closed(event: events.PromptClosed, session: Any) -> None:
    """Called when a prompt was answered, or has ended without an answer."""


@hookspec
def forms_published(event: events.FormPublished, session: Any) -> None:
    """Called when a plugin has published a form, which a person can now fill in."""


@hookspec
def forms_closed(event: events.FormClosed, session: Any) -> None:
    """Called when a form was accepted, dismissed or withdrawn, and can no longer be submitted."""


@hookspec
def steering_message_admission(event: events.MessageAdmission, session: Any) -> None:
    """Called when a message to a running agent was taken by a turn, taken back or abandoned."""


@hookspec
def sessions_started(event: lifecycle.SessionStarted, session: Any) -> None:
    """Called when an agent has opened a session, which is one run of that agent."""


@hookspec
def sessions_ended(event: lifecycle.SessionEnded, session: Any) -> None:
    """Called when a session has ended."""


@hookspec
def turns_started(event: lifecycle.TurnStarted, session: Any) -> None:
    """Called when an agent has begun a turn, which is one stretch of its work."""


@hookspec
def turns_ended(event: lifecycle.TurnEnded, session: Any) -> None:
    """Called when a turn has finished or was stopped."""


@hookspec
def permissions_describe_tool(tool: str, input: dict[str, Any]) -> ToolDescription | None:
    """Tell the policy which files and commands a call of a custom tool touches.

    Return a `ToolDescription`, or None for a tool that this plugin does not know. If the hook raises or takes too long,
    the call is denied.
    """


@hookspec
def permissions_authorize(
    request: AuthorizationRequest, session: Any
) -> Ruling | Literal["allow", "deny", "defer"] | None:
    """Decide a call that the policy asks about, before a person is asked.

    It is called only if the policy's `authorizerChain` names this plugin. Return `"allow"`, `"deny"` or a `Ruling`.
    Return `"defer"` or None to leave the call to the next authorizer, and then to the person. If the hook raises or
    takes too long, the person is asked.
    """


@hookspec
def terminal_providers(register: Callable[[Any], None]) -> None:
    """Add a kind of terminal that `send` can type into. Call `register` with a `TerminalProvider`."""


@hookspec
def terminal_agent_names(register: Callable[[str], None]) -> None:
    """Name more programs that `send` may type to. Call `register` with each executable's name."""


@hookspec
def register_hosts(register: Callable[[Any], None]) -> None:
    """Add an agent program that can be gated through its hooks. Call `register` with an `AgentHost`."""


@hookspec
def register_commands(register: Callable[[Any], None]) -> None:
    """Add a subcommand to `permission-system`. Call `register` with a `click.Command`."""


@hookspec
def register_effects(register: Callable[..., None]) -> None:
    """Teach the policy what more shell commands do, such as whether they only read.

    Call `register(entries, family="")`. `entries` maps the name of each command to its entry, written as in the
    built-in catalogue of effects.
    """


@hookspec
def register_presets(register: Callable[..., None]) -> None:
    """Add a preset: a ready-made policy that a policy file can name under `extends`.

    Call `register(name, policy, description="")`.
    """


@hookspec
def register_importers(register: Callable[[Any], None]) -> None:
    """Add a format that `permission-system import` can read. Call `register` with an `Importer`."""


@hookspec
def register_services(register: Callable[..., None]) -> None:
    """Add long-running work, which `permission-system serve` runs once for each ledger.

    Call `register(name, run, when=None)`. `run` takes a `Service`, and may be async. If you give `when`, the service
    runs only while `when()` returns true.
    """
