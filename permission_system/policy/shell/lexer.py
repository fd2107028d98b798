"""Splits a command line into items, and the outline of operators and keywords around them."""

import re

from permission_system.policy.shell.grammar import Outline
from permission_system.policy.shell.syntax import AnyWord, Assignment, Budget, Redirect, Script, ScriptItem, Word
from permission_system.policy.shell.words import BLANKS, GAP, WordBuilder, WordReader
from permission_system.text import lazy_pattern

_END = r"(?=(?:\\\n)*+(?:[ \t\n;&|()<>]|\Z))"
_PLAIN = "A-Za-z0-9_./:,@%+=^-"  # these mean nothing to the shell, nor does `~` after a letter or a digit
_PLAIN_WORDS = rf"[{_PLAIN}][ \t{_PLAIN}]*(?:(?<=[A-Za-z0-9])~[ \t{_PLAIN}]*)*"
_OPENER = rf"(?:\(|(?:[{{!]|if|while|until|for|select|case|\[\[){_END})"
_START = lazy_pattern(
    rf"""{BLANKS.pattern}(?:\#[^\n]*+)?(?:
        (?P<operator>\Z|\n|;;&?|;&?|&&|&(?!>)|\|[|&]?|\(\(?|\))
      | (?P<keyword>[{{}}!]|if|then|elif|else|fi|while|until|do|done|for|select|case|esac|function|\[\[){_END}
      | (?P<prefix>time(?:[ \t]+-p)?|coproc(?:[ \t]+\w+)??){_END}(?:[ \t]|\\\n)*+(?={_OPENER})
      | (?P<function>[\w:.@/+-]++)[ \t]*+\([ \t]*+\)
      | (?!\w*+\+?=)(?P<plain>(?>{_PLAIN_WORDS}))(?P<joiner>&&|\|\||\|(?!&)|;(?![;&])|(?=[\n;|)]|\Z))
    )?""",
    re.VERBOSE,
)
# What comes next in a command. If no group but the first matches, it may be any other word.
_PIECE = lazy_pattern(
    rf"""({BLANKS.pattern})(?:
        (?P<end>(?=[\#\n;|]|&&|\Z))
      | (?P<plain>{_PLAIN_WORDS})(?:(?<=[ \t])|(?=[\n;&|)]|\Z))
      | (?P<redirect>(?:\d++|\{{[A-Za-z_]\w*+}})?(?P<operator><<<|<<-?|<[&>]|>[>&|]|[<>](?!\())|&>>?)
    )?""",
    re.VERBOSE | re.ASCII,
)
_ASSIGNMENT = lazy_pattern(r"([A-Za-z_]\w*+)(\[.{0,200}?])?(\+?)=", re.ASCII)
_PATH_VARIABLE = lazy_pattern(r"\{(?:PATH|path)}")
_TEST_OPERATOR = lazy_pattern(r"&&|\|\||[()|]|[<>](?!\()")
_TEST_END = lazy_pattern(rf"]]{_END}")
_IN = lazy_pattern(rf"in{_END}")
_ESAC = lazy_pattern(rf"esac{_END}")
_FUNCTION_PARENTHESES = lazy_pattern(r"[ \t]*+\([ \t]*+\)")
_NO_PROGRAM = lazy_pattern(r"\w+\+?=|\d+\Z|\{\w+}\Z")
_LINE = lazy_pattern(r"[^\n]*+")
_QUOTING = lazy_pattern(r"""['"\\]""")
_JOINED_LINE = lazy_pattern(r"(?:[^\n\\]|\\.?)*+", re.DOTALL)
_FARTHEST_JUMP = 65_536


