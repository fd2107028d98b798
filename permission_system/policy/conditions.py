"""The `when` of a rule: an expression in CEL about a call. It is true, false, or cannot be evaluated."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from permission_system.policy.arguments import as_json
from permission_system.policy.shell.languages import sql_effect

if TYPE_CHECKING:
    from cel_expr_python import cel

_CONDITIONS_KEPT = 4096

# CEL's own `==` calls "1" and 1 unequal, and a tool may then take the text for the number. Ours has no answer for them.
_NUMBERS = ["int", "uint", "double"]
_OTHERS = ["string", "bool", "list<dyn>", "map<dyn,dyn>", "timestamp", "duration"]
_COMPARABLE = [
    *product(_NUMBERS, _NUMBERS),
    *((each, each) for each in _OTHERS),
    *((each, "null") for each in [*_NUMBERS, *_OTHERS, "null"]),
    ("type<~A>", "type<~B>"),
]
# CEL's `in` cannot be replaced in that way, so `a in b` is rewritten as a call of this function.
_IS_IN = "_isIn"
_TOKEN = r"""(?sx) //[^\n]*+
    | [bB]?[rR] (?P<raw>"{3}|'{3}|["']) .*? (?P=raw)
    | [bB]? (?P<quote>"{3}|'{3}|["']) (?:\\.|[^\\])*? (?P=quote)
    | `[^`]*+` | \w++ | && | \|\| | [<>=!]= | ."""
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
_RELATIONS = ("in", "==", "!=", "<", "<=", ">", ">=")
_LOOSER = (",", "?", ":", "&&", "||")  # what binds less tightly than a relation


class Subject(NamedTuple):
    """What a condition can name. An agent or a tenant with no name is ""."""

    input: Mapping[str, Any]
    agent: str
    tenant: str
    metadata: Mapping[str, Any]
    facts: Mapping[str, Any]


def problem_with(condition: str) -> str | None:
    """Why it cannot be used, as the rest of a sentence."""
    try:
        returns = _environment().compile(condition).return_type().name()
        _compiled(condition)
    except ImportError:
        return "needs the extra `conditions`. Install permission-system[conditions]"
    except (RuntimeError, TypeError) as error:
        found = re.search(r"<input>:-?\d+:(-?\d+): (.*?)(?: \(in container|$)", str(error), re.MULTILINE)
        cause = f"at character {found[1]}, {found[2]}" if found else str(error).partition("\n")[0]
        names = f". A condition can name {', '.join(Subject._fields)}" if "undeclared" in cause else ""
        return f"is not valid CEL: {cause}{names}"
    return None if returns in ("BOOL", "DYN") else "must be true or false, as `input.amount > 100` is"


def evaluate(conditions: Sequence[str], subject: Subject) -> tuple[bool | None, ...]:
    """None for each that cannot be evaluated."""
    input, agent, tenant, metadata, facts = subject
    variables = {
        "input": as_json(input),
        "agent": agent,
        "tenant": tenant,
        "metadata": as_json(metadata) if metadata else {},
        "facts": as_json(facts) if facts else {},
    }
    activation = _environment().Activation(variables)
    outcomes = tuple([_outcome(condition, activation) for condition in conditions])
    if None in outcomes and (fitting := _in_64_bits(variables)) != variables:
        activation = _environment().Activation(fitting)
        outcomes = tuple([_outcome(condition, activation) for condition in conditions])
    return outcomes


def _in_64_bits(data: Any) -> Any:
    """CEL refuses all of an object that holds a larger integer. As bytes, only that value cannot be compared."""
    if isinstance(data, dict):
        return {key: _in_64_bits(item) for key, item in data.items()}
    if isinstance(data, list):
        return list(map(_in_64_bits, data))
    return b"?" if isinstance(data, int) and not -(2**63) <= data < 2**63 else data


def _outcome(condition: str, activation: "cel.Activation") -> bool | None:
    try:
        value = _compiled(condition).eval(activation).value()
    except RuntimeError:  # too many steps, or text that is not Unicode
        return None
    return value if isinstance(value, bool) else None


@lru_cache(_CONDITIONS_KEPT)
def _compiled(condition: str) -> "cel.Expression":
    tokens = (found[0] for found in re.finditer(_TOKEN, condition) if not found[0].startswith("//"))
    return _environment().compile(_with_strict_in(tokens))


def _with_strict_in(tokens: Iterator[str]) -> str:
    """Rewrites the tokens up to the bracket that closes them, or to their end."""
    done = relation = end = ""  # `relation` is the text since the last looser operator, and `end` what closes its call
    for token in tokens:
        if token in (*_RELATIONS, *_LOOSER, *_CLOSING):
            relation, end = relation + end, ""
        if token in _CLOSING:
            return done + relation + token
        if token in _LOOSER:
            done, relation = done + relation + token, ""
        elif token == "in":
            relation, end = f"{_IS_IN}({relation},", ")"
        else:
            relation += token + _with_strict_in(tokens) if token in _OPENING else token
    return done + relation + end


def _equal(one: object, other: object) -> bool:
    """Raises TypeError where the answer turns on values of different types, at any depth."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_equal, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_equal(item, other[key]) for key, item in one.items())
    types = {type(one), type(other)}
    if other is None or types == {int, float} or (len(types) == 1 and bytes not in types):
        return one == other
    raise TypeError("values of different types cannot be compared")


def _is_in(value: object, items: Collection[object]) -> bool:
    """An item of another type leaves it in doubt, unless some item is equal."""
    doubt = None
    for item in items:
        try:
            if _equal(value, item):
                return True
        except TypeError as error:
            doubt = error
    if doubt:
        raise doubt
    return False


@cache
def _environment() -> "cel.Env":
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    pairs = [f"{one},{other}" for one, other in _COMPARABLE]
    memberships = [f"{one},{many}" for one in (*_NUMBERS, *_OTHERS, "null") for many in ("list<dyn>", "map<dyn,dyn>")]
    # By name: the function, the types that it takes, and the type that it returns.
    functions: dict[str, tuple[Callable[..., object], list[str], str]] = {
        "_==_": (_equal, pairs, "bool"),
        "_!=_": (lambda one, other: not _equal(one, other), pairs, "bool"),
        _IS_IN: (_is_in, memberships, "bool"),
        "sqlEffect": (sql_effect, ["string"], "string"),
    }
    declared = []
    implementations: dict[str, Callable[..., object]] = {}
    for name, (function, takes, returns) in functions.items():
        signatures = [f"{name}({types})" for types in takes]
        overloads = [{"id": each, "signature": each, "return": returns} for each in signatures]
        declared.append({"name": name, "overloads": overloads})
        implementations.update(dict.fromkeys(signatures, function))
    config = {"stdlib": {"exclude_functions": [{"name": "_==_"}, {"name": "_!=_"}]}, "functions": declared}
    text, objects = cel.Type.STRING, cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(json.dumps(config)),
        variables=dict.fromkeys(Subject._fields, objects) | {"agent": text, "tenant": text},
        extensions=[ext_strings.ExtStrings()],
        function_impls=implementations,
    )
