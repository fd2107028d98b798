"""What several benchmarks share: times that are taken in turns, and a person who answers at once."""

import statistics
import time
from contextlib import contextmanager

from permission_system import Answer, PermissionSystem


def in_turns(rounds, *works):
    """The median time in ms of each `work(number)`, after one round to warm up. All of them meet the same noise."""
    times = [[] for _ in works]
    for number in range(rounds + 1):
        for work, taken in zip(works, times, strict=True):
            began = time.perf_counter()
            work(number)
            taken.append((time.perf_counter() - began) * 1000)
    return [statistics.median(taken[1:]) for taken in times]


@contextmanager
def approving():
    """Allows each prompt of any process through the inbox. Yields the list of those that it has answered."""
    answered = []

    def answer(event):
        answered.append(prompt := system.inbox.get(event.prompt_id))
        system.inbox.answer(prompt.identity, Answer.allow(), by="ada")

    with PermissionSystem(installed_plugins=False) as system:
        system.events.on("prompts:opened", answer, everywhere=True)
        yield answered
