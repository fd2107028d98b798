"""A call's arguments as a person edits them: one at a time, as text."""

import json
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from permission_system.inbox.models import ApprovalQuestion
from permission_system.ledger.models import parse_json


def is_nested(question: ApprovalQuestion) -> bool:
    """Whether its input only names an MCP server's tool, and holds that tool's arguments."""
    return question.tool == "mcp" and isinstance(question.input.get("arguments"), dict)


def arguments_of(question: ApprovalQuestion) -> dict[str, Any]:
    """Those that can be edited."""
    if not question.can_edit:
        return {}
    return dict(question.input["arguments"] if is_nested(question) else question.input)


def input_with(question: ApprovalQuestion, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The whole input, with other values for some arguments."""
    arguments = {**arguments_of(question), **changes}
    return {**question.input, "arguments": arguments} if is_nested(question) else arguments


def read_change(question: ApprovalQuestion, text: str) -> dict[str, Any]:
    """From `NAME=VALUE`. Text stays text, and any other value is JSON. Raises ValueError."""
    name, equals, value = text.partition("=")
    arguments, name = arguments_of(question), name.strip()
    if not question.can_edit:
        raise ValueError("this agent cannot run an edited call")
    if not equals or name not in arguments:
        raise ValueError(f"write NAME=VALUE, where NAME is one of: {', '.join(list(arguments)[:20])}")
    return {name: value if isinstance(arguments[name], str) else exact_json(value)}


def exact_json(text: str | bytes) -> Any:
    """Raises ValueError, also for a number that would arrive rounded."""
    with suppress(json.JSONDecodeError, RecursionError):
        json.loads(text, parse_float=_unrounded, parse_constant=_unrounded)
        return parse_json(text)
    raise ValueError("the value must be JSON, such as 12, true, [1, 2] or text in double quotes")


def _unrounded(digits: str) -> None:
    if not (Decimal(digits).is_finite() and Decimal(repr(float(digits))) == Decimal(digits)):
        raise ValueError(f"the number {digits[:40]} cannot be sent exactly")
