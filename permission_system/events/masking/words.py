"""Splits shell text into simple commands and their words, keeping the place of every character.

Masking uses it to find where a secret's word ends. Unlike the policy's parser it accepts any text, and reads it once.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Literal, NamedTuple

from permission_system.text import Span, lazy_pattern

WordRole = Literal["argument", "file", "input", "comment"]

SUBSTITUTION = "\0"  # stands in a word's text for `$(...)`, `<(...)` or backticks
_MAX_DEPTH = 100  # the policy refuses a command that is nested deeper

_BETWEEN_WORDS = lazy_pattern(
    r"""(?:[ \t]|\\\r?\n)*+
    (?: (?P<comment>\#[^\n]*+) | (?P<redirect>\d{0,3}(?:<<<|<<-?|&>>?|[<>][>&|]?+(?!\())) | (?P<end>\|\|?|[;&()\n]) )?
    """,
    re.VERBOSE,
)
_LITERAL = {
    "bare": lazy_pattern(r"""(?:[^ \t\n;&|()<>"'\\`$]|\$(?![({'"]))++"""),
    "braces": lazy_pattern(r"""(?:[^}"'\\`$]|\$(?![({'"]))++"""),
    "quotes": lazy_pattern(r"""(?:[^"\\`$]|\$(?![({])|\\(?![$`"\\\n]))++"""),
    "heredoc": lazy_pattern(r"""(?:[^\\`$]|\$(?!\()|\\(?![$`\\\n]))++"""),
}
_ANSI_QUOTED = lazy_pattern(r"(?:[^'\\]|\\.)*+", re.DOTALL)
_NESTED_BACKTICK = lazy_pattern(r"\\{1,15}`")
_IN_BACKTICKS = lazy_pattern(r"(?:[^`\\]|\\.)*+", re.DOTALL)


class _Part(NamedTuple):
    offset: int  # in the word's text
    outer: int  # in the source, with the backslash that escapes it
    start: int
    end: int  # equal to `start` for a substitution


class PlacedWord:
    """A shell word that knows where each of its characters stands in the source.

    `text` is the word without its quoting. An `input` is a heredoc or a here-string; a `file` is redirected.
    """

    def __init__(self, start: int, role: WordRole = "argument") -> None:
        self.start = self.end = start
        self.role = role
        self.text = ""
        self.unclosed = False
        self.bare: list[Span] = []  # where the source is outside quotes, or opens them
        self._parts: list[_Part] = []
        self._quotes: dict[Span, Span] = {}  # from the inside of a pair of quotes to its outside

    @classmethod
    def literal(cls, text: str, start: int = 0, role: WordRole = "argument") -> "PlacedWord":
        word = cls(start, role)
        word.text, word.end = text, start + len(text)
        word._add(start, start, word.end)
        return word

    @property
    def is_quoted(self) -> bool:
        return self.bare != [(self.start, self.end)] or bool(self._quotes)

    def in_source(self, start: int, end: int) -> list[Span]:
        """Where this part of `text` came from, less substitutions. Quotes go with it only in whole pairs."""
        spans: list[Span] = []
        containing = max(bisect_right(self._parts, start, key=lambda part: part.offset) - 1, 0)
        for index in range(containing, len(self._parts)):
            offset, outer, first, last = self._parts[index]
            if offset >= end:
                break
            low, high = outer if start <= offset else first + start - offset, min(last, first + end - offset)
            if low < high:
                spans.append((spans.pop()[0] if spans and spans[-1][1] == low else low, high))
        return [self._quotes.get(span, span) for span in spans]

    def offset_of(self, position: int) -> int:
        """How much of `text` comes before this place in the source."""
        index = bisect_right(self._parts, position, key=lambda part: part.start) - 1
        if index < 0:
            return 0
        part = self._parts[index]
        return part.offset + min(position, part.end) - part.start

    def _add(self, outer: int, start: int, end: int) -> None:
        last = self._parts[-1] if self._parts else None
        self._parts.append(_Part(last.offset + (last.end - last.start or 1) if last else 0, outer, start, end))

    def _finish(self, source: str, end: int) -> None:
        self.end = end
        self.text = "".join([source[part.start : part.end] or SUBSTITUTION for part in self._parts])


class SimpleCommand:
    """One program with its words. `piped_to` is the command that reads its output."""

    def __init__(self) -> None:
        self.words: list[PlacedWord] = []
        self.piped_to: SimpleCommand | None = None


def simple_commands(source: str) -> Iterator[SimpleCommand]:
    """Those inside substitutions too."""
    reader = _WordSplitter(source)
    reader.script(0, len(source))
    return (command for command in reader.commands if command.words)


class _WordSplitter:
    """Each method reads from `at` to at most `end`, and returns where it stopped."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.commands: list[SimpleCommand] = []
        self._depth = self._backticks = 0
        self._has_heredocs = True

    def script(self, at: int, end: int, in_parentheses: bool = False) -> int:
        command = self._new_command()
        heredocs: list[tuple[SimpleCommand, PlacedWord]] = []
        opened: list[str] = []  # `(`, `((` and `case`, inside which a `)` does not end the script
        redirect = ""
        while at < end and (gap := _BETWEEN_WORDS.match(self.source, at, end)):
            at = gap.end()
            if gap["comment"]:
                command.words.append(PlacedWord.literal(gap["comment"], gap.start("comment"), "comment"))
            elif gap["redirect"]:
                redirect = gap["redirect"].lstrip("0123456789")
            elif operator := gap["end"]:
                if operator == ")" and in_parentheses and not opened:
                    return at
                self._track_parentheses(operator, at, opened)
                if operator == "\n":
                    at, heredocs = self._heredocs(heredocs, at, end), []
                before, command, redirect = command, self._new_command(), ""
                before.piped_to = command if operator == "|" else None
            elif at < end:
                word = PlacedWord(at, "input" if redirect == "<<<" else "file" if redirect else "argument")
                word._finish(self.source, at := self._content(word, at, end, "bare"))
                if redirect in ("<<", "<<-") and "((" not in opened[-8:]:
                    heredocs.append((command, word))
                self._track_case(word, command, opened)
                command.words.append(word)
                redirect = ""
        return end

    def _new_command(self) -> SimpleCommand:
        self.commands.append(SimpleCommand())
        return self.commands[-1]

    def _track_parentheses(self, operator: str, at: int, opened: list[str]) -> None:
        if operator == "(":
            opened.append("((" if self.source.startswith("((", max(at - 2, 0)) else "(")
        elif operator == ")" and opened and opened[-1] != "case":
            opened.pop()

    def _track_case(self, word: PlacedWord, command: SimpleCommand, opened: list[str]) -> None:
        if word.text == "in" and len(command.words) > 1 and command.words[-2].text == "case":
            opened.append("case")
        elif word.text == "esac" and not command.words and opened[-1:] == ["case"]:
            opened.pop()

    def _heredocs(self, heredocs: list[tuple[SimpleCommand, PlacedWord]], at: int, end: int) -> int:
        for command, delimiter in heredocs:
            stop, after = self._last_line(delimiter.text, at, end) if self._has_heredocs else (-1, -1)
            if stop < 0:
                self._has_heredocs = False  # or each further one would search the rest again
                break
            if delimiter.is_quoted:
                body = PlacedWord.literal(self.source[at:stop], at, "input")
            else:
                body = PlacedWord(at, "input")
                body._finish(self.source, self._content(body, at, stop, "heredoc"))
            command.words.append(body)
            at = after
        return at

    def _last_line(self, delimiter: str, at: int, end: int) -> Span:
        while at < end:
            stop = self.source.find("\n", at, end)
            stop = end if stop < 0 else stop
            if self.source[at:stop].strip("\t\r") == delimiter.rstrip("\r"):
                return at, stop
            at = stop + 1
        return -1, -1

    def _content(self, word: PlacedWord, at: int, end: int, context: str) -> int:
        """Read up to the first character that ends this context."""
        while at < end:
            if literal := _LITERAL[context].match(self.source, at, end):
                word._add(at, at, literal.end())
                if context == "bare":
                    word.bare.append(literal.span())
                at = literal.end()
            elif (after := self._special(word, at, end, context)) > at:
                at = after
            else:
                break
        return min(at, end)

    def _special(self, word: PlacedWord, at: int, end: int, context: str) -> int:
        source, pair = self.source, self.source[at : min(at + 2, end)]
        if pair[0] == "`" or (self._backticks and _NESTED_BACKTICK.match(source, at, end)):
            return self._in_backticks(word, at, end)
        if pair[0] == "\\":
            if pair != "\\\n":
                word._add(at, at + len(pair) - 1, at + len(pair))
            return at + 2
        if pair in ("$(", "<(", ">(", "${"):
            return self._expansion(word, at, end)
        if pair[0] in "'$" or (pair[0] == '"' and context != "quotes"):
            return self._quoted(word, at, end)
        return at

    def _expansion(self, word: PlacedWord, at: int, end: int) -> int:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            word._add(at, at, after := at + 2)
        elif self.source[at + 1] == "(":
            word._add(at, at, at)
            after = self.script(at + 2, end, in_parentheses=True)
        else:
            word._add(at, at, at + 2)
            after = self._content(word, at + 2, end, "braces")
            if after < end:
                word._add(after, after, after := after + 1)
        self._depth -= 1
        return after

    def _in_backticks(self, word: PlacedWord, at: int, end: int) -> int:
        inside = self.source.index("`", at) + 1
        if inside == at + 1:
            stop = found.end() if (found := _IN_BACKTICKS.match(self.source, inside, end)) else end
        else:
            stop = self.source.find(self.source[at:inside], inside, end)
        if not inside <= stop < end:
            word._add(at, at, inside)
            return inside
        word._add(at, at, at)
        self._backticks += 1
        self.script(inside, stop)
        self._backticks -= 1
        return stop + inside - at

    def _quoted(self, word: PlacedWord, at: int, end: int) -> int:
        source = self.source
        inside = at + 2 if source[at] == "$" else at + 1
        word.bare.append((at, inside))
        if source[inside - 1] == '"':
            stop = self._content(word, inside, end, "quotes")
        else:
            escaping = _ANSI_QUOTED.match(source, inside, end) if source[at] == "$" else None
            stop = escaping.end() if escaping else source.find("'", inside, end)
            stop = end if stop < 0 else stop
            if inside < stop:
                word._add(inside, inside, stop)
        word.unclosed = stop >= end
        word._quotes[inside, stop] = (at, min(stop + 1, end))
        return min(stop + 1, end)
