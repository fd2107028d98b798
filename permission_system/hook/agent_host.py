"""What an agent program with command hooks says about itself, and the terms in which all of them talk to the hook.

Every policy loads the hosts, so this module and theirs import nothing slow until a method needs it.
"""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from permission_system.hook.settings_file import HookEntry, SettingsFile
from permission_system.hook.transcripts import Transcript
from permission_system.policy.hosts import HOSTS, HostProfile

if TYPE_CHECKING:
    from permission_system.gate.deferral import Caution, LeftCalls
    from permission_system.inbox.models import AnyAnswer, Question
    from permission_system.policy.history import PastCall

WAITING_NOTICE = "permission-system (if this waits, answer in `permission-system inbox`)"
SWITCHED_ON = "trusted and switched on"  # the title of a check

HookEventKind = Literal[
    "start",  # of a session or a subagent
    "message",  # the person's, which begins a turn
    "before_tool",
    "host_prompt",  # the host is about to ask in its own dialog
    "after_tool",
    "after_batch",  # every call of one model reply has a result, whether it ran or not
    "finishing",  # the model has said its last word; the hook can still give it more to do
    "broken_off",  # the turn is over and cannot go on
    "subagent_end",
    "end",
]
GATING_KINDS = ("before_tool", "host_prompt")

# A dialog opens while the hook still waits for the inbox; only once it has ended; or then, if no inbox is open.
DialogTime = Literal["beside_hook", "after_hook", "without_inbox"]


@dataclass(frozen=True)
class HookEvent:
    """What a host writes to its hook's standard input. A `before_tool` event must have the tool's name and input."""

    hook_event_name: str
    session_id: str | None = None
    turn_id: str | None = None
    agent_id: str | None = None
    agent_type: str | None = None
    cwd: str | None = None
    transcript_path: str | None = None
    permission_mode: str | None = None
    tool_name: str = ""
    tool_input: dict[str, Any] = field(default_factory=dict)
    tool_use_id: str | None = None
    permission_suggestions: Any = None
    takes_edits: bool = False  # from a shim: it runs the `input` of its reply
    prompt: Any = None  # the person's words, in a `message` event
    last_assistant_message: Any = None  # the agent's words, from a host that passes them
    tool_calls: list[dict[str, Any]] = field(default_factory=list)  # a batch's `tool_use_id`s and `tool_response`s

    def specific_output(self, **fields: Any) -> dict[str, Any]:
        """The `hookSpecificOutput` with those of the fields that have a value."""
        given = {name: value for name, value in fields.items() if value}
        return {"hookSpecificOutput": {"hookEventName": self.hook_event_name, **given}} if given else {}


class HookReply(NamedTuple):
    """The hook's answer to an event, which the host's `encode` puts into the host's own format."""

    verdict: Literal["allow", "deny", "ask"] | None = None  # with none, the host's own rules decide
    reason: str = ""
    context: str = ""  # steering messages for the model
    halt: str = ""  # why the turn must end now, if it must
    input: dict[str, Any] | None = None  # with an allow: what the call is to run with: an edit, or `answered_input`


class ObservedResult(NamedTuple):
    """What became of a call that the host had in its dialog."""

    fate: Literal["ran", "declined", "refused", "unknown"]  # declined by the person, refused by anything else
    feedback: str | None = None


