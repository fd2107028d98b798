"""A framework's tool call, in the terms that the policy reads."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python


class ToolCall(NamedTuple):
    tool: str
    input: Mapping[str, Any]


def mcp_call(server: str | None, tool: str, arguments: Mapping[str, Any]) -> ToolCall:
    return ToolCall("mcp", {"server": server, "tool": tool, "arguments": arguments})


def as_json(value: Any) -> Any:
    """A copy of Python arguments in which paths and bytes are text, so that the rules on files see them."""
    match value:
        case os.PathLike():
            return as_json(os.fspath(value))
        case bytes():
            return value.decode(errors="backslashreplace")
        case Mapping():
            return {str(key): as_json(each) for key, each in value.items()}
        case list() | tuple() | set() | frozenset():
            return [as_json(each) for each in value]
        case Iterator():  # reading it would use it up
            return repr(value)
    return to_jsonable_python(value, fallback=repr, inf_nan_mode="strings", bytes_mode="base64")
