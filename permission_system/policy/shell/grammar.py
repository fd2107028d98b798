"""Finds the structure of a command line, by parsing its outline with tree-sitter."""

from functools import cache, lru_cache
from itertools import count
from typing import TYPE_CHECKING

from permission_system.policy.shell.limits import TOO_SLOW, Budget
from permission_system.policy.shell.syntax import Group, Item, Redirect, Script, Shape
from permission_system.policy.verdict import Unreadable

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_ITEM = "x"
_OPENERS = {"(", "{", "if", "while", "until", "case"}
_CLOSERS = {")", "}", "fi", "done", "esac"}
_ENDS_A_COMMAND = _CLOSERS | {_ITEM}
_FOLLOWS_A_LIST = {"\n", "then", "elif", "else", "fi", "do", "done", "}", "esac"}
_SAME_AS = {"|&": "|", ";&": ";;", ";;&": ";;"}
_SHORT_OUTLINE = 200
_CHUNK = 4096


class Outline:
    """Collects the items of one script, and the tokens between them."""

    __slots__ = ("_budget", "_closed", "_items", "_negated", "_negates_group", "_open", "_redirects", "_tokens")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._tokens: list[str] = []
        self._items: list[Item] = []
        self._open: list[tuple[str, int]] = []
        self._closed = 0
        self._redirects: dict[int, list[Redirect]] = {}
        self._negated = self._negates_group = False

    @property
    def is_in_subshell(self) -> bool:
        return any(opener == "(" for opener, _ in self._open)

    def item(self, item: Item) -> None:
        self._budget.spend()
        self._items.append(item._replace(negated=True) if self._negated else item)
        self._tokens.append(_ITEM)
        self._negated = False

    def function(self, name: Item) -> None:
        self.item(name)
        self._tokens.append("()")

    def pattern(self, words: Item) -> None:
        self.item(words)
        self._tokens[-1] += ")"

    def token(self, token: str) -> None:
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
        outline = " ".join(self._tokens)
        shape = _short_shape(outline) if len(outline) <= _SHORT_OUTLINE else _shape(outline, self._budget)
        if shape is None:
            problems.append("it is not valid bash")
            shape = Group("sequence", range(len(self._items)))
        return Script(shape, self._items, self._redirects, self._negates_group)


class _Misread(Exception):
    """The tree holds something that no valid outline gives."""


@cache
def _language() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


@lru_cache(1024)
def _short_shape(outline: str) -> Shape | None:
    """Commands rarely repeat, but their outlines do."""
    return _shape(outline, Budget())


def _shape(outline: str, budget: Budget) -> Shape | None:
    from tree_sitter import Parser

    source = outline.encode()

    def read(offset: int, _: object) -> bytes:
        return b"" if budget.is_spent() else source[offset : offset + _CHUNK]

    root = Parser(_language()).parse(read).root_node
    if budget.is_spent():
        raise Unreadable(TOO_SLOW)
    if root.has_error:
        return None
    places = dict(zip((at for at, char in enumerate(outline) if char == _ITEM), count()))
    try:
        shape = _Converter(places, budget).convert(root)
    except _Misread:
        return None
    return None if places else shape


class _Converter:
    """Each item is taken out of `places` as it is met, so that none can be missed."""

    def __init__(self, places: dict[int, int], budget: Budget) -> None:
        self._places = places
        self._budget = budget

    def convert(self, node: "Node") -> Shape:
        self._budget.spend()
        match node.type:
            case "command" | "word" if node.end_byte - node.start_byte == 1 and node.start_byte in self._places:
                return self._places.pop(node.start_byte)
            case "program" | "compound_statement" | "do_group" | "case_item":
                return self._sequence(node.children)
            case "subshell":
                return Group("subshell", [self._sequence(node.children)])
            case "while_statement":
                return Group("loop", [self._sequence(node.children[:-1]), self.convert(node.children[-1])])
            case "list":
                return self._chain(node)
            case "if_statement":
                return self._if(node)
            case "pipeline":
                return Group("pipeline", [self.convert(child) for child in _stages(node)])
            case "case_statement":
                return Group("case", [self.convert(child) for child in node.named_children])
            case "function_definition":
                return Group("function", [self.convert(child) for child in node.named_children])
        raise _Misread

    def _sequence(self, nodes: "list[Node]") -> Shape:
        shapes: list[Shape] = []
        for node in nodes:
            if node.is_named:
                shapes.append(self.convert(node))
            elif node.type == "&" and shapes:
                shapes[-1] = Group("subshell", [shapes[-1]])
        return shapes[0] if len(shapes) == 1 else Group("sequence", shapes)

    def _chain(self, node: "Node") -> Shape:
        """The tree leans left as deeply as the chain is long, so this is a loop."""
        nodes, operators = [], []
        while node.type == "list":
            node, operator, right = node.children
            nodes.append(right)
            operators.append(operator.type)
        return Group("chain", [self.convert(each) for each in [node, *reversed(nodes)]], operators[::-1])

    def _if(self, node: "Node") -> Shape:
        sections: list[list[Node]] = []
        for child in node.children:
            for each in child.children if child.type in ("elif_clause", "else_clause") else [child]:
                if each.type in ("if", "then", "elif", "else"):
                    sections.append([])
                else:
                    sections[-1].append(each)
        return Group("if", [self._sequence(section) for section in sections])


def _stages(node: "Node") -> "list[Node]":
    stages, pending = [], [node]
    while pending:
        each = pending.pop()
        if each.type == "pipeline":
            pending += reversed(each.named_children)
        else:
            stages.append(each)
    return stages