class AgentHost(HostProfile, ABC):
    """An agent program that runs a command before each tool call. A plugin hands one to `register_hosts`.

    It needs a `name`, a `title`, its `events`, `settings_file` and `encode`. The rest has defaults.
    """

    title: str
    events: Mapping[str, HookEventKind]
    carries_context: Sequence[HookEventKind] = ()  # the events whose reply can hold a steering message
    halts_at: Sequence[HookEventKind] = ()  # and those whose reply can end the turn
    default_timeout = 60  # seconds that the host gives a hook with no timeout of its own
    timeout_unit = 1  # how many of its units make a second
    project_variable = ""  # holds the folder that the session was started in
    what_changes = "Whatever your policy does not allow or deny waits in `permission-system inbox`."  # `install` says
    prompt_event: str | None = None  # tells of its own prompt, and can answer it; without one `defer` is `ask`
    reads_bom = False  # in its settings file
    asks_again = False  # after our allow, in an event whose reply can answer for the person
    subagents_have_turns = False
    hides_subagents_in: Sequence[str] = ()  # tools during which a subagent's events look like its parent's
    has_past_calls = False
    asks_questions_at: HookEventKind = "host_prompt"  # the last event before the dialog of a `question_in` opens
    command_wrappers: Sequence[str] = ()  # how a command, {}, shows in the arguments of its process, without quotes

    def decode(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The hook's input, with the names that `HookEvent` has for its fields."""
        return fields

    @abstractmethod
    def encode(self, event: HookEvent, reply: HookReply) -> dict[str, Any]:
        """The hook's output."""

    def project_folder(self, variables: Mapping[str, str], hook_folder: str, argv: Sequence[str]) -> str | None:
        """Where the session was started, wherever its calls run. `argv` is the host's command line."""
        return variables.get(self.project_variable)

    def allow_overreaches(self, call: HookEvent, variables: Mapping[str, str], argv: Sequence[str]) -> bool:
        """Whether our allow could skip more than its prompt, such as a deny rule of its own. If so, it gets none."""
        return False

    def can_edit(self, call: HookEvent, variables: Mapping[str, str], argv: Sequence[str]) -> bool:
        """Whether it runs exactly the `input` of an allow in reply to this event, and never the original."""
        return False

    def is_headless(self, event: HookEvent) -> bool:
        """Whether it reads no messages from its terminal, where its command line cannot tell `send` so."""
        return False

    # Installing

    @abstractmethod
    def settings_file(self, variables: Mapping[str, str] = os.environ) -> Path:
        """Where the hook is installed: under "hooks" in the user's JSON settings, or else in an `own_file`."""

    def handler(self, kind: HookEventKind, command: str, seconds: int) -> dict[str, Any]:
        """The entry in that file that runs the hook."""
        return {"type": "command", "command": command, "timeout": seconds * self.timeout_unit}

    def own_file(self, handlers: Mapping[str, dict[str, Any]]) -> str | None:
        """For a host that loads every file in a folder: all the text of ours, given the `handler` for each event.

        It can be in any language. `install` writes it to `settings_file`, and `uninstall` deletes that.
        """
        return None

    def parse_settings(self, text: str) -> object:
        """As strictly as the host does. Raises ValueError."""
        return json.loads(text)

    def other_changes(self, before: list[HookEntry], after: list[HookEntry]) -> list[SettingsFile]:
        """More files that `install` or `uninstall` must save, given all the hooks before and after its edit."""
        return []

    def checks(self) -> Mapping[str, Callable[[], str | None]]:
        """What `doctor` checks for this host alone, by title. Each function returns the problem, if there is one."""
        return {}

    # The host's own dialog

    def ask_dialog(self, call: HookEvent, variables: Mapping[str, str]) -> DialogTime | None:
        """When the dialog opens that a reply of `ask` brings. None if such a reply would not reach the person."""
        return None

    def prompt_dialog(self, call: HookEvent, variables: Mapping[str, str], argv: Sequence[str]) -> DialogTime | None:
        """When the dialog for its own prompt opens, if it has one."""
        return None

    def wants_a_person(self, prompt: HookEvent) -> bool:
        """Whether its prompt is a request for a person's approval."""
        return True

    def caution(self, prompt: HookEvent) -> "Caution | None":
        """What an approval at its prompt consents to, besides the call."""
        return None

    def waiting_for(self, pid: int, variables: Mapping[str, str]) -> str | None:
        """What the host's process says that it is waiting at a dialog for, if it keeps such a status."""
        return None

    def leaves_sandbox(self, call: HookEvent) -> "Caution | None":
        """The `caution` for leaving its sandbox, if the call is known to want that before the host asks."""
        return None

    def question_in(self, call: HookEvent) -> "Question | None":
        """The question or plan that the call puts to the person, if that is what its tool does."""
        return None

    def answered_input(self, call: HookEvent, answer: "AnyAnswer") -> dict[str, Any] | None:
        """The input with which such a call goes ahead, already answered. None if a hook cannot answer it."""
        return None

    def answer_in(self, after: HookEvent) -> "AnyAnswer | None":
        """What the person answered in the dialog, given the `after_tool` event."""
        return None

    def why_not_run(self, response: object) -> ObservedResult:
        """Given what the model was told of a call that did not run."""
        return ObservedResult("refused")

    def invite_retries(self, left: "LeftCalls", responses: Iterable[tuple[str, object]]) -> str:
        """What to tell the model of calls that were left to the host, given the id and response of each in a batch."""
        return ""

    # Transcripts

    def transcript_path(self, event: HookEvent, variables: Mapping[str, str]) -> str | None:
        """The session's. Override it for a host whose events do not name it."""
        return event.transcript_path

    def transcript_of(self, event: HookEvent) -> Transcript:
        """That of the agent which makes the call."""
        return Transcript(event.transcript_path)

    def result_in(self, transcript: Transcript, call_id: str) -> ObservedResult | None:
        """What became of a call in its dialog, where no event tells."""
        return None

    def last_message(self, call: HookEvent) -> str | None:
        """What the agent said last before a call or the end of its turn, if the event does not hold it."""
        return None

    def was_interrupted(self, transcript: Transcript, turn_id: str | None) -> bool:
        """For a host that has no event for it."""
        return False

    def past_calls(self) -> "Iterator[PastCall]":
        """The calls in all its transcripts, for `suggest` and `replay`. Set `has_past_calls` with it."""
        return iter(())


def multiple_choice(input: Mapping[str, Any]) -> "Question | None":
    """Reads `questions`, each a `question` with `options` that have a `label` and a `description`. Ids count from 1."""
    from permission_system.inbox.models import AskItem, AskQuestion

    items = []
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        for number, asked in enumerate(input["questions"], 1):
            options = {each["label"]: each.get("description") for each in asked.get("options") or ()}
            described = "; ".join(f"{label}: {said}" for label, said in options.items() if said)
            text = f"{asked['question']} ({described})" if described else asked["question"]
            is_multi = bool(options and asked.get("multiSelect"))
            items.append(AskItem(id=str(number), text=text, options=tuple(options), multi=is_multi))
        return AskQuestion(questions=tuple(items))
    return None


def as_text(chosen: str | Sequence[str]) -> str:
    """The answer to one question."""
    return chosen if isinstance(chosen, str) else ", ".join(chosen)


def agent_hosts() -> dict[str, AgentHost]:
    """The built-in and installed hosts that have a hook, by name. A broken plugin's are left out."""
    return {name: host for name, host in (HOSTS.built_in | HOSTS.added().items).items() if isinstance(host, AgentHost)}


def find_host(name: str) -> AgentHost | None:
    """Plugins are looked for only if it is not built in. Raises PluginError if a broken one might have it."""
    return host if isinstance(host := HOSTS.find(name), AgentHost) else None


def folder_in(variable: str, usual: str, variables: Mapping[str, str] = os.environ) -> Path:
    return Path(variables.get(variable) or usual).expanduser().absolute()
