"""Finds the structure of a command line from its outline, such as `if x ; then x | x ; fi`."""

from collections.abc import Iterable
from functools import lru_cache

from permission_system.policy.shell.syntax import Budget, Group, Redirect, Script, ScriptItem, Shape

_ITEM = "x"
_OPENERS = {"(", "{", "if", "while", "until", "case"}
_CLOSERS = {")", "}", "fi", "done", "esac"}
_ENDS_A_COMMAND = _CLOSERS | {_ITEM}
_FOLLOWS_A_LIST = {"\n", "then", "elif", "else", "fi", "do", "done", "}", "esac"}
_SAME_AS = {"|&": "|", ";&": ";;", ";;&": ";;"}
_PATTERN = "x)"
_END = ""
_ENDS_A_LIST = {"then", "elif", "else", "do", ";;", _END} | _CLOSERS
_SHORT_OUTLINE = 100


class Outline:
    """Collects the items of one script, and the tokens between them."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._tokens: list[str] = []
        self._items: list[ScriptItem] = []
        self._open: list[tuple[str, int]] = []
        self._closed = 0
        self._redirects: dict[int, list[Redirect]] = {}
        self._negated = self._negates_group = False

    @property
    def is_in_subshell(self) -> bool:
        return bool(self._open) and any(opener == "(" for opener, _ in self._open)

    def item(self, item: ScriptItem, joiner: str = "") -> None:
        """`joiner` is the `&&`, `||`, `|` or `;` that follows it, if that has been read too."""
        self._budget.spend(2 if joiner else 1)
        item.negated, self._negated = self._negated, False
        self._items.append(item)
        self._tokens += (_ITEM, joiner) if joiner else (_ITEM,)

    def function(self, name: ScriptItem) -> None:
        self.item(name)
        self._tokens.append("()")

    def pattern(self, words: ScriptItem) -> None:
        self.item(words)
        self._tokens[-1] = _PATTERN

    def token(self, token: str) -> None:
        self._budget.spend()
        if token == "!":
            self._negated = not self._negated
            return
        if token in _FOLLOWS_A_LIST and self._tokens and self._tokens[-1] in _ENDS_A_COMMAND:
            self._tokens.append(";")
        if token in _OPENERS:
            self._budget.descend()
            self._open.append((token, len(self._items)))
            self._negates_group |= self._negated
            self._negated = False
        elif token in _CLOSERS and self._open:
            self._budget.depth -= 1
            self._closed = self._open.pop()[1]
        if token != "\n":
            self._tokens.append(_SAME_AS.get(token, token))

    def redirect_group(self, redirects: list[Redirect]) -> bool:
        """Give the redirects to the compound command that has just ended, if one has."""
        if not self._tokens or self._tokens[-1] not in _ENDS_A_COMMAND or not self._items:
            return False
        first = len(self._items) - 1 if self._tokens[-1] == _ITEM else min(self._closed, len(self._items) - 1)
        self._redirects.setdefault(first, []).extend(redirects)
        return True

    def script(self, problems: list[str]) -> Script:
        self._budget.depth -= len(self._open)
        shape = _cached_shape(tuple(self._tokens)) if len(self._tokens) <= _SHORT_OUTLINE else _shape(self._tokens)
        if shape is None:
            problems.append("it is not valid bash")
            shape = Group("sequence", range(len(self._items)))
        return Script(shape, self._items, self._redirects, self._negates_group)


def _shape(tokens: Iterable[str]) -> Shape | None:
    """None if the outline is not valid bash."""
    try:
        return _Parser(tokens).script()
    except _InvalidOutline:
        return None


_cached_shape = lru_cache(1024)(_shape)  # commands rarely repeat, but their outlines do


class _InvalidOutline(Exception):
    """A token stands where bash's grammar has no place for it."""


class _Parser:
    """Recursive descent over bash's grammar. Items are numbered in the order in which they are met."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._tokens = iter(tokens)
        self._next = next(self._tokens, _END)
        self._items = 0

    def script(self) -> Shape:
        shapes = self._commands()
        self._expect(_END)
        return _sequence(shapes)

    def _take(self, *tokens: str) -> str | None:
        taken = self._next
        if taken not in tokens:
            return None
        self._next = next(self._tokens, _END)
        return taken

    def _expect(self, *tokens: str) -> str:
        if (taken := self._take(*tokens)) is None:
            raise _InvalidOutline
        return taken

    def _item(self, token: str = _ITEM) -> int:
        self._expect(token)
        self._items += 1
        return self._items - 1

    def _commands(self) -> list[Shape]:
        shapes: list[Shape] = []
        while self._next not in _ENDS_A_LIST:
            shape = self._chain()
            separator = self._take(";", "&")
            shapes.append(Group("subshell", [shape]) if separator == "&" else shape)
            if not separator:
                break
        return shapes

    def _body(self, closer: str | None = None) -> Shape:
        """One command or more."""
        if not (shapes := self._commands()):
            raise _InvalidOutline
        if closer:
            self._expect(closer)
        return _sequence(shapes)

    def _chain(self) -> Shape:
        shapes, operators = [self._pipeline()], []
        while operator := self._take("&&", "||"):
            operators.append(operator)
            shapes.append(self._pipeline())
        return Group("chain", shapes, operators) if operators else shapes[0]

    def _pipeline(self) -> Shape:
        stages = [self._command()]
        while self._take("|"):
            stages.append(self._command())
        return Group("pipeline", stages) if len(stages) > 1 else stages[0]

    def _command(self) -> Shape:
        if self._next != _ITEM:
            return self._compound()
        item = self._item()
        return Group("function", [item, self._compound()]) if self._take("()") else item

    def _compound(self) -> Shape:
        match self._expect(*_OPENERS):
            case "(":
                return Group("subshell", [self._body(")")])
            case "{":
                return self._body("}")
            case "if":
                return self._if()
            case "case":
                return self._case()
            case _:
                return Group("loop", [self._body("do"), self._body("done")])

    def _if(self) -> Shape:
        sections = [self._body("then"), self._body()]
        while self._take("elif"):
            sections += [self._body("then"), self._body()]
        if self._take("else"):
            sections.append(self._body())
        self._expect("fi")
        return Group("if", sections)

    def _case(self) -> Shape:
        branches: list[Shape] = [self._item()]
        self._expect("in")
        while self._next == _PATTERN:
            branches.append(_sequence([self._item(_PATTERN), *self._commands()]))
            if not self._take(";;"):
                break
        self._expect("esac")
        return Group("case", branches)


def _sequence(shapes: list[Shape]) -> Shape:
    return shapes[0] if len(shapes) == 1 else Group("sequence", shapes)
