"""What a program's own UI is given and may give back, and how a host's own dialog is followed."""

from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any

from permission_system.errors import PermissionSystemError
from permission_system.gate.call import Decision
from permission_system.inbox.task_context import TaskContext

if TYPE_CHECKING:
    from permission_system.inbox.models import AnyAnswer, Outcome, Prompt, Question
    from permission_system.inbox.prompts import CheckEdit, PendingPrompt


class NobodyThere(PermissionSystemError):
    """Raised by a UI that cannot reach its person. The ask is refused as `confirmation_unavailable`."""


class UiPrompt:
    """What a session's `ui` function is called with: one open prompt, to show to the person and answer.

    `question` says what is asked, and its fields (`message`, `tool`, `input`, `asks`...) can be read on the prompt
    itself. `ref` names the prompt in the inbox, where it can be answered too, and `record` is its entry there.
    """

    def __init__(
        self,
        record: "Prompt",
        outcome: "Future[Outcome]",
        check_edit: "CheckEdit | None" = None,
        read: "Callable[[str], Prompt | None]" = lambda ref: None,
    ) -> None:
        self._read = read
        self._check_edit = check_edit
        self.record = record
        self.ref: str = record.ref
        self.request_id: str = record.request_id
        self.agent: str | None = record.agent
        self.question: Question = record.question
        self._outcome = outcome

    def __getattr__(self, name: str) -> Any:
        return getattr(self.question, name)

    def current(self) -> "Prompt":
        """Its entry in the inbox as it is now, with the `approvals` that others have given since."""
        return self._read(self.ref) or self.record

    def check_edit(self, input: Mapping[str, Any]) -> str | None:
        """Why the rules would deny the call with this input, or None. An answer with such an edit denies the call."""
        return self._check_edit(input) if self._check_edit else None

    def on_closed(self, callback: "Callable[[Outcome], object]") -> None:
        """Call back, from any thread, once the prompt is settled here or elsewhere. The UI should then return."""
        self._outcome.add_done_callback(lambda outcome: callback(outcome.result()))

    def wait_closed(self, timeout: float | None = None) -> bool:
        """Block until the prompt is settled. False if `timeout` seconds pass first."""
        return bool(wait([self._outcome], timeout).done)


# A UI with a true `waits_without_limit` attribute, such as the terminal dialog, is exempt from `promptTimeoutMs`.
Ui = Callable[[UiPrompt], "AnyAnswer | Awaitable[AnyAnswer | None] | None"]


class DialogObserver:
    """Follows a call that the agent's own dialog may also be asking about, and reports which answer the agent used."""

    has_dialog = False  # the agent shows a dialog, so an answer from the inbox stands only once it is confirmed
    dialog_only = False  # no answer from the inbox could reach that dialog
    hint: str | None = None  # then says where to answer, and why

    def context(self) -> TaskContext | None:
        """What the agent is working on, for the prompt's card."""
        return None

    def check_edit(self, input: Mapping[str, Any]) -> str | None:
        """Why the agent could not run the call with exactly this input, or None."""
        return None

    def opened(self, prompt: "PendingPrompt") -> None:
        """Called when a prompt for the call is in the inbox, and again for each prompt that replaces it."""

    def confirm(self, decision: Decision) -> Decision:
        """Return what really happened, given what the gate decided. It is called before logging, and may block."""
        return decision
