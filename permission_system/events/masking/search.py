"""Finds the secrets in a shell command, an argument list or a document, and gives their places.

A command is read word by word, so that a secret's place is its whole word and no more. A quoted word is then searched
in its turn: as a command if something may run it, else as a document.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby

from permission_system.events.masking import arguments, names, shapes
from permission_system.events.masking.assignments import KeyName, assigned_secrets, grouped_secrets, secret_names
from permission_system.events.masking.names import compiled, word_set
from permission_system.events.masking.words import PlacedWord, SimpleCommand, simple_commands
from permission_system.text import Span, lazy_pattern

_HINTS = {*names.HINTS, *shapes.HINTS, *arguments.HINTS}
_MAX_QUOTING = 6  # levels of commands within quotes

_SHELLS = word_set("sh bash zsh dash ksh ash fish su runuser script flock")
_JOINING = word_set("eval ssh watch trap alias parallel tmux screen")  # these run their arguments as one command line
_PRINTING = word_set("echo printf cat tee")
_TAKES_DATA = lazy_pattern(
    r"python[\d.]*|node|ruby|perl|php|psql|mysql|sqlite3|curl|http|jq|sed|awk|grep|export|declare|make|heroku|vault"
    r"|kubectl|helm|fly|terraform"
)
_DATA_OPTION = lazy_pattern(r"-[eHdFb]|--?(?:env|header|data[\w-]*|form|json|build-arg|set[\w-]*|var|from-literal)")
_COMMAND_LINE = lazy_pattern(r"\s*+(?:\w++=|[\w./~!-]++[\s;&|])")
_CONNECTION_STRING = lazy_pattern(r";\ ?(?:[Pp]assword|[Pp]wd|PWD)=")
_LOGIN = lazy_pattern(r"[\w.@-]++:(?!//)(\S++)")  # as it is encoded for basic authentication
_PROGRAM_PATH = lazy_pattern(r"(?!.*://).*/([\w.+-]++)")
_LIST_ITEM = r""" "[^"\n]*+" | '[^'\n]*+' """
_LIST = rf"(?:{_LIST_ITEM})(?:\s*+,\s*+(?:[\w.]++\s*+,\s*+)*+(?:{_LIST_ITEM}))++"


def _any_of(texts: Iterable[str]) -> str:
    """A pattern that branches letter by letter, which `re` searches several times faster than a flat list."""
    texts = sorted(set(texts))
    if len(texts) == 1:
        return re.escape(texts[0])
    branches = [
        re.escape(first) + _any_of(text[1:] for text in group)
        for first, group in groupby(filter(None, texts), key=lambda text: text[0])
    ]
    if not branches or (len(branches) == 1 and texts[0]):
        return "".join(branches)
    return f"(?:{'|'.join(branches)}){'' if texts[0] else '?'}"


@cache
def _hint_test() -> Callable[[str], bool]:
    """Whether a text holds a hint. pydantic's engine tells that 25 times faster than `re` does."""
    from pydantic_core import SchemaValidator  # slow to import, and `check` does without it

    return SchemaValidator({"type": "str", "pattern": "|".join(map(re.escape, sorted(_HINTS)))}).isinstance_python


@cache
def _hint_pattern() -> re.Pattern[str]:
    return re.compile(_any_of(_HINTS))


def _lowered(text: str) -> str:
    """Lowering a letter that is not ASCII could change the text's length."""
    return (text if text.isascii() else text.encode("ascii", "replace").decode()).lower()


@cache
def _meaning_of(hint: str) -> tuple[set[str], bool, bool]:
    """Only the longest hint at a place is found, so it stands for those that it begins with too.

    Returns those, whether one is part of a secret's name, and whether it is a program.
    """
    hints = _HINTS & {hint[: end + 1] for end in range(len(hint))}
    return hints, not hints.isdisjoint(names.HINTS), hint in arguments.HINTS


