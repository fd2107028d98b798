"""Rings the bell of the terminal that the asking process runs in."""

from typing import Any

from permission_hookspecs.events import PromptOpened
from permission_hookspecs.hooks import hookimpl
from permission_system.plugins.notifier import Notifier, Waiting
from permission_system.session import Session

_TERMINAL = "/dev/tty"


class Bell(Notifier):
    @hookimpl
    def plugin_configure(self, settings: dict[str, Any]) -> str | None:
        if not settings.get("enabled"):
            return 'set "plugins": {"bell": {"enabled": true}} in settings.json'
        try:
            open(_TERMINAL, "wb").close()
        except OSError:
            return "this process has no terminal"
        return None

    def notify(self, event: Waiting, session: Session) -> None:
        if isinstance(event, PromptOpened) and event.prompt_kind == "approval":
            return
        with open(_TERMINAL, "wb", buffering=0) as terminal:
            terminal.write(b"\a")
