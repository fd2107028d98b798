"""What the built-in notifiers share: the events that mean "somebody is waiting for you"."""

from abc import ABC, abstractmethod

from permission_hookspecs import UiPromptEvent
from permission_hookspecs.events import FormPublished, PromptOpened
from permission_hookspecs.hooks import hookimpl
from permission_system.session import Session

_TITLES = {
    "ask": "An agent has a question",
    "plan": "A plan needs your review",
    "recovery": "An agent needs help after a failure",
    "mcp": "An MCP server needs your input",
}


class Notifier(ABC):
    @abstractmethod
    def notify(self, title: str, text: str, session: Session, request_id: str | None) -> None:
        """`text` is masked."""

    @hookimpl
    def permissions_ui_prompt(self, event: UiPromptEvent, session: Session) -> None:
        self.notify("Permission required", event.message, session, event.request_id)

    @hookimpl
    def prompts_opened(self, event: PromptOpened, session: Session | None) -> None:
        if session and event.prompt_kind in _TITLES:
            self.notify(_TITLES[event.prompt_kind], "It is waiting for you.", session, event.request_id)

    @hookimpl
    def forms_published(self, event: FormPublished, session: Session | None) -> None:
        if session:
            self.notify("A form is waiting", f"From the plugin {event.plugin_id}.", session, None)
