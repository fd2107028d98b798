"""The limits past which a command is refused."""

from permission_system.policy.verdict import Unreadable

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 100
MAX_STEPS = 200_000
_CHARACTERS_PER_STEP = 25


class Budget:
    """The work that reading one line may take. It counts steps, so a busy machine refuses no more than an idle one."""

    __slots__ = ("_steps", "depth")

    def __init__(self) -> None:
        self.depth = 0
        self._steps = 0

    def spend(self, steps: int = 1) -> None:
        """A step is about as much work as reading one word, or looking at one file."""
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise Unreadable(f"Reading it takes more than the limit of {MAX_STEPS:,} steps; split it into smaller ones")

    def hold(self, characters: int) -> None:
        """Count text that expansion makes, or that is read again."""
        self.spend(1 + characters // _CHARACTERS_PER_STEP)

    def descend(self, levels: int = 1) -> None:
        self.depth += levels
        if self.depth > MAX_DEPTH:
            raise Unreadable(f"It is nested deeper than the limit of {MAX_DEPTH}")
