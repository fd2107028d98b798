"""Answering and steering from Telegram and Slack. Until a bot is set up, nothing but this file is imported.

`messages` says what the core needs of a chat service, and `telegram` and `slack` provide it. The other modules know
no chat service: `accounts` has the bot's tokens and the paired people, `bot` runs the service and decides what to
send, `layout` and `drafts` say what a message shows, `outbox` delivers it, and `actions` does what a person asks.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict, Field

from permission_hookspecs import WireModel
from permission_hookspecs.hooks import hookimpl
from permission_system import config
from permission_system.ledger.models import refusing

if TYPE_CHECKING:
    from permission_system.server.service_context import Service

SERVICES = ("telegram", "slack")


class ChatSettings(WireModel):
    """The `chat` section of the plugins in settings.json."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    enabled: bool = True
    notices: Literal["away", "always", "never"] = "away"  # when to tell of turns unasked
    desk_delay_seconds: float = Field(default=30, ge=0)  # for a prompt that the agent's own dialog shows too
    working_after_seconds: float = Field(default=120, ge=0)
    messages_per_second: float = Field(default=1, gt=0)  # to one person


def account_file(service: str) -> Path:
    """Holds a bot's tokens. It is in the state folder, which the gate keeps every agent out of."""
    return config.state_dir() / "chat" / f"{service}.json"


class Chat:
    """The plugin. Each of its services runs for as long as its bot is set up."""

    _settings: ChatSettings | None = None

    @hookimpl
    def plugin_configure(self, settings: dict[str, Any]) -> None:
        if settings:
            with refusing("invalid_request", "Its settings are not valid"):
                self._settings = ChatSettings.model_validate(settings)

    @hookimpl
    def register_services(self, register: Callable[..., None]) -> None:
        for name in SERVICES:
            register(name, self._run, when=partial(Path.exists, account_file(name)))

    def _run(self, service: "Service") -> None:
        from importlib import import_module

        import_module(f"{__name__}.bot").run(service, self._settings or ChatSettings())
