"""The steps that fill in fields: those of a form, an agent's questions and an MCP server's request. Free of I/O."""

from collections.abc import Sequence
from typing import Any

from permission_system.console.fields import ask_answers, ask_fields
from permission_system.console.lines import Line, clipped, fact, prose, quoted
from permission_system.console.steps import Flow, Keys, Menu, TextEntry
from permission_system.inbox.form_models import Form, FormField
from permission_system.inbox.models import AskAnswer, AskQuestion

_OWN_WORDS = "Something else…"
_LEFT_OUT = "(leave out)"


def for_form(form: Form, values: dict[str, Any], fault: str | None = None) -> Flow[bool]:
    """True to submit `values`, which start as a draft; False to dismiss the form."""
    choices = {"y": "fill it in", "n": "dismiss"}
    while True:
        key = yield Keys(choices, "Do you want to fill in this form?", about=problem(fault))
        if key == "n":
            return False
        while key and (yield from fill(form.fields, values)):
            if (yield review(form.fields, values)) == "y":
                return True
            if not form.fields:
                break


def ask(question: AskQuestion) -> Flow[AskAnswer]:
    fields = ask_fields(question)
    values: dict[str, Any] = {}
    while True:
        if (yield from fill(fields, values, own_words=True)) and (
            len(fields) == 1 or (yield review(fields, values)) == "y"
        ):
            return AskAnswer(answers=ask_answers(question, values))


def fill(
    fields: Sequence[FormField], values: dict[str, Any], notes: Sequence[Line] = (), *, own_words: bool = False
) -> Flow[bool]:
    """Changes `values` one field at a time. Escape goes back a field, and from the first gives False."""
    index = 0
    while 0 <= index < len(fields):
        field = fields[index]
        place = [fact(f"{index + 1} of {len(fields)}")] if len(fields) > 1 else []
        about = [*notes, *place, *prose(field.label or field.key, "bold")]
        value = values.get(field.key, field.default)
        value = yield from (
            _typed(field, value, about) if field.kind == "input" else _picked(field, value, about, own_words)
        )
        if value == "":
            values.pop(field.key, None)
        elif value is not None:
            values[field.key] = value
        index += -1 if value is None else 1
    return index >= 0


def review(fields: Sequence[FormField], values: dict[str, Any]) -> Keys:
    about = [
        quoted(("class:key", clipped(field.label or field.key, 50) + " "), ("bold", _shown(values.get(field.key))))
        for field in fields
    ]
    return Keys({"y": "send", "e": "change it"}, "Do you want to send this?", about=about)


def problem(fault: str | None) -> list[Line]:
    return [fact("Problem", ("class:removed", fault))] if fault else []


def _typed(field: FormField, value: Any, about: Sequence[Line]) -> Flow[Any]:
    def check(text: str) -> str | None:
        return "This needs an answer." if field.required and not text.strip() else None

    return (yield TextEntry("Answer", about, value if isinstance(value, str) else "", check))


def _picked(field: FormField, value: Any, about: Sequence[Line], own_words: bool) -> Flow[Any]:
    """The value; "" to leave the field out, or None to go back."""
    multi = field.kind == "multiselect"
    choices: Sequence[Any] = (True, False) if field.kind == "confirm" else field.options
    optional = not (field.required or multi or field.default is not None)
    labels = [*map(_shown, choices), *([_OWN_WORDS] if own_words else [_LEFT_OUT] * optional)]
    before = [index for index, each in enumerate(choices) if each in (value if isinstance(value, list) else [value])]
    menu = Menu(about, labels, multi, before[0] if before else 0 if multi else None, set(before if multi else ()))
    while (chosen := (yield menu)) is not None:
        picked = [choices[index] for index in chosen if index < len(choices)]
        if len(picked) == len(chosen) and (picked or not field.required):
            return picked if multi else picked[0]
        if chosen and not own_words:
            return ""
        if chosen and (text := (yield from _typed(field, ", ".join([*picked, ""]), about))) is not None:
            return text
    return None


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return ", ".join(value) if isinstance(value, list) else value or "-"
