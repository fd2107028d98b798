"""What each process of a fault run writes down, before and after everything it does. A note survives `kill -9`."""

import json
import os
import time


class Notebook:
    def __init__(self, folder, who):
        self.who = who
        self._file = os.open(folder / f"{who}.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def __call__(self, what, **details):
        note = {"what": what, "who": self.who, "time": time.time(), **details}
        os.write(self._file, f"{json.dumps(note)}\n".encode())


def read(folder):
    """A last line that a kill cut short is left out."""
    return [json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.read_text().split("\n")[:-1]]
