"""Decides from fresh evidence whether a terminal may be written to now: its title, its screen and its processes."""

import logging
import re
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Literal, TypeVar

from permission_hookspecs.terminals import Binding, HookReport, Observation, Process, SendStatus, TerminalProvider
from permission_system.terminals import agents, input_line, processes
from permission_system.terminals.agents import SHELLS, Agents, is_one_shot, is_shell, program_name

HOOK_FRESH_SECONDS = 30 * 60
LINES_READ = 12
MOST_LOOKS = 8  # at the input line, in one check
REDRAW_SECONDS = 0.03  # between those

log = logging.getLogger(__name__)
T = TypeVar("T")
KeyReader = Literal["prompt", "dialog", "shell"]  # "shell" is an agent's own shell mode

_WORD = re.compile(r"[\w/\\~-]+")  # paths stay whole: ~/permission-system holds no "permission"
_PATH = re.compile(r"\S+|[a-z]:\\.*")
_ACTION_REQUIRED = re.compile(r"\W*action required\b")
_MANAGEMENT = re.compile(r"(?:.* · |\W*)(\S+) agents\W*")

_FRAME = " \t\xa0│┃║|"
_RULE = re.compile(r"[─━═▄▀╭╰┌└]{2}")
_CURSOR = re.compile(r"[>\u276f\u203a](?:\s+|$)")
_SELECTED = re.compile(r"[>\u276f\u203a●▶→]\s*")
_NUMBER = re.compile(r"\d\d?[.)]\s+")
_ANSWER = re.compile(r"(yes|no|allow|always|approve|accept|deny|reject|trust|don.t|skip|cancel|quit|exit)\b")
_QUESTION = re.compile(
    r"""
    \W*(  permission\ (required|requested|needed) | (approval|action)\ required | update\ available
        | (do\ you\ (want|trust|wish) | would\ you\ like\ to | are\ you\ sure)\b
        | (allow|approve|apply|confirm|continue|proceed|trust)\b.*\?$
        | waiting\ for\ (user\ )?(confirmation|approval) )
    """,
    re.X,
)
_LETTERED = re.compile(r"\[\w\] (allow|deny)\b")
_KEYS = re.compile(
    r"""
      [(\[] y(es)?\ ?/\ ?no? (/[\w\[\]]+)* [)\]] .{0,12}$
    | (^(\((?=press|use))? | [·•|]\ ) ((press|use)\ )?
      (enter\ (to\ )?(confirm|select|continue|submit\ answer) | esc\ (to\ )?(cancel|close|back|go\ back))\b
    """,
    re.X,
)
_UPDATE_NOTICE = re.compile(r"\W*update available\W+run\b")  # a footer that asks nothing