def in_command(text: str, depth: int = 0) -> list[Span]:
    """Never the place of a program's name, an operator or a substitution."""
    clues = _Clues.of(text)
    if not clues:
        return []
    spans, assigned = list(shapes.tokens(text, clues.hints)), list(clues.assigned())
    if not (spans or assigned or clues.names or clues.programs or "private key" in clues.hints):
        return []
    commands = [_ReadCommand(command) for command in simple_commands(text)]
    runs_output = any(command.runs_its_input for command in commands)
    for command in commands:
        spans += command.secrets(depth, runs_output)
    return spans + list(_within_words(assigned, commands))


def in_arguments(items: Sequence[str], is_command: bool = True) -> list[list[Span]]:
    """The places in each item of a list: an argv, or whole command lines, or any texts."""
    if not _hint_test()(_lowered(" ".join(items))):
        return [[] for _ in items]
    command, position = SimpleCommand(), 0
    for item in items:
        command.words.append(PlacedWord.literal(item, position))
        position += len(item) + 1
    is_lines = is_command and " " in items[0]
    starts = [word.start for word in command.words]
    places: list[list[Span]] = [[] for _ in items]
    for start, end in _ReadCommand(command, is_lines, is_command).secrets(0, False):
        index = bisect_right(starts, start) - 1
        places[index].append((start - starts[index], end - starts[index]))
    return places


def in_document(text: str) -> list[Span]:
    """Source code, configuration or prose, with the commands that it quotes."""
    clues = _Clues.of(text)
    if not clues:
        return []
    options = [name.start for name in clues.names if _is_option_or_setting(name, text)]
    quoted = _in_quoted_commands(text, sorted([*clues.programs, *options]))
    return [*shapes.tokens(text, clues.hints), *shapes.private_keys(text), *clues.assigned(), *quoted]


def in_unknown_text(text: str) -> list[Span]:
    """It may be a command, so it is read as one. A key block is hidden even where its lines could be programs."""
    return [*in_command(text), *shapes.private_keys(text)]


class _Clues:
    """What one quick pass finds in a text. Most text has no clue, and is read no further."""

    def __init__(self, text: str, found: list[re.Match[str]]) -> None:
        self._text = text
        self.hints: set[str] = set()
        self.programs: list[int] = []
        in_names = []
        for place in found:
            hints, is_in_name, is_program = _meaning_of(place[0])
            self.hints |= hints
            if is_in_name:
                in_names.append(place.span())
            if is_program:
                self.programs.append(place.start())
        self.names = list(secret_names(text, in_names)) if in_names else []

    @staticmethod
    def of(text: str) -> "_Clues | None":
        lowered = _lowered(text)
        has_hint = _hint_test()
        if not has_hint(lowered):
            return None
        found, at, pattern = [], 0, _hint_pattern()
        for line in filter(has_hint, lowered.split("\n")):
            at = lowered.index(line, at)
            end = at + len(line)
            while hint := pattern.search(lowered, at, end):
                found.append(hint)
                at = hint.start() + 1
            at = end
        clues = _Clues(text, found)
        # `key` in "keyboard" is a hint, but leads to no name.
        return clues if clues.names or clues.programs or not clues.hints.isdisjoint(shapes.HINTS) else None

    def assigned(self) -> list[Span]:
        return [
            *shapes.credentials(self._text, self.hints),
            *assigned_secrets(self._text, self.names),
            *grouped_secrets(self._text, self.names),
        ]


