"""For the tests of plugins and hosts: a scripted person and a record of events."""

import threading
from collections import deque
from functools import partial
from typing import Any

from permission_hookspecs import channels
from permission_system.events.bus import check_channel
from permission_system.gate.ui import NobodyThere, UiPrompt
from permission_system.inbox.models import AnyAnswer
from permission_system.system import PermissionSystem


class ScriptedUI:
    """Gives its answers in order and keeps the `prompts` it saw. Out of answers, nobody is there."""

    def __init__(self, *answers: AnyAnswer) -> None:
        self.prompts: list[UiPrompt] = []
        self._answers = deque(answers)

    def add(self, *answers: AnyAnswer) -> None:
        """Give these after the answers that it still has."""
        self._answers.extend(answers)

    def __call__(self, prompt: UiPrompt) -> AnyAnswer:
        self.prompts.append(prompt)
        if not self._answers:
            raise NobodyThere("the scripted UI has no answer left")
        return self._answers.popleft()


class EventRecorder:
    """Records every broadcast of a system from now on."""

    def __init__(self, system: PermissionSystem) -> None:
        self._bus = system.events
        self._events: list[tuple[str, Any]] = []
        self._changed = threading.Condition()
        for channel in channels.BROADCASTS:
            self._bus.attach(self, "EventRecorder", channel, partial(self._record, channel))

    def channels(self) -> list[str]:
        """The channel of each event emitted so far, in order, but for the starts and ends of sessions and turns."""
        self._bus.flush()
        return [channel for channel, _ in self._events if not channel.startswith(("sessions:", "turns:"))]

    def on(self, channel: str) -> list[Any]:
        """The events emitted so far on one channel."""
        self._bus.flush()
        return self._on(channel)

    def wait_for(self, channel: str, count: int = 1, timeout: float = 30) -> Any:
        """The `count`th event on a channel, once it has come. Raises TimeoutError."""
        with self._changed:
            if not self._changed.wait_for(lambda: len(self._on(channel)) >= count, timeout):
                raise TimeoutError(f"Fewer than {count} events on {channel} after {timeout} s")
            return self._on(channel)[count - 1]

    def _on(self, channel: str) -> list[Any]:
        check_channel(channel)
        return [event for each, event in self._events if each == channel]

    def _record(self, channel: str, event: Any, _session: object) -> None:
        with self._changed:
            self._events.append((channel, event))
            self._changed.notify_all()