class Lexer(WordReader):
    """Reads the text of a script into items. It extends the reader of words, as a word can hold a script."""

    def __init__(self, text: str, budget: Budget, problems: list[str], offset: int = 0) -> None:
        super().__init__(text, budget, problems, offset)
        self._heredocs: list[tuple[Redirect, str, bool]] = []
        self._nested = False

    def script(self, *, nested: bool = False) -> Script:
        outline = Outline(self.budget)
        outer, self._heredocs = self._heredocs, []
        was_nested, self._nested = self._nested, nested
        text, is_closed = self.text, False
        while self.at < len(text):
            found = _START.match(text, self.at)
            assert found
            self.at, kind = found.end(), found.lastgroup
            if kind == "joiner":  # the commonest command: nothing but plain words
                plain, start = found["plain"].rstrip(), self.offset + found.start("plain")
                outline.item(ScriptItem("command", plain.split(), (start, start + len(plain))), found[kind])
            elif kind is None:
                self._command(outline)
            elif kind == "keyword":
                self._keyword(outline, found[kind], found.start(kind))
            elif kind == "function":
                outline.function(ScriptItem("function", [found[kind]], self._span(found.start(kind))))
            elif kind == "operator" and (operator := found[kind]):
                if is_closed := operator == ")" and nested and not outline.is_in_subshell:
                    break
                self._operator(outline, operator, found.start(kind))
        if nested and not is_closed:
            self.problems.append("a closing ) is missing")
        if self._heredocs and not nested:
            self.problems.append("a heredoc has no body")
        self._heredocs, self._nested = outer + self._heredocs, was_nested
        return outline.script(self.problems)

    def _span(self, start: int) -> tuple[int, int]:
        return self.offset + start, self.offset + self.at

    def _operator(self, outline: Outline, operator: str, start: int) -> None:
        if operator == "((":
            if self._arithmetic_item(outline, start):
                return
            operator, self.at = "(", start + 1
        outline.token(operator)
        if operator == "\n" and self._heredocs:
            self._read_heredocs()
        elif operator in (";;", ";&", ";;&"):
            self._case_patterns(outline)

    def _arithmetic_item(self, outline: Outline, start: int) -> bool:
        draft = WordBuilder()
        if found := self.arithmetic(draft, start, start + 2):
            outline.item(ScriptItem("words", [draft.word()], self._span(start)))
        return found

    def _keyword(self, outline: Outline, keyword: str, start: int) -> None:
        if keyword == "[[":
            outline.item(ScriptItem("command", self._test_words(), self._span(start)))
        elif keyword in ("for", "select"):
            self._loop_head(outline, start)
        elif keyword == "function":
            name = self.skip(BLANKS).word()
            self.skip(_FUNCTION_PARENTHESES)
            outline.function(ScriptItem("function", [name or ""], self._span(start)))
        elif keyword == "case":
            outline.token("case")
            outline.item(ScriptItem("words", [self.skip(BLANKS).word() or ""], self._span(start)))
            if self._skip_in():
                outline.token("in")
            self._case_patterns(outline)
        else:
            outline.token(keyword)

    def _skip_in(self) -> bool:
        found = _IN.match(self.text, self._gap_end())
        self.at = found.end() if found else self.at
        return found is not None

    def _gap_end(self) -> int:
        """Blank lines and comments may come next, unless a heredoc's body does."""
        found = (BLANKS if self._heredocs else GAP).match(self.text, self.at)
        return found.end() if found else self.at

    def _loop_head(self, outline: Outline, start: int) -> None:
        outline.token("while")
        self.skip(BLANKS)
        if not (self.text.startswith("((", self.at) and self._arithmetic_item(outline, self.at)):
            words = [self.word() or ""]
            if self._skip_in():
                while not self.text.startswith("#", self.skip(BLANKS).at) and (word := self.word()) is not None:
                    words.append(word)
            outline.item(ScriptItem("loop", words, self._span(start)))

    def _case_patterns(self, outline: Outline) -> None:
        if self.text.startswith("\n", self.skip(BLANKS).at) and self._heredocs:
            self.at += 1
            self._read_heredocs()
        start = self.at = self._gap_end()
        if _ESAC.match(self.text, start):
            return
        self.at += self.text.startswith("(", start)
        words = [self.skip(BLANKS).word() or ""]
        while self.text.startswith("|", self.skip(BLANKS).at):
            self.at += 1
            words.append(self.skip(BLANKS).word() or "")
        self.expect(")")
        outline.pattern(ScriptItem("words", words, self._span(start)))

    def _test_words(self) -> list[AnyWord]:
        words: list[AnyWord] = ["[["]
        while True:
            before, self.at = self.at, self._gap_end()
            if "#" in self.text[before : self.at]:  # a comment, or part of a regular expression
                self.problems.append("a # inside [[ ]] can be read in two ways")
            if _TEST_END.match(self.text, self.at):
                break
            if operator := _TEST_OPERATOR.match(self.text, self.at):
                self.at = operator.end()
                words.append(operator[0])
            elif (word := self.word()) is not None:
                words.append(word)
            else:
                break
        self.expect("]]")
        return [*words, "]]"]

    def _command(self, outline: Outline) -> None:
        text, start = self.text, self.at
        words: list[AnyWord] = []
        assignments: list[Assignment] = []
        redirects: list[Redirect] = []
        end = start
        while self.at < len(text):
            found = _PIECE.match(text, self.at)
            assert found
            self.at, kind = found.end(1), found.lastgroup
            if kind == "end":
                break
            if not words and (assignment := _ASSIGNMENT.match(text, self.at)):
                assignments.append(self._assignment(assignment))
            elif kind == "plain":
                words += found[kind].split()
                self.at += len(found[kind].rstrip())
            elif kind == "redirect":
                redirects.append(self._redirect(found))
            elif (word := self.word() if words else self._first_word()) is not None:
                words.append(word)
            else:
                break
            end = self.at
        if end == start:
            self.problems.append(f"{text[start : start + 1]!r} is out of place")
            self.at += 1
        elif words or assignments or not outline.redirect_group(redirects):
            outline.item(ScriptItem("command", words, (self.offset + start, self.offset + end), assignments, redirects))

    def _first_word(self) -> AnyWord | None:
        start = self.at
        word = self.word()
        if "\\\n" in (source := self.text[start : self.at]) and _NO_PROGRAM.match(source.replace("\\\n", "")):
            self.problems.append("a line continuation splits the first word")
        return word

    def _assignment(self, found: re.Match[str]) -> Assignment:
        name, subscript, plus = found.groups()
        self.at = found.end()
        value: AnyWord
        if self.text.startswith("(", self.at):
            draft = WordBuilder()
            self.array(draft)
            value = draft.word()
        else:
            value = self.word() or ""
        index = self.inner(subscript, found.start(2)).expandable() if subscript else ""
        if isinstance(index, Word) and index.scripts:
            value = value if isinstance(value, Word) else Word(value, (), ())
            value = Word(value.template, value.parts, [*index.scripts, *value.scripts])
        return Assignment(name, value, bool(plus))

    def _redirect(self, found: re.Match[str]) -> Redirect:
        operator, begin, self.at = found["operator"] or found["redirect"], self.at, found.end()
        if self.text[begin] == "{" and _PATH_VARIABLE.match(found["redirect"]):
            self.problems.append("a redirect sets the PATH")
        start = self.skip(BLANKS).at
        target = None if self.text.startswith("#", start) else self.word()
        if target is None:
            self.problems.append(f"nothing follows {operator}")
        redirect = Redirect(operator, target or "", self._span(begin))
        if operator in ("<<", "<<-") and target is not None:
            source = self.text[start : self.at].replace("\\\n", "")
            delimiter = target if isinstance(target, str) else re.sub(r"""\\(.)|['"]""", r"\1", source)
            self._heredocs.append((redirect, delimiter, not _QUOTING.search(source)))
        return redirect

    def _read_heredocs(self) -> None:
        pending, self._heredocs = self._heredocs, []
        for redirect, delimiter, expands in pending:
            start = self.at
            body = self.text[start : self._skip_body(delimiter, expands, tabs=redirect.operator == "<<-")]
            redirect.target = self.inner(body, start).expandable() if expands else body

    def _skip_body(self, delimiter: str, joins_lines: bool, *, tabs: bool) -> int:
        """Move past the closing line, and return where the body ends."""
        text = self.text
        # No line can close it before the delimiter's first appearance, unless two are joined.
        first = text.find(delimiter, self.at, self.at + _FARTHEST_JUMP)
        if first > 0 and not (joins_lines and text.find("\\\n", self.at, first) >= 0):
            self.at = text.rfind("\n", self.at, first) + 1 or self.at
        while self.at < len(text) and (found := (_JOINED_LINE if joins_lines else _LINE).match(text, self.at)):
            line = found[0].replace("\\\n", "")
            line = line.lstrip("\t") if tabs else line
            self.at = min(found.end() + 1, len(text))
            if line == delimiter:
                return found.start()
            # In a substitution, bash also ends the body at a line such as `EOF)`.
            if self._nested and line.startswith(delimiter) and ")" in line[len(delimiter) :]:
                self.at = found.end() - len(line) + len(delimiter)
                return found.start()
        self.problems.append(f"the heredoc is never closed by {delimiter[:40]}")
        return len(text)
