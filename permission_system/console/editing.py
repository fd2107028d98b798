"""The steps by which a person edits a call's arguments before allowing it. Free of I/O."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from permission_system.console import cards
from permission_system.console.lines import fact
from permission_system.console.steps import Flow, Keys, Menu, TextEntry
from permission_system.inbox.arguments import arguments_of, exact_json, input_with
from permission_system.inbox.models import ApprovalQuestion
from permission_system.policy.arguments import same_json
from permission_system.text import one_line

CheckEdit = Callable[[Mapping[str, Any]], str | None]

_LONGEST_VALUE = 20_000


def edited_input(question: ApprovalQuestion, check: CheckEdit) -> Flow[dict[str, Any] | None]:
    """The whole input, once the person has seen their changes and allowed them. None if they go back."""
    original = arguments_of(question)
    changes: dict[str, Any] = {}
    while True:
        changes |= yield from _one_change(original | changes)
        changes = {name: value for name, value in changes.items() if not same_json(value, original[name])}
        if not changes:
            return None
        input, about = input_with(question, changes), cards.changed(changes)
        choices = {"y": "allow as edited", "c": "change more", "u": "undo it"}
        if objection := check(input):
            about.append(fact("Problem", ("class:removed", objection)))
            del choices["y"]
        if (key := (yield Keys(choices, about=about))) != "c":
            return input if key == "y" else None


def _one_change(arguments: dict[str, Any]) -> Flow[dict[str, Any]]:
    names = list(arguments)
    if (chosen := [0] if len(names) == 1 else (yield Menu([fact("Change")], names))) is None:
        return {}
    name = names[chosen[0]]
    value = arguments[name]
    is_plain = isinstance(value, str) and one_line(value) == value  # an entry holds one line, and hides nothing
    text = value if is_plain else json.dumps(value, ensure_ascii=False)
    text = text if one_line(text) == text else json.dumps(value)
    if len(text) > _LONGEST_VALUE:
        yield Keys({"u": "back"}, "This is too long to edit here. Use the page, or `permission-system answer --input`.")
        return {}
    about = [fact("Change", ("bold", name), ("class:dim", "" if is_plain else " · as JSON"))]
    if (typed := (yield TextEntry("Value", about, text, lambda it: None if is_plain else _fault(it)))) is None:
        return {}
    return {name: typed if is_plain else exact_json(typed)}


def _fault(text: str) -> str | None:
    try:
        exact_json(text)
    except ValueError as error:
        return f"{str(error)[:1].upper()}{str(error)[1:]}."
    return None
