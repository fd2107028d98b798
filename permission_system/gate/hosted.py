"""A call whose agent runs in another program, which may show a dialog of its own beside our prompt."""

from concurrent.futures import Future
from typing import TYPE_CHECKING

from permission_system.gate.call import Decision, Outcome
from permission_system.gate.ui import DialogObserver

if TYPE_CHECKING:
    from permission_system.inbox.pending_prompts import PendingPrompt


class HostedCall(Future[str]):
    """It goes through the gate as the call's `withdrawn`, and so hears of the prompt and has the last word."""

    has_dialog = False
    dialog_only = False  # no answer from the inbox could reach that dialog

    def opened(self, waiter: "PendingPrompt") -> None:
        """A prompt for the call is in the inbox. A reopened one comes here too."""

    def confirm(self, outcome: Outcome) -> Outcome:
        """Turn what the gate decided into what really happened. It may block."""
        return outcome


class Observed(HostedCall):
    def __init__(self, observer: DialogObserver) -> None:
        super().__init__()
        self._observer = observer
        self.has_dialog, self.dialog_only = observer.has_dialog, observer.dialog_only

    def opened(self, waiter: "PendingPrompt") -> None:
        self._observer.opened(waiter)

    def confirm(self, outcome: Outcome) -> Outcome:
        proposal = Decision("", outcome.allowed, outcome.resolution, outcome.reason, outcome.by)
        final = self._observer.confirm(proposal)
        return outcome if final == proposal else Outcome(final.resolution, final.decided_by, final.reason)