class SendRefusal(Exception):
    """A reason not to write to the terminal, with the status that the sender is given."""

    def __init__(self, status: SendStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason


class SendGuard:
    """Checks one terminal before each write of one send. It keeps no evidence from one check to the next."""

    def __init__(self, provider: TerminalProvider, binding: Binding, known: Agents) -> None:
        self.provider = provider
        self.binding = binding
        self._agents = known
        self._hook_folder = agents.state_folder()
        self.also_check: Callable[[Observation], None] = lambda seen: None  # may raise SendRefusal
        self.agent_pid: int | None = None  # of a process that the sender knows to take messages, whatever its name

    def evaluate(self, pasted: str = "") -> Observation:
        """Raise SendRefusal unless an agent takes messages, and its input line holds only what this send `pasted`."""
        # A look can catch a busy agent halfway through a redraw. After a bad one, two in a row must be good.
        needed = 1
        for _ in range(MOST_LOOKS):
            seen = self._find_agent()
            needed = needed - 1 if input_line.holds_only(seen, pasted) else 2
            if not needed:
                return seen
            time.sleep(REDRAW_SECONDS)
        reason = "The agent's input line holds other text, or is not recognized. Submit or clear that text first."
        raise SendRefusal("not_writable", reason)

    def stays(self, condition: Callable[[Observation], bool], seconds: float) -> bool:
        """Wait while the terminal meets `condition`, and tell whether it did to the end. This allows no write."""
        deadline = time.monotonic() + seconds
        with suppress(Exception):  # a dialog, an exit or a failed look ends the wait too
            while condition(self._observe()[0]):
                if time.monotonic() > deadline:
                    return True
                time.sleep(REDRAW_SECONDS)
        return False

    def _find_agent(self) -> Observation:
        """Returns the latest look at the terminal. Cheap evidence comes first, and a scan only if needed."""
        seen, hook = self._observe()
        if self.agent_pid and processes.in_group(self.agent_pid, seen.process_group):
            return seen
        front = self._read(lambda: self.provider.foreground(self.binding))
        if front and front.argv:
            if self._agents.is_interactive(front.argv):
                return seen
            if hook and not is_shell(front.argv) and not is_one_shot(front.argv):
                return seen
        return self._confirm(hook)

    def _observe(self) -> tuple[Observation, HookReport | None]:
        """Apply what the terminal shows and what the agent reports, in order of precedence."""
        seen = self._read(lambda: self.provider.observe(self.binding))
        if seen is None:
            raise SendRefusal("not_writable", "The terminal cannot be read, or is not passing input to one program.")
        self.also_check(seen)
        if title_asks(seen.title, self._agents.names):
            raise SendRefusal("permission", "The terminal's title says that the agent is waiting for an answer.")
        reader = what_takes_keys(seen.screen)
        if reader == "dialog":
            raise SendRefusal("permission", "The terminal shows a dialog. Answer it first.")
        if reader == "shell":
            raise SendRefusal("no_agent", "The agent is in shell mode, and would run the text as a command.")
        if title_rules_out_agent(seen.title, self._agents.names):
            raise SendRefusal("no_agent", "The terminal's title is that of a shell or a management screen.")
        if seen.process_group and agents.has_editor_open(seen.process_group):
            raise SendRefusal("no_agent", "The agent has opened an editor or a pager, which would get the text.")
        hook = self._fresh_hook(seen)
        if hook and hook.state not in ("working", "done"):
            raise SendRefusal("permission", "The agent reports that it is waiting for permission.")
        return seen, hook

    def _fresh_hook(self, seen: Observation) -> HookReport | None:
        hook = seen.hook
        if hook is None and seen.process_group:
            recorded = agents.recorded_state(self._hook_folder, seen.process_group)
            hook = HookReport(*recorded) if recorded else None
        return hook if hook and abs(time.time() - hook.at) <= HOOK_FRESH_SECONDS else None

    def _confirm(self, hook_before: HookReport | None) -> Observation:
        confirm: Callable[[Binding], Sequence[Process] | None] | None = getattr(self.provider, "confirm", None)
        found = self._read(lambda: confirm(self.binding)) if confirm else None
        running = [process for process in found or () if self._agents.is_interactive(process.argv)]
        if not running:
            raise SendRefusal("no_agent", "No known agent is running interactively in the terminal's foreground.")
        seen, hook = self._observe()  # a scan is slow enough for a dialog to open or the agent to leave
        remains = any(agent.pid is None or processes.in_group(agent.pid, seen.process_group) for agent in running)
        if not remains or (hook_before and not hook):
            raise SendRefusal("no_agent", "The agent has left the terminal's foreground.")
        return seen

    def _read(self, read: Callable[[], T]) -> T | None:
        """A failed read shows nothing, and no read counts unless the binding has outlasted it."""
        try:
            answer = read()
        except Exception as error:
            # The message stays out of the log: it may quote a command line.
            log.debug("Terminal provider %s raised %s", self.provider.name, type(error).__name__)
            answer = None
        if not self.provider.holds(self.binding):
            raise SendRefusal("not_writable", "The terminal has closed or been replaced.")
        return answer


def title_asks(title: str, agent_names: Collection[str]) -> bool:
    title = title.lower()
    words = set(_WORD.findall(title))
    asks = "action required" in title or not words.isdisjoint(("permission", "waiting"))
    named = any(word in agent_names or word.partition("-")[0] in agent_names for word in words)
    # Gemini CLI and Codex lead with "Action Required" and leave out their names.
    return (asks and named) or _ACTION_REQUIRED.match(title) is not None


def title_rules_out_agent(title: str, agent_names: Collection[str]) -> bool:
    """Whether the title is a shell's, or that of a screen for managing agents."""
    title = title.lower().strip().removeprefix("administrator: ")
    if title == "windows powershell" or (_PATH.fullmatch(title) and program_name(title) in SHELLS):
        return True
    management = _MANAGEMENT.fullmatch(title)
    return management is not None and program_name(management[1]) in agent_names


def what_takes_keys(screen: str) -> KeyReader | None:
    """Read upwards from the last line: the first thing recognized supersedes everything above it."""
    rows = [row.strip(_FRAME) for row in screen.lower().split("\n")]
    filled = [index for index, row in enumerate(rows) if row]
    rows.append("")  # what lies below the last row, and above the first
    for index in reversed(filled[-LINES_READ:]):
        if reader := _read_row(rows[index - 1], rows[index], rows[index + 1]):
            return reader
    return None


def _read_row(above: str, row: str, below: str) -> KeyReader | None:
    """Agents draw the same mark before the input line and before a menu's selected entry."""
    if selected := _SELECTED.match(row):
        entry = row[selected.end() :]
        if _is_menu_entry(entry, above, below) or (_NUMBER.match(entry) and not _CURSOR.match(row)):
            return "dialog"
        if _LETTERED.search(above):  # the line on which the answer is typed
            return "dialog"
        if _CURSOR.match(row):
            return "prompt" if not _NUMBER.match(entry) or _RULE.match(above) else None
    if (row.startswith("!") and _RULE.match(above)) or row.startswith("shell mode enabled"):
        return "shell"
    if _LETTERED.search(row) or _KEYS.search(row) or (_QUESTION.match(row) and not _UPDATE_NOTICE.match(row)):
        return "dialog"
    return None


def _is_menu_entry(entry: str, *neighbours: str) -> bool:
    if number := _NUMBER.match(entry):
        return bool(_ANSWER.match(entry, number.end())) or any(map(_NUMBER.match, neighbours))
    return bool(_ANSWER.match(entry)) and any(map(_ANSWER.match, neighbours))
