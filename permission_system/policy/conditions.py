"""The `when` of a rule: an expression in CEL about a call. It is true, false, or cannot be evaluated."""

import json
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from permission_system.policy.arguments import as_json
from permission_system.policy.shell.languages import sql_effect

if TYPE_CHECKING:
    from cel_expr_python import cel

_CONDITIONS_KEPT = 4096

# CEL's own `==` calls "1" and 1 unequal, and a tool may then take the text for the number. Ours has no answer for them.
_EQUALITY = {"_==_": operator.eq, "_!=_": operator.ne}
_NUMBERS = ["int", "uint", "double"]
_OTHERS = ["string", "bool", "list<dyn>", "map<dyn,dyn>", "timestamp", "duration"]
_COMPARABLE = [
    *product(_NUMBERS, _NUMBERS),
    *((each, each) for each in _OTHERS),
    *((each, "null") for each in [*_NUMBERS, *_OTHERS, "null"]),
    ("type<~A>", "type<~B>"),
]
# `in` cannot be replaced in that way, so `input.a in [1, 2]` is rewritten to use `==`.
_STRING = r"""\"(?:\\.|[^"\\])*+\"|'(?:\\.|[^'\\])*+'"""
_LIST = rf"\[(?:{_STRING}|[\w\s.,-])*+](?!\s*[+.\[])"
_IN_LIST = re.compile(rf"{_STRING}|(?:^|(?<=[(,&|?:]))\s*+([\w.]++)\s++in\s++({_LIST})")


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
    strict = _IN_LIST.sub(lambda found: f"{found[2]}.exists(_, {found[1]} == _)" if found[1] else found[0], condition)
    return _environment().compile(strict)


@cache
def _environment() -> "cel.Env":
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    overloads = {name: [f"{name}({one},{other})" for one, other in _COMPARABLE] for name in _EQUALITY}
    overloads["sqlEffect"] = ["sqlEffect(string)"]
    functions: dict[str, Callable[..., object]] = {**_EQUALITY, "sqlEffect": sql_effect}
    declared = [
        {
            "name": name,
            "overloads": [
                {"id": each, "signature": each, "return": "bool" if name in _EQUALITY else "string"}
                for each in signatures
            ],
        }
        for name, signatures in overloads.items()
    ]
    config = {"stdlib": {"exclude_functions": [{"name": name} for name in _EQUALITY]}, "functions": declared}
    text, objects = cel.Type.STRING, cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(json.dumps(config)),
        variables=dict.fromkeys(Subject._fields, objects) | {"agent": text, "tenant": text},
        extensions=[ext_strings.ExtStrings()],
        function_impls={each: functions[name] for name, signatures in overloads.items() for each in signatures},
    )
