"""Reads an agent's input line from around the cursor, and tells a person's draft from the agent's own hint."""

import re
from itertools import takewhile

from permission_hookspecs.terminals import Cursor, Observation

_RULE = re.compile(r"\s*[─━═▄▀╭╰┌└╹][─━═▄▀]")
_MARK = re.compile(r"([\s│]*[>\u276f\u203a»]|[ │]{1,2}\*)(?=\s|$)")  # the asterisk is Gemini CLI's YOLO mode
_BAR = re.compile(r"\s*┃")  # opencode draws this beside the input, in place of a mark
_SIDEBAR = re.compile(r"(?<=.{16}) {4,}\S.*")
_BLANK = re.compile(r"[\s│┃\u200b]+")
_FOLDED = re.compile(r"\[(paste|image)[^\]]*\]", re.I)  # what agents show in place of a long paste
_SGR = re.compile(r"\x1b\[([\d;:]*)m")
_ATTRIBUTE = re.compile(r"[345]8;5;\d+|[345]8;2;\d+;\d+;\d+|[\d:]+")


def holds_only(seen: Observation, pasted: str) -> bool:
    """Whether the input line shows nothing but `pasted`, which the agent may have wrapped, scrolled or folded."""
    if (text := _input_text(seen.cursor or _after_last_mark(seen.screen))) is None:
        return False
    shown = _BLANK.sub("", text)
    return not shown or (bool(pasted) and _letters(shown) in _letters(pasted))


def shows(seen: Observation, pasted: str) -> bool:
    """Whether the input line shows `pasted`, and is not just empty."""
    return holds_only(seen, pasted) and not holds_only(seen, "")


def is_drawn_by_agent(seen: Observation) -> bool:
    """An agent that draws its own input line has a frame or a footer below it. A plain prompt is the last line."""
    return bool(seen.cursor and seen.cursor.after.partition("\n")[2].strip())


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", _FOLDED.sub("", text))


def _after_last_mark(screen: str) -> Cursor:
    rows = screen.split("\n")
    end = max((index for index, row in enumerate(rows, 1) if _MARK.match(row)), default=len(rows))
    return Cursor("\n".join(rows[:end]), "\n".join(["", *rows[end:]]))


def _input_text(cursor: Cursor) -> str | None:
    """None unless the cursor is behind a prompt's mark, beside a bar or between two rules."""
    *above, left = cursor.before.split("\n")
    right, *below = cursor.after.split("\n")
    if _BAR.match(left):
        above = [_SIDEBAR.sub("", row) for row in takewhile(_BAR.match, reversed(above))][::-1]
        right, *below = (_SIDEBAR.sub("", row) for row in (right, *below))
    rows = [*takewhile(lambda row: not _RULE.match(row), [left, *reversed(above)])]  # from the cursor upwards
    is_ruled = 0 < len(rows) <= len(above) and any(map(_RULE.match, below))
    # A line of the draft may start with a mark too, but further to the right.
    if marks := [(mark.end(), index) for index, row in enumerate(rows) if (mark := _MARK.match(row))]:
        column, first = min(marks)
        is_ruled = is_ruled and first == len(rows) - 1
        rows = [*rows[:first], rows[first][column:]]
    elif not (is_ruled or _BAR.match(left)):
        return None
    before = "".join(reversed(rows))
    if cursor.at_faint_text and not _BLANK.sub("", before):
        return ""
    rest = takewhile(lambda row: not _RULE.match(row) and (is_ruled or _BLANK.sub("", row)), below)
    return before + right + "".join(rest)


class Pen:
    """Follows a terminal's colour sequences (SGR), to know whether text is drawn faint: dim, or in a middle grey."""

    def __init__(self) -> None:
        self._dim = self._grey = False

    @property
    def is_faint(self) -> bool:
        return self._dim or self._grey

    def follow(self, output: str) -> None:
        for parameters in _SGR.findall(output):
            for attribute in _ATTRIBUTE.findall(parameters or "0"):
                code, *colour = map(int, re.findall(r"\d+", attribute) or "0")
                if code in (0, 2, 22):
                    self._dim = code == 2
                if code == 0 or 30 <= code <= 39 or 90 <= code <= 97:
                    self._grey = code == 90 or (code == 38 and _is_grey(colour))


def _is_grey(colour: list[int]) -> bool:
    match colour:
        case [5, index]:
            return index in (8, 59, 102, 145) or 240 <= index <= 249
        case [2, *_, red, green, blue]:
            return 80 <= green <= 180 and max(red, green, blue) - min(red, green, blue) <= 32
    return False


def cursor_in(coloured_screen: str, row: int, column: int) -> Cursor:
    """The cursor on a screen that is given as text with colour sequences."""
    rows = coloured_screen.split("\n")
    plain = _SGR.sub("", coloured_screen).split("\n")
    left, right = plain[row][:column].ljust(column), plain[row][column:]
    pen = Pen()
    if next_letter := re.match(rf"(?:(?:\x1b[^m]*m)*+.){{{column + 1}}}(?:\x1b[^m]*m|\s)*+(?=.)", rows[row]):
        pen.follow("".join(rows[:row]) + next_letter[0])
    return Cursor("\n".join([*plain[:row], left]), "\n".join([right, *plain[row + 1 :]]), pen.is_faint)
