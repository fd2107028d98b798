"""Reads one word as bash does: quotes, escapes and every kind of expansion."""

import re
from abc import ABC, abstractmethod

from permission_system.policy.shell.syntax import MARK, AnyWord, Budget, Expansion, Script, Word
from permission_system.text import lazy_pattern

BLANKS = lazy_pattern(r"[ \t]*+(?:\\\n[ \t]*+)*+")
GAP = lazy_pattern(r"(?:[ \t\n]|\\\n|#[^\n]*+)*+")

_UNQUOTED = lazy_pattern(r"""[^ \t\n;&|()<>'"`$\\]++""")
# A whole word that is its own value: quoted text, or unquoted text in which nothing expands.
_LITERAL_WORD = lazy_pattern(r"""(?:'([^']*+)'|"([^"`$\\]*+)"|([^ \t\n;&|()<>'"`$\\*?\[~{]++))(?![^ \t\n;&|)])""")
_LIVE = lazy_pattern(r"[*?\[~]|\{(?!\})")
_ARRAY_NAME = lazy_pattern(r"[A-Za-z_]\w*+\+?=", re.ASCII)
_DOLLAR = lazy_pattern(r"\$(?:\\\n)*+(?:([A-Za-z_](?:\w|\\\n)*+|[\d@*#?$!-])|([({\['\"]))?", re.ASCII)
_ZSH_FLAGS = lazy_pattern(r"[~=^+]++[A-Za-z_]\w*+", re.ASCII)
_ZSH_RUNS = lazy_pattern(r"\((?:#q)?[^|()]*?(?:e[^\w\s|)]|\+\w)|\(#q")
_ZSH_GLOBS = lazy_pattern(r"\$\{[=^]*~")
_PARAMETER = lazy_pattern(r"([A-Za-z_]\w*+|\d++|[@*])(\[[@*]])?(?:(?=(?:%/)?})|(:?[-=+?]))", re.ASCII)
_BACKTICKS = lazy_pattern(r"`((?:[^`\\]|\\.)*+)(`?)", re.DOTALL)
_ANSI_C = lazy_pattern(r"((?:[^'\\]|\\.)*+)('?)", re.DOTALL)
_ANSI_C_ESCAPE = lazy_pattern(r"\\(?:([0-7]{1,3})|x([\da-fA-F]{1,2})|u([\da-fA-F]{1,4})|U([\da-fA-F]{1,8})|c(.)|(.))")
_ANSI_C_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_IN_DOUBLE_QUOTES = lazy_pattern(r'[^"`$\\]++')
_IN_BRACKETS = lazy_pattern(r"""[^(){}\[\]<>'"`$\\]++""")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class WordBuilder:
    """A word being put together."""

    def __init__(self, scripts: list[Script] | None = None) -> None:
        self.pieces: list[str] = []
        self.parts: list[str | Expansion] = []
        self.scripts = [] if scripts is None else scripts
        self.live = False

    def unquoted(self, text: str) -> None:
        self.pieces.append(text)
        self.live = self.live or _LIVE.search(text) is not None

    def add(self, part: str | Expansion) -> None:
        self.pieces.append(f"{MARK}{len(self.parts)}{MARK}")
        self.parts.append(part)
        self.live = self.live or not isinstance(part, str)

    def word(self) -> AnyWord:
        if self.live:
            return Word("".join(self.pieces), self.parts, self.scripts)
        parts = iter(self.parts)
        return "".join([str(next(parts)) if piece.startswith(MARK) else piece for piece in self.pieces])


