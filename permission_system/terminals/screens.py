"""Reads a terminal's title and its last lines for signs that a key press would answer a question. Free of I/O."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Literal

from permission_system.terminals.agents import SHELLS, program_name

LINES_READ = 12

Taker = Literal["prompt", "dialog", "shell"]  # "shell" is an agent's own shell mode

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


def what_takes_keys(screen: str) -> Taker | None:
    """Read upwards from the last line: the first thing recognized supersedes everything above it."""
    rows = [row.strip(_FRAME) for row in screen.lower().split("\n")]
    filled = [index for index, row in enumerate(rows) if row]
    rows.append("")  # what lies below the last row, and above the first
    for index in reversed(filled[-LINES_READ:]):
        if taker := _read_row(rows[index - 1], rows[index], rows[index + 1]):
            return taker
    return None


@lru_cache(64)
def _read_row(above: str, row: str, below: str) -> Taker | None:
    """Agents draw the same mark before the input line and before a menu's selected entry."""
    if selected := _SELECTED.match(row):
        entry = row[selected.end() :]
        if _is_menu_entry(entry, above, below):
            return "dialog"
        if _NUMBER.match(entry) and not _CURSOR.match(row):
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
