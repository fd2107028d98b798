"""What a program's own UI is given, and what it may give back."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import Any

from permission_system.errors import PermissionSystemError
from permission_system.inbox.models import AnyAnswer, Outcome, Prompt


class NobodyThere(PermissionSystemError):
    """Raised by a UI that cannot reach its person. The ask is refused as `confirmation_unavailable`."""


class UiPrompt:
    """A prompt whose turn has come. The question's fields (`message`, `tool`, `input`, `asks`...) read through."""

    def __init__(self, record: Prompt, outcome: Future[Outcome]) -> None:
        self.record = record
        self.ref = record.ref
        self.request_id = record.request_id
        self.agent = record.agent
        self.question = record.question
        self._outcome = outcome

    def __getattr__(self, name: str) -> Any:
        return getattr(self.question, name)

    def on_closed(self, callback: Callable[[Outcome], object]) -> None:
        """Call back, from any thread, once the prompt is settled here or elsewhere. The UI should then return."""
        self._outcome.add_done_callback(lambda outcome: callback(outcome.result()))

    def wait_closed(self, timeout: float | None = None) -> bool:
        return bool(wait([self._outcome], timeout).done)


# A UI with a true `waits_without_limit` attribute, such as the terminal dialog, is exempt from `promptTimeoutMs`.
Ui = Callable[[UiPrompt], AnyAnswer | Awaitable[AnyAnswer | None] | None]
