"""What a benchmark reports, and how it takes a time."""

import statistics
import subprocess
import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """One measurement. With a `baseline`, the limits bound value / baseline; without, the value itself."""

    name: str
    interface: str  # library, command line, hook or HTTP
    value: float
    unit: str
    baseline: float | None = None
    baseline_name: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def score(self):
        return self.value if self.baseline is None else self.value / self.baseline

    @property
    def met(self):
        return (self.at_most is None or self.score <= self.at_most) and (
            self.at_least is None or self.score >= self.at_least
        )


def elapsed_ms(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return (time.perf_counter() - began) * 1000


def median_ms(work, items):
    """The median time of `work(item)` over the items."""
    return statistics.median(elapsed_ms(work, item) for item in items)


def in_turns(rounds, *works):
    """The median time in ms of each `work(number)`, after one round to warm up. All of them meet the same noise."""
    times = [[elapsed_ms(work, number) for work in works] for number in range(rounds + 1)]
    return [statistics.median(taken) for taken in zip(*times[1:], strict=True)]


def beside_bare_python(command, runs=20, **options):
    """Median start-to-exit times of `command` and of `python -c pass`, taken in turns."""
    bare = [sys.executable, "-c", "pass"]
    pairs = [
        [elapsed_ms(subprocess.run, each, capture_output=True, **options) for each in (command, bare)]
        for _ in range(runs)
    ]
    return tuple(statistics.median(times) for times in zip(*pairs, strict=True))
