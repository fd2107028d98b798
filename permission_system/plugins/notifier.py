"""What the built-in notifiers share: the events that mean "somebody is waiting for you"."""

from abc import ABC, abstractmethod

from permission_hookspecs import UiPromptEvent
from permission_hookspecs.events import FormPublished, PromptOpened
from permission_hookspecs.hooks import hookimpl
from permission_system.session import Session

Waiting = UiPromptEvent | PromptOpened | FormPublished


class Notifier(ABC):
    @abstractmethod
    def notify(self, event: Waiting, session: Session) -> None:
        """An approval comes twice: when it opens, perhaps behind others, and as `ui_prompt` when its turn comes."""

    @hookimpl
    def permissions_ui_prompt(self, event: UiPromptEvent, session: Session) -> None:
        self.notify(event, session)

    @hookimpl
    def prompts_opened(self, event: PromptOpened, session: Session | None) -> None:
        if session:
            self.notify(event, session)

    @hookimpl
    def forms_published(self, event: FormPublished, session: Session | None) -> None:
        if session:
            self.notify(event, session)
