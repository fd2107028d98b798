"""Checks of what a person fills in, by a JSON Schema. Faults are put in plain words here, for every interface."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from permission_system.errors import Refusal
from permission_system.text import one_line

if TYPE_CHECKING:
    from jsonschema import ValidationError

_NUMBER = re.compile(r"[+-]?(?:\d{1,1000}(?:\.\d{0,1000})?|\.\d{1,1000})(?:[eE][+-]?\d{1,3})?", re.ASCII)
_DAY = r"\d{4}-\d\d-\d\d"
_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a JSON object",
    "null": "empty",
}
_RULES = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be greater than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have at least {} character{s}",
    "maxLength": "must have at most {} character{s}",
    "minItems": "needs at least {} choice{s}",
    "maxItems": "takes at most {} choice{s}",
    "uniqueItems": "must not repeat a choice",
    "pattern": "must match the pattern {}",
    "enum": "must be one of its options",
    "const": "must be one of its options",
    "additionalProperties": "has a field that was not asked for",
}
# The words for a format, its shape, and what raises ValueError if a text of that shape is still wrong.
_FORMATS: dict[str, tuple[str, str, Callable[[str], object]]] = {
    "email": ("an email address, such as ada@example.com", r"[^@\s]+@[^@\s.]+(\.[^@\s.]+)+", str),
    "uri": ("a whole address, such as https://example.com", r"[A-Za-z][\w+.-]*:\S+", str),
    "date": ("a date, such as 2030-12-31", _DAY, date.fromisoformat),
    "date-time": (
        "a date and time, such as 2030-12-31T18:00:00Z",
        _DAY + r"T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)",
        datetime.fromisoformat,
    ),
}


def read_number(text: str) -> int | float | str:
    """The number that a person typed, such as `04` or `.5`. Other text stays text, for the schema to object to.

    So does a fraction with more digits than a float holds: it would arrive rounded.
    """
    if not _NUMBER.fullmatch(text.strip()):
        return text
    exact = Decimal(text)
    if exact == int(exact):
        return int(exact)
    return float(exact) if Decimal(repr(float(exact))) == exact else text


def refuse_faults(what: str, faults: Mapping[str, str], labels: Mapping[str, str]) -> None:
    """Raise a `Refusal` if a field is wrong. Its message names the keys too, which a command line needs."""
    fields, sentences = {}, []
    for key, fault in faults.items():
        label = (labels.get(key) or key or "The answer")[:100]
        label = label if label[-1].isalnum() else f"“{label}”"
        is_its_key = label.lower().replace(" ", "_") == key.lower()
        fields[key] = f"{label} {fault}"
        sentences.append(f"{key if is_its_key else f'{label} ({key[:100]})' if key else label} {fault}")
    if faults:
        raise Refusal("invalid_answer", one_line(f"{what}: {'; '.join(sentences[:5])}"), fields)


def check_content(schema: dict[str, Any], content: dict[str, Any]) -> None:
    parts = schema.get("properties", {}).items()
    titles = {key: str(part.get("title", "")) for key, part in parts if isinstance(part, dict)}
    refuse_faults("The answer does not fit the prompt", faults_of(schema, content), titles)


def check_schema(schema: dict[str, Any]) -> None:
    import jsonschema  # slow to import, and only some prompts need it

    try:
        jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"its schema is not valid: {error.message}") from None


def faults_of(schema: dict[str, Any], content: dict[str, Any]) -> dict[str, str]:
    """What is wrong with each field, such as "is required", under its key; "" is the whole. No value is quoted."""
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    formats = jsonschema.FormatChecker(())
    for name in _FORMATS:
        formats.checks(name, ValueError)(lambda value, name=name: _has_format(name, value))
    dialect = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    validator = dialect(schema, registry=Registry(), format_checker=formats)  # an empty registry fetches no remote $ref
    faults: dict[str, str] = {}
    try:
        for error in validator.iter_errors(content):
            for path, fault in _faults(error):
                key = str(path[0]) if path else ""
                inner = ".".join(step for step in path[1:] if isinstance(step, str))
                faults.setdefault(key, f"has a part, {inner[:100]}, that {fault}" if inner else fault)
    except Unresolvable:
        raise ValueError("the prompt's schema refers to one that it does not hold") from None
    return faults


def _has_format(name: str, value: object) -> bool:
    _, shape, parse = _FORMATS[name]
    return not isinstance(value, str) or (len(value) <= 8192 and bool(re.fullmatch(shape, value) and parse(value)))


def _faults(error: "ValidationError") -> Iterator[tuple[list[str | int], str]]:
    path, rule = list(error.absolute_path), str(error.validator)
    limit: Any = error.validator_value
    value: Any = error.instance
    if rule == "required":
        missing = [[*path, key] for key in limit if key not in value] if isinstance(limit, list) else [path]
        yield from ((each, "is required") for each in missing)
    elif error.context:  # of "this or null", the first is the one that was meant
        meant = [each for each in error.context if each.validator != "type"] or error.context[:1]
        yield from [fault for each in meant for fault in _faults(each)][:1]
    elif rule != "multipleOf" or Fraction(str(value)) % Fraction(str(limit)):  # floats make 0.3 no multiple of 0.1
        yield path, _in_words(rule, limit, value)


def _in_words(rule: str, limit: Any, value: Any) -> str:
    if rule == "format":
        return f"must be {_FORMATS[limit][0]}"
    if rule == "type":
        names = limit if isinstance(limit, list) else [limit]
        if "number" in names and isinstance(value, str) and _NUMBER.fullmatch(value) and read_number(value) == value:
            return "has too many digits to arrive exactly"
        return "must be " + " or ".join(_TYPES.get(str(name), "of another type") for name in names)
    shown = limit if isinstance(limit, str) else json.dumps(limit)
    return _RULES.get(rule, "is not a value that is allowed").format(shown[:200], s="s" * (limit != 1))