class _ReadCommand:
    """A simple command, with what is known of the programs in it.

    A list from a call's input is read as one too, though it may hold whole lines, or be no command at all.
    """

    def __init__(self, command: SimpleCommand, is_lines: bool = False, is_command: bool = True) -> None:
        self._is_lines = is_lines
        self._is_command = is_command
        self.words = command.words
        self._reader = command.piped_to
        self._arguments = [word for word in command.words if word.role == "argument"]
        self._texts = [word.text for word in self._arguments]
        self._names = [os.path.basename(text) for text in self._texts]
        self._start = arguments.program_index(self._texts)
        self.program = self._arguments[self._start] if self._start < len(self._texts) else None
        self._name = self._names[self._start] if self.program else ""
        self._shell_at = self._first_of(_SHELLS)
        self._joining_at = self._start if self._name in _JOINING else self._first_of({"ssh"})
        # A line of configuration, such as `password: two words`, that was taken for a command.
        self.is_setting = self._start == 0 and (self._name.endswith(":") or self._texts[1:2] == ["="])
        self.defines_aliases = self._name == "alias"  # what follows `alias pwd=` is a command, whatever the name

    @property
    def runs_its_input(self) -> bool:
        operands = [text for text in self._texts[self._shell_at + 1 :] if not text.startswith("-")]
        is_shell = self._shell_at < len(self._texts) and (not operands or "-s" in self._texts or "\0" in operands)
        writes_script = any(word.role == "file" and word.text.endswith(".sh") for word in self.words)
        return is_shell or writes_script or self._name in ("eval", "crontab", "at") or self._is_login()

    def secrets(self, depth: int, runs_output: bool) -> Iterator[Span]:
        for word, start, end in self.secret_words(runs_output):
            yield from word.in_source(start, end)
        for word, is_script in self._quoted_words(runs_output):
            skipped = word.text.find("=") + 1 if self.defines_aliases else 0
            text = word.text[skipped:]
            for start, end in in_command(text, depth + 1) if is_script and depth < _MAX_QUOTING else in_document(text):
                yield from word.in_source(skipped + start, self._before_program(word, skipped + end))

    def limit(self, word: PlacedWord, start: int, end: int) -> int:
        """Where hiding must stop in this word: `eval` and its like run what follows an operator, quoted or not."""
        is_joined = self._joining_at < len(self._texts) and word.start > self._arguments[self._joining_at].start
        is_assignment = is_joined and start > 0 and word.text[: min(start - 1, 200)].isidentifier()
        boundary = compiled(r"[;&|`\s]|\$\(" if is_assignment else r"[;&|`\n]|\$\(")
        operator = boundary.search(word.text, start, end) if is_joined or word.unclosed else None
        return self._before_program(word, operator.start() if operator else end)

    def _before_program(self, word: PlacedWord, end: int) -> int:
        """A program that is given by its path is still named."""
        path = _PROGRAM_PATH.fullmatch(word.text) if word is self.program and len(word.text) < 4096 else None
        return min(end, path.start(1) - 1) if path else end

    def secret_words(self, runs_output: bool) -> Iterator[tuple[PlacedWord, int, int]]:
        if self.defines_aliases:
            return
        for index, start, end in arguments.secret_places(self._texts, self._start):
            word = self._arguments[index]
            is_name_quoted = not word.bare or word.bare[0][1] < word.start + start
            if start and is_name_quoted and "=" in word.text[:start] and self._is_script(index, runs_output):
                continue
            yield word, start, self.limit(word, start, end)
        reader = [word.text for word in self._reader.words] if self._reader else []
        given = [word for word in self.words if word.role == "input" and arguments.reads_secret(self._texts)]
        if self._name in ("echo", "printf") and arguments.reads_secret(reader):
            given += self._arguments[self._start + 1 :][-1:]
        elif self._name in ("echo", "printf") and reader == ["base64"] and (login := _LOGIN.fullmatch(self._texts[-1])):
            yield self._arguments[-1], *login.span(1)
        for word in given:
            if not names.is_placeholder(secret := word.text.partition("\n")[0]):
                yield word, 0, len(secret)

    def _quoted_words(self, runs_output: bool) -> Iterator[tuple[PlacedWord, bool]]:
        for index, word in enumerate(self._arguments):
            if word.is_quoted:
                yield word, self._is_script(index, runs_output)
        for word in self.words:
            if word.role != "argument" and word.is_quoted:
                is_run = min(self._shell_at, self._joining_at) < len(self._texts) or runs_output
                yield word, word.role == "input" and is_run

    def _is_script(self, index: int, runs_output: bool) -> bool:
        """Whether an argument may be run as a command line."""
        text, before = self._texts[index], self._texts[index - 1] if index else ""
        if _DATA_OPTION.fullmatch(before) and self._name not in ("watch", "xterm", "rsync"):
            return False
        if index > min(self._shell_at, self._joining_at) or self._is_lines:
            return True
        if self._name in _PRINTING:
            return runs_output
        if index < self._start:
            return before in ("-S", "--split-string")
        if _TAKES_DATA.fullmatch(self._name) or not self._is_command:
            return False
        return bool(re.search(r"\s", text) and _COMMAND_LINE.match(text) and not _CONNECTION_STRING.search(text))

    def _is_login(self) -> bool:
        return self._name == "ssh" and sum(not text.startswith("-") for text in self._texts[self._start :]) == 2

    def _first_of(self, programs: Container[str]) -> int:
        return next((index for index, name in enumerate(self._names) if name in programs), len(self._names))


