"""Running a call as a person has edited it: exactly as it was judged, or not at all."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import ValidationError

from permission_system.adapters.common import ToolCall
from permission_system.policy.arguments import as_json
from permission_system.session import Session

EDIT_AND_NOTE: dict[str, Any] = {"can_edit": True, "can_note": True}  # as options of `Session.authorize`


class UnfitEdit(Exception):
    """The tool cannot take the edited input. The message is for the model."""

    def __init__(self, cause: str = "the tool would not run that input as it stands") -> None:
        super().__init__(f"The user edited this call, and it did not run: {cause}.")

    @classmethod
    def invalid(cls, error: ValidationError, *place: str) -> Self:
        """It leaves the values out, which may be secrets."""
        return cls("; ".join(f"{'.'.join(map(str, (*place, *each['loc'])))}: {each['msg']}" for each in error.errors()))


def edited_arguments(call: ToolCall, edited: Mapping[str, Any]) -> dict[str, Any]:
    """The tool's own arguments in a call's edited input. Those of an MCP call are one part of it."""
    if call.tool != "mcp" or call.input.keys() != {"server", "tool", "arguments"}:
        return dict(edited)
    arguments = edited.get("arguments")
    if not isinstance(arguments, Mapping) or {**call.input, "arguments": arguments} != edited:
        raise UnfitEdit("only the arguments of an MCP call can be changed")
    return dict(arguments)


def check_unchanged(edited: Mapping[str, Any], about_to_run: ToolCall) -> None:
    if as_json(about_to_run.input) != as_json(edited):
        raise UnfitEdit


def check_validated(session: Session, edited: Mapping[str, Any], about_to_run: ToolCall) -> None:
    """Validation may fill in the defaults of what the edit left out, unless a rule denies the call with those."""
    judged, actual = as_json(edited), as_json(about_to_run.input)
    if actual != judged and (not _is_within(judged, actual) or session.check_call(*about_to_run).action == "deny"):
        raise UnfitEdit


def with_remark(result: str, remark: str) -> str:
    return f"{result}\n\n{remark}" if result else remark


def _is_within(part: Any, whole: Any) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and _is_within(each, whole[key]) for key, each in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) == len(whole) and all(map(_is_within, part, whole))
    return bool(part == whole)
