"""What an agent was doing when it asked, so that a person who cannot see its terminal can decide."""

import os
from contextlib import suppress
from typing import NamedTuple

from permission_system.events.masking import LONGEST_MESSAGE, MaskedCall, masked_end, shortened
from permission_system.text import well_formed

_LONGEST_BRANCH = 200


class TaskContext(NamedTuple):
    """What an agent was doing when it asked: its `task`, its `last_message` and its git `branch`.

    A prompt shows them, masked and cut short.
    """

    task: str | None = None
    last_message: str | None = None
    branch: str | None = None

    def shown(self, call: MaskedCall) -> dict[str, str]:
        """Those that have a value, masked and cut. The call knows secrets that they may quote."""
        task, message, branch = (well_formed(each or "").strip() for each in self)
        fields = {
            "task": shortened(call.mask_preview(task), LONGEST_MESSAGE),
            "last_message": masked_end(message, call),
            "branch": shortened(call.mask_copy(branch), _LONGEST_BRANCH),
        }
        return {name: text for name, text in fields.items() if text}


def branch_of(checkout: str) -> str | None:
    """The branch that is checked out at the top of a git work tree, or else the start of its commit's id."""
    folder = f"{checkout}/.git"
    if pointer := _first_line(folder):  # a linked worktree or a submodule
        folder = os.path.join(checkout, pointer.removeprefix("gitdir:").strip())
    head = _first_line(f"{folder}/HEAD")
    if head.startswith("ref: refs/heads/"):
        name = head.removeprefix("ref: refs/heads/")
        return None if name == ".invalid" else name  # which stands there when git keeps its refs in a table
    return head[:12] if head.isalnum() else None


def _first_line(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):  # opening a FIFO would block
            with open(path, "rb") as file:
                return os.fsdecode(file.readline(4096)).strip()
    return ""
