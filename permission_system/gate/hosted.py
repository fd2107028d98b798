"""A call whose agent runs in another program, which may show a dialog of its own beside our prompt."""

from concurrent.futures import Future
from typing import TYPE_CHECKING

from permission_system.gate.call import Outcome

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