def _within_words(spans: list[Span], commands: list[_ReadCommand]) -> Iterator[Span]:
    """Of places found without regard to the shell, those that begin outside quotes, each kept to its own word."""
    if not spans:
        return
    bare = [(*part, index, each) for each in commands for index, word in enumerate(each.words) for part in word.bare]
    bare.sort(key=lambda part: part[0])
    for start, end in spans:
        found = bisect_right(bare, start, key=lambda part: part[0]) - 1
        if found < 0 or start >= bare[found][1]:
            continue
        _, _, first, command = bare[found]
        word = command.words[first]
        is_empty_value = first > 0 and command.words[first - 1].text[1:].endswith("=")
        if command.defines_aliases or (start == word.start and (word is command.program or is_empty_value)):
            continue
        for index in range(first, len(command.words) if command.is_setting else first + 1):
            word = command.words[index]
            if word.start >= end:
                break
            low = word.offset_of(start)
            yield from word.in_source(low, command.limit(word, low, word.offset_of(end)))


def _is_option_or_setting(name: KeyName, text: str) -> bool:
    """As in `--token VALUE` and `config set api.token VALUE`."""
    if name.text[0] == "-":
        return True
    if name.text.isalpha() and name.text.islower():
        return False
    return bool(compiled(r"(?:set|config)\ (?:\S++\ )?\S*\Z").search(text, max(name.start - 80, 0), name.start))


def _in_quoted_commands(text: str, places: list[int]) -> Iterator[Span]:
    """Secret arguments in the lines, strings and lists of a document that hold a command at these places."""
    end = 0
    for place in places:
        if place < end:
            continue
        line_start = max(text.rfind("\n", end, place) + 1, end)
        opening = compiled(r"""(?:[^"']++|"[^"]*+"|'[^']*+'|(?<=\w)')*+""").match(text, line_start, place)
        start = opening.end() if opening else place
        if start < place and (items := compiled(_LIST).match(text, start)):
            found = list(compiled(_LIST_ITEM).finditer(text, start, end := items.end()))
            for item, spans in zip(found, in_arguments([item[0][1:-1] for item in found]), strict=True):
                yield from ((item.start() + 1 + low, item.start() + 1 + high) for low, high in spans)
            continue
        quote, start = (text[start], start + 1) if start < place else ("", line_start)
        line = compiled(rf"(?:[^\n\\{quote}]|\\\r?.)*+").match(text, start)
        end = max(line.end() + 1 if line else 0, place + 1)
        for command in simple_commands(text[start : end - 1].replace("#", " ", text.startswith("#", start))):
            for word, low, high in _ReadCommand(command).secret_words(False):
                yield from ((start + first, start + last) for first, last in word.in_source(low, high))
