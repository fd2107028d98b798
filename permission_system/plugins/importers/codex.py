"""Codex's `.rules` files. They are Starlark, whose syntax is Python's. The strictest rule that matches wins."""

import ast
import itertools
import math
import re
import shlex
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from permission_system.plugins.importers import expect_texts
from permission_system.plugins.importers.draft import Draft
from permission_system.policy.verdict import STRICTNESS, Action, PolicyError

_ACTIONS: dict[str, Action] = {"allow": "allow", "prompt": "ask", "forbidden": "deny", "deny": "deny"}
_PARAMETERS = {
    "prefix_rule": ("pattern", "decision", "match", "not_match", "justification"),
    "network_rule": ("host", "protocol", "decision", "justification"),
    "host_executable": ("name", "paths"),
}
_NOT_PLAIN = re.compile(r"""[\s*?'"\\]|^$|^~|\$\{?HOME""")
_MOST_STEPS = 100_000
_MOST_PREFIXES = 20_000


class _StarlarkCall(NamedTuple):
    line: int
    function: str
    arguments: dict[str, Any]

    @property
    def action(self) -> Action:
        decision = self.arguments.get("decision", "allow")
        if not isinstance(decision, str) or decision not in _ACTIONS:
            raise PolicyError(
                f'line {self.line}: the decision is {decision!r}. Write "allow", "prompt" or "forbidden".'
            )
        return _ACTIONS[decision]


def convert(text: str, notes: list[str]) -> dict[str, Any]:
    draft, room = Draft(notes), _MOST_PREFIXES
    for call in sorted(_calls(text), key=lambda call: STRICTNESS[call.action]):
        reason = str(call.arguments.get("justification") or "")
        if call.function == "prefix_rule":
            choices = _choices(call)
            if (room := room - math.prod(map(len, choices))) < 0:
                raise PolicyError(f"line {call.line}: the rules name more than the limit of 20,000 commands.")
            for words in itertools.product(*choices):
                _add_prefix(draft, words, call.action, reason)
        elif call.function == "network_rule":
            host = str(call.arguments.get("host"))
            if call.action != "allow":
                draft.add("web_fetch", f"domain:{host}", call.action, reason)
            draft.leave_out(f"network_rule for {host}", "only Codex's sandbox sees where a command connects")
    return draft.policy()


def _choices(call: _StarlarkCall) -> list[list[str]]:
    pattern = call.arguments.get("pattern")
    if not isinstance(pattern, list) or not pattern or [] in pattern:
        raise PolicyError(f"line {call.line}: the pattern must be a list of words.")
    where = f"line {call.line}: each choice in a pattern"
    return [[each] if isinstance(each, str) else expect_texts(each, where) for each in pattern]


def _add_prefix(draft: Draft, words: tuple[str, ...], action: Action, reason: str) -> None:
    source = shlex.join(words)
    if action == "allow" and any(map(_NOT_PLAIN.search, words)):
        draft.leave_out(source, "a word with a space, a quote, a wildcard or ~ would match other commands here")
        return
    # `?` stands in for a plain `*`.
    pattern = " ".join(shlex.quote(word) if re.search(r"""['"\\]""", word) else word for word in words)
    draft.add("bash", pattern.replace("*", "?") + " *", action, reason)
    # Codex hands a line that it cannot split to the shell, and matches it in this form.
    if action != "allow" and len(words) == 3 and words[0].endswith("sh") and words[1] in ("-c", "-lc"):
        draft.add_command(source, words[2], action, reason)


def _calls(text: str) -> list[_StarlarkCall]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes, which Starlark leaves as they are
            tree = ast.parse(text)
        return list(_Starlark().run(tree.body))
    except SyntaxError as error:
        raise PolicyError(f"line {error.lineno or 1}: not a valid rules file: {error.msg}.") from error
    except (RecursionError, MemoryError, ValueError) as error:
        raise PolicyError("not a valid rules file: it is nested too deeply, or is not text.") from error


class _Starlark:
    """Understands rules, variables, `+` and `for`. Other code is refused, since it might hide a forbidding rule."""

    def __init__(self) -> None:
        self._variables: dict[str, Any] = {}
        self._steps = 0

    def run(self, statements: list[ast.stmt]) -> Iterator[_StarlarkCall]:
        for statement in statements:
            self._spend(1, statement)
            match statement:
                case ast.Expr(ast.Call(ast.Name(name), ordered, named)) if name in _PARAMETERS:
                    given = [*zip(_PARAMETERS[name], ordered, strict=False), *((k.arg, k.value) for k in named)]
                    arguments = {str(key): self._value(value) for key, value in given}
                    if arguments.keys() - _PARAMETERS[name] or len(arguments) != len(ordered) + len(named):
                        takes = ", ".join(_PARAMETERS[name])
                        raise PolicyError(f"line {statement.lineno}: {name} takes only {takes}, each once.")
                    yield _StarlarkCall(statement.lineno, name, arguments)
                case ast.Assign([ast.Name(name)], value):
                    self._variables[name] = self._value(value)
                case ast.For(ast.Name(name), values, body, []) if isinstance(items := self._value(values), list):
                    for item in items:
                        self._variables[name] = item
                        yield from self.run(body)
                case ast.Expr(ast.Constant()) | ast.Pass():
                    pass
                case _:
                    raise _not_understood(statement)

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(str() | None as value):
                return value
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item) for item in items]
            case ast.Name(name) if name in self._variables:
                return self._variables[name]
            case ast.BinOp(left, ast.Add(), right):
                first, second = self._value(left), self._value(right)
                if type(first) is type(second) and first is not None:
                    self._spend(len(first) + len(second), node)
                    return first + second
        raise _not_understood(node)

    def _spend(self, steps: int, node: ast.stmt | ast.expr) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise PolicyError(f"line {node.lineno}: the file takes more than the limit of 100,000 steps to read.")


def _not_understood(node: ast.stmt | ast.expr) -> PolicyError:
    code = ast.unparse(node).partition("\n")[0][:60]
    return PolicyError(f"line {node.lineno}: cannot work out `{code}`. Write it as plain prefix_rule calls.")