class WordReader(ABC):
    """Never stops at a mistake: it notes the problem and reads on, so that what can be read is still judged."""

    def __init__(self, text: str, budget: Budget, problems: list[str], offset: int = 0) -> None:
        self.text = text
        self.at = 0
        self.budget = budget
        self.problems = problems
        self.offset = offset
        self._not_arithmetic: set[int] = set()

    @abstractmethod
    def script(self, *, nested: bool = False) -> Script:
        """Read commands to the end of the text or, if `nested`, to the closing parenthesis."""

    def inner(self, text: str, at: int) -> "WordReader":
        return type(self)(text, self.budget, self.problems, self.offset + at)

    def word(self) -> AnyWord | None:
        """None if no word starts here."""
        text, start = self.text, self.at
        if literal := _LITERAL_WORD.match(text, start):
            self.budget.spend(literal.lastindex == 3)
            self.at = literal.end()
            return literal[literal.lastindex or 0]
        draft = WordBuilder()
        while self.at < len(text):
            self.budget.spend()
            char = text[self.at]
            if char in "'\"`$\\":
                self._special(draft, char)
            elif char not in " \t\n;&|)" and (run := _UNQUOTED.match(text, self.at)):
                self.at = run.end()
                if text.startswith("(", self.at) and (
                    run[0][-1] in "?*+@!" or _ARRAY_NAME.fullmatch(text, start, self.at)
                ):
                    self._parenthesised(draft, run[0])
                else:
                    draft.unquoted(run[0])
            elif char in "<>" and text.startswith("(", self.at + 1):
                self._substitution(draft, self.at, self.at + 2, quoted=True)
            else:
                break
        return draft.word() if self.at > start else None

    def expandable(self) -> AnyWord:
        """The rest of the text, read like the body of an unquoted heredoc."""
        draft = WordBuilder()
        self._double_quoted(draft, closed=False)
        return draft.word()

    def array(self, draft: WordBuilder) -> None:
        start, items = self.at, []
        self.at += 1
        self.budget.descend()
        while (item := self.skip(GAP).word()) is not None:
            items.append(item)
            draft.scripts += item.scripts if isinstance(item, Word) else ()
        self.budget.depth -= 1
        self.expect(")")
        draft.add(Expansion(self.text[start : self.at], True, None, items))

    def arithmetic(self, draft: WordBuilder, start: int, inside: int) -> bool:
        """Read up to `))`, or read nothing if these are two nested parentheses after all."""
        if inside in self._not_arithmetic:
            return False
        problems, before, scratch = len(self.problems), self.at, WordBuilder()
        self.at = inside
        self._bracketed(scratch, "(", quoted=True)
        if not self.text.startswith(")", self.at):
            self._not_arithmetic.add(inside)
            self.at = before
            del self.problems[problems:]
            return False
        self.at += 1
        draft.scripts += scratch.scripts
        draft.add(Expansion(self.text[start : self.at], True))
        return True

    def skip(self, pattern: re.Pattern[str]) -> "WordReader":
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return self

    def expect(self, closer: str) -> None:
        if self.text.startswith(closer, self.at):
            self.at += len(closer)
        else:
            self.problems.append(f"a closing {closer} is missing")

    def _special(self, draft: WordBuilder, char: str, *, quoted: bool = False) -> None:
        text, at = self.text, self.at
        if char == "$":
            self._dollar(draft, quoted)
        elif char == "`":
            self._backticks(draft, quoted)
        elif char == '"':
            self.at += 1
            self._double_quoted(draft, closed=True)
        elif char == "'":
            end = text.find("'", at + 1)
            self.at = len(text) if end < 0 else end
            draft.add(text[at + 1 : self.at])
            self.expect("'")
        else:
            self.at = min(at + 2, len(text))
            if (escaped := text[at + 1 : at + 2]) != "\n":
                draft.add(escaped or "\\")

    def _double_quoted(self, draft: WordBuilder, *, closed: bool) -> None:
        text, parts = self.text, len(draft.parts)
        while self.at < len(text):
            self.budget.spend()
            char = text[self.at]
            if char == '"' and closed:
                break
            if char == "$":
                self._dollar(draft, True)
            elif run := _IN_DOUBLE_QUOTES.match(text, self.at):
                draft.add(run[0])
                self.at = run.end()
            elif char == "`":
                self._backticks(draft, closed)
            elif char == "\\" and text[self.at + 1 : self.at + 2] in ("$", "`", "\\", "\n", '"' if closed else "$"):
                self._special(draft, char)
            else:
                draft.add(char)
                self.at += 1
        if len(draft.parts) == parts:
            draft.add("")  # empty quotes still make a word
        if closed:
            self.expect('"')

    def _dollar(self, draft: WordBuilder, quoted: bool) -> None:
        text, start = self.text, self.at
        found = _DOLLAR.match(text, start)
        assert found
        name, opener = found.groups()
        self.at = found.end()
        if name:
            name = name.replace("\\\n", "")
            draft.add(Expansion(f"${name}", quoted and name != "@", name))
        elif opener == "(":
            if not (text.startswith("(", self.at) and self.arithmetic(draft, start, self.at + 1)):
                self._substitution(draft, start, self.at, quoted=quoted)
        elif opener in ("{", "["):
            self._parameter(draft, start, opener, quoted)
        elif not opener and (flagged := _ZSH_FLAGS.match(text, self.at)):
            self.at = flagged.end()
            draft.add(Expansion(text[start : self.at], quoted))
            if "~" in flagged[0] and not quoted:
                self.problems.append(f"in zsh, {text[start : self.at][:40]} runs any code that is in its value")
        elif not opener or quoted:
            self.at = start + 1
            draft.add("$")
        elif opener == '"':
            self._double_quoted(draft, closed=True)
        elif body := _ANSI_C.match(text, self.at):
            self.at = body.end(1)
            draft.add(_ANSI_C_ESCAPE.sub(_unescape, body[1]).partition("\0")[0])
            self.expect("'")

    def _substitution(self, draft: WordBuilder, start: int, inside: int, *, quoted: bool) -> None:
        self.at = inside
        self.budget.descend()
        script = self.script(nested=True)
        self.budget.depth -= 1
        draft.scripts.append(script)
        draft.add(Expansion(self.text[start : self.at], quoted, script=script))

    def _backticks(self, draft: WordBuilder, quoted: bool) -> None:
        found = _BACKTICKS.match(self.text, self.at)
        assert found
        self.at = found.end(1)
        self.expect("`")
        body = re.sub(r'\\([$`\\"])' if quoted else r"\\([$`\\])", r"\1", found[1])
        self.budget.descend()
        script = self.inner(body, found.start(1)).script()
        self.budget.depth -= 1
        draft.scripts.append(script)
        draft.add(Expansion(found[0], quoted, script=script))

    def _parameter(self, draft: WordBuilder, start: int, opener: str, quoted: bool) -> None:
        text, inside = self.text, self.at
        simple = _PARAMETER.match(text, inside) if opener == "{" else None
        self.at = simple.end() if simple else inside
        rest = WordBuilder(draft.scripts)
        self._bracketed(rest, opener, quoted=quoted or not simple)
        source = text[start : self.at]
        if source.endswith("@P}") or text[inside : inside + 1] in " \t\n|(" or _ZSH_GLOBS.match(source):
            self.problems.append(f"{source[:40]} runs code that is only known when it is expanded")
        if not simple:
            draft.add(Expansion(source, quoted))
            return
        name, every, operator = simple.groups()
        otherwise = [rest.word()] if operator and not operator.endswith("?") else []
        draft.add(Expansion(source, quoted and not every and name != "@", name, otherwise))

    def _parenthesised(self, draft: WordBuilder, before: str) -> None:
        """An array's items after `name=`, or an extended glob such as `!(a|b)`."""
        if before.endswith("="):
            draft.unquoted(before)
            self.array(draft)
            return
        start = self.at - 1
        self.at += 1
        draft.unquoted(before[:-1])
        self._bracketed(WordBuilder(draft.scripts), "(", quoted=False)
        if _ZSH_RUNS.match(self.text, start + 1, self.at):
            self.problems.append(f"in zsh, {self.text[start : self.at][:40]} may run code for each file")
        draft.add(Expansion(self.text[start : self.at], False, None, [Word("*", (), ())]))

    def _bracketed(self, draft: WordBuilder, opener: str, *, quoted: bool) -> None:
        """Read past the bracket that closes `opener`. Bare braces do not nest."""
        text, closer, unclosed = self.text, _CLOSERS[opener], 0
        self.budget.descend()
        while self.at < len(text) and (text[self.at] != closer or unclosed):
            self.budget.spend()
            start, char = self.at, text[self.at]
            if char in "'\"`$\\":
                self._special(draft, char, quoted=quoted and not text.startswith("$'", start))
                if char == "'" and quoted:  # here single quotes hide a bracket, but not a substitution
                    hidden = self.inner(text[start + 1 : self.at - 1], start + 1).expandable()
                    draft.scripts += hidden.scripts if isinstance(hidden, Word) else ()
            elif char in "<>" and opener == "{" and text.startswith("(", start + 1):
                self._substitution(draft, start, start + 2, quoted=True)
            else:
                run = _IN_BRACKETS.match(text, start)
                self.at = run.end() if run else start + 1
                step = (char == opener != "{") - (char == closer)
                unclosed += step
                self.budget.descend(step)
                draft.unquoted(text[start : self.at])
        self.budget.depth -= 1 + unclosed
        self.expect(closer)


def _unescape(escape: re.Match[str]) -> str:
    octal, byte, short, long, control, letter = escape.groups()
    if letter:
        return _ANSI_C_LETTERS.get(letter, escape[0])
    if control:
        return chr(ord(control) & 31)
    return chr(int(octal, 8) & 255 if octal else min(int(byte or short or long, 16), 0x10FFFF))
