"""Appends a line to a file whenever a person is asked for permission.

Install it beside permission-system with `pip install docs/examples/notifier`, then name the file in settings.json:

    {"plugins": {"example-notifier": {"file": "~/prompts.log"}}}
"""

from pathlib import Path
from typing import Any

from permission_system import hookimpl


class Notifier:
    @hookimpl
    def plugin_configure(self, settings: dict[str, Any]) -> str | None:
        if not settings.get("file"):
            return 'it has no "file" in settings.json'
        self.file = Path(settings["file"]).expanduser()
        return None

    @hookimpl
    def permissions_ui_prompt(self, event: Any) -> None:
        with self.file.open("a", encoding="utf-8") as file:
            print(describe(event.to_wire()), file=file)


def describe(event: dict[str, Any]) -> str:
    """Any field may be null, missing in another version, or joined by new ones, so each is read with a fallback."""
    forwarding = event.get("forwarding") or {}
    who = forwarding.get("requesterAgentName") or event.get("agentName") or "an agent"
    what = event.get("value") or event.get("message") or "something"
    return f"{who!r} asks for {event.get('surface') or 'permission'!r}: {what!r}"  # repr keeps agents' text inert
