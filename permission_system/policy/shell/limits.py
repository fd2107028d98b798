"""The limits past which a command is refused."""

import time

from permission_system.policy.verdict import Unreadable

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 100
MAX_SECONDS = 1.0
TOO_SLOW = "Reading it takes longer than the limit of 1 s; split it into smaller commands"
_MAX_EXPANDED = 16 * MAX_BYTES
_STEPS_PER_LOOK = 200


class Budget:
    """Counts this thread's own processor time, so that a busy machine refuses no more than an idle one."""

    __slots__ = ("_deadline", "_held", "_steps", "depth")

    def __init__(self) -> None:
        self.depth = 0
        self._steps = self._held = 0
        self._deadline = 0.0

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > _STEPS_PER_LOOK:
            self._steps = 0
            if self.is_spent():
                raise Unreadable(TOO_SLOW)

    def hold(self, characters: int) -> None:
        """Count text that expansion makes."""
        self._held += characters
        if self._held > _MAX_EXPANDED:
            raise Unreadable("It expands past the limit of 16 MiB")
        self.spend()

    def is_spent(self) -> bool:
        now = time.thread_time()
        self._deadline = self._deadline or now + MAX_SECONDS
        return now > self._deadline

    def descend(self, levels: int = 1) -> None:
        self.depth += levels
        if self.depth > MAX_DEPTH:
            raise Unreadable(f"It is nested deeper than the limit of {MAX_DEPTH}")
