"""Lists a dialog of the host that no hook event reports, such as an MCP server's form, so that it is not overlooked."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from permission_system.errors import Refusal
from permission_system.hook.calls import NOT_REPORTED, hint_for
from permission_system.inbox.models import AskItem, AskQuestion
from permission_system.inbox.task_context import TaskContext
from permission_system.session import Session

if TYPE_CHECKING:
    from permission_system.inbox.prompts import PendingPrompt

_GRACE_SECONDS = 3  # a hook that is still starting may yet report it


class UnreportedDialog:
    """The one prompt that stands for such a dialog of a session, for as long as it is open."""

    def __init__(self, session: Session, host_title: str) -> None:
        self._session = session
        self._title = host_title
        self._since: float | None = None
        self._prompt: PendingPrompt | None = None

    def update(self, waiting_for: str | None, context: Callable[[], TaskContext]) -> None:
        """`waiting_for` is the host's own word for it. None if there is no such dialog."""
        from permission_system.inbox.prompts import open_prompt

        if waiting_for is None:
            if self._prompt:
                self._prompt.cancel()
            self._since = self._prompt = None
        elif self._since is None:
            self._since = time.monotonic()
        elif self._prompt is None and time.monotonic() - self._since > _GRACE_SECONDS:
            item = AskItem(id="1", text=f"{self._title} is waiting at a dialog: {waiting_for}")
            with suppress(Refusal):  # the next update tries again
                self._prompt = open_prompt(
                    self._session.owned(),
                    AskQuestion(questions=(item,)),
                    timeout=None,
                    dialog_only=True,
                    hint=hint_for(self._title, NOT_REPORTED),
                    context=context(),
                )
