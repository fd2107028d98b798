"""What every host must say about itself, and the defaults."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from permission_system.gate.deferral import Caution
from permission_system.hook.events import HookEvent, HookEventKind, HookReply, ObservedResult
from permission_system.hook.transcript import Transcript
from permission_system.policy import transcripts
from permission_system.policy.history import PastCall

WAITING_NOTICE = "permission-system (if this waits, answer in `permission-system inbox`)"

# While the hook still waits for the inbox; only once it has ended; the same, and only if no inbox is open.
Dialog = Literal["beside_hook", "after_hook", "without_inbox"]


class AgentHost(ABC):
    name: str
    title: str
    events: Mapping[str, HookEventKind]
    carries_context: frozenset[HookEventKind]  # the events whose reply can hold a steering message
    halts_at: frozenset[HookEventKind]  # and those whose reply can end the turn
    default_timeout: int  # seconds that the host gives a hook with no timeout of its own
    timeout_unit = 1  # how many of its units make a second
    project_variable: str | None = None
    what_changes: str  # for the person who installs the hook
    prompt_event: str | None = None  # tells of its own prompt, and can answer it; without one `defer` is `ask`
    has_past_calls = False
    reads_bom = False  # in its settings file
    asks_again = False  # after our allow, in an event whose reply can answer for the person
    subagents_have_turns = False
    hides_subagents_in: tuple[str, ...] = ()  # tools during which a subagent's events look like its parent's

    @abstractmethod
    def encode(self, event: HookEvent, reply: HookReply) -> dict[str, Any]:
        """The hook's output."""

    @abstractmethod
    def settings_file(self, variables: Mapping[str, str] = os.environ) -> Path:
        """The user's own, where the hook is installed."""

    @abstractmethod
    def handler(self, kind: HookEventKind, command: str, seconds: int) -> dict[str, Any]:
        """The entry in that file that runs the hook."""

    def past_calls(self) -> Iterator[PastCall]:
        read = getattr(transcripts, f"{self.name.replace('-', '_')}_calls")
        yield from read(self.settings_file().parent)

    def parse_settings(self, text: str) -> object:
        """As strictly as the host does. Raises ValueError."""
        return json.loads(text)

    def switch_files(self, project: Path) -> list[Path]:
        """All that can switch the hook off, the user's own included."""
        return []

    def switched_off_by(self, settings: Mapping[str, Any]) -> str | None:
        """The name of the setting, if there is one."""
        return None

    def project_folder(self, variables: Mapping[str, str], hook_folder: str, host_argv: Sequence[str]) -> str | None:
        """Where the session was started, wherever its calls run."""
        return variables.get(self.project_variable or "")

    def shows_dialog(self, event: HookEvent, variables: Mapping[str, str]) -> bool:
        """Whether a reply of `ask` would reach the person."""
        return False

    def wants_a_person(self, prompt: HookEvent) -> bool:
        """Whether its prompt is a request for a person's approval."""
        return True

    def caution(self, prompt: HookEvent) -> Caution | None:
        """What an approval at its prompt consents to, besides the call."""
        return None

    def prompt_dialog(self, call: HookEvent, variables: Mapping[str, str], host_argv: Sequence[str]) -> Dialog | None:
        """When the dialog for its own prompt opens, if it has one."""
        return None

    def transcript_of(self, event: HookEvent) -> Transcript:
        """That of the agent which makes the call."""
        return Transcript(event.transcript_path)

    def sighting_in(self, transcript: Transcript, call_id: str) -> ObservedResult | None:
        """What became of a call in its dialog, where no event tells."""
        return None

    def was_interrupted(self, transcript: Transcript, turn_id: str | None) -> bool:
        """For a host that has no event for it."""
        return False


def agent_hosts() -> dict[str, AgentHost]:
    return dict(import_module("permission_system.plugins.hosts").HOSTS)


def folder_in(variable: str, usual: str, variables: Mapping[str, str] = os.environ) -> Path:
    return Path(variables.get(variable) or usual).expanduser().absolute()


def specific(event: HookEvent, **fields: Any) -> dict[str, Any]:
    """The `hookSpecificOutput` with those of the fields that have a value."""
    given = {name: value for name, value in fields.items() if value}
    return {"hookSpecificOutput": {"hookEventName": event.name, **given}} if given else {}
