"""Filling in an agent's questions or a form, one field at a time, by buttons and replies; and adding to an allow.

A draft is kept in memory only, since what a person gives to an MCP server may be stored nowhere.
"""

import re
import secrets
from collections.abc import Sequence
from typing import Any

from permission_system.console.fields import ask_fields, mcp_fields
from permission_system.errors import Refusal
from permission_system.inbox.arguments import input_with, read_change
from permission_system.inbox.checks import check_answer
from permission_system.inbox.form_models import Form, FormField
from permission_system.inbox.models import Answer, ApprovalQuestion, AskQuestion, McpQuestion, Prompt
from permission_system.ledger.models import refusing
from permission_system.plugins.chat.messages import LONGEST_BUTTON, Button, cut_line

MOST_BUTTONS = 20  # further options are chosen by replying with their number

_ADDITION = re.compile(r"(?is)(edit|note|times):\s*(.+)")


def fields_of(item: Prompt | Form) -> Sequence[FormField] | None:
    """None if there is nothing to fill in, or more than a flat form can hold."""
    if isinstance(item, Form):
        return item.fields
    if isinstance(item.question, AskQuestion):
        return ask_fields(item.question)
    if isinstance(item.question, McpQuestion) and item.question.requested_schema is not None:
        return mcp_fields(item.question)
    return None


def in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return ", ".join(value) if isinstance(value, list) else str(value)


class AllowDraft:
    """What replies have added to an allow: an edit, a note or a count. Only its button sends it."""

    def __init__(self) -> None:
        self.changes: dict[str, Any] = {}
        self.answer = Answer.allow()
        self.version = "0"

    def reply(self, prompt: Prompt, text: str) -> bool:
        """False if the text is no such addition. Refuses one that the prompt does not take."""
        question, found = prompt.question, _ADDITION.fullmatch(text)
        if not (found and isinstance(question, ApprovalQuestion)):
            return False
        word, rest = found[1].lower(), found[2]
        with refusing("invalid_answer", "Nothing was done"):
            changes = self.changes | (read_change(question, rest) if word == "edit" else {})
            if word == "times" and not (rest.isdecimal() and len(rest) < 10):
                raise ValueError("write a number, as in times: 3")
            answer = Answer.allow(
                input=input_with(question, changes) if changes else None,
                note=rest if word == "note" else self.answer.note,
                uses=int(rest) if word == "times" else self.answer.uses,
            )
            check_answer(prompt, answer)
        self.changes, self.answer, self.version = changes, answer, secrets.token_hex(6)
        return True


class FormDraft:
    """The values given so far. With `own_words`, as for an agent's questions, any text will do for an option."""

    def __init__(self, fields: Sequence[FormField], *, own_words: bool) -> None:
        self.fields = fields
        self.own_words = own_words
        self.values: dict[str, Any] = {}
        self.at = 0
        self.version = "0"  # the Send button carries it, so that it sends only the values that it was shown with

    @property
    def field(self) -> FormField | None:
        """The one to fill in next."""
        return self.fields[self.at] if self.at < len(self.fields) else None

    @property
    def needs_no_review(self) -> bool:
        """The answer to an agent's only question goes as soon as it is given."""
        return self.own_words and len(self.fields) == 1 and self.field is None

    def buttons(self) -> list[list[Button]]:
        """Each names its field and what it sets, so that a second tap changes nothing more."""
        again = [Button("Start again", "reset")] if self.at else []
        if not (field := self.field):
            return [[Button("Send", f"send:{self.version}"), *again]]
        is_multi, rows = field.kind == "multiselect", []
        for number, choice in enumerate(_choices(field)[:MOST_BUTTONS]):
            verb, mark = ("untick", "☑ ") if choice in self._ticked() else ("tick", "☐ ") if is_multi else ("pick", "")
            label = in_words(choice) if field.kind == "confirm" else f"{mark}{number + 1}. {choice}"
            rows.append([Button(cut_line(label, LONGEST_BUTTON), f"{verb}:{self.at}:{number}")])
        if is_multi:
            again.insert(0, Button("Done", f"next:{self.at}"))
        elif field.default is not None or not field.required:
            again.insert(0, Button("Skip" if field.default is None else "Keep the default", f"next:{self.at}"))
        return [*rows, again] if again else rows

    def tap(self, verb: str, at: str = "", number: str = "") -> None:
        if verb == "reset":
            self.values, self.at = {}, 0
            self._changed()
        elif not (field := self.field) or at != str(self.at):
            return
        elif verb == "next":
            if (
                field.required
                and not self.values.get(field.key)
                and (field.key in self.values or field.default is None)
            ):
                raise Refusal("invalid_answer", "This needs an answer")
            self._advance()
        elif (choice := _numbered(field, number, 0)) is not None:
            if verb == "pick":
                self._advance(choice)
            else:
                ticked = self._ticked() | {choice} if verb == "tick" else self._ticked() - {choice}
                self.values[field.key] = [each for each in field.options if each in ticked]
                self._changed()

    def reply(self, text: str) -> None:
        if not (field := self.field):
            raise Refusal("invalid_answer", "Everything is filled in. Tap Send, or Start again")
        words = [each.strip() for each in text.split(",")] if field.kind == "multiselect" else [text]
        by_number = not self.own_words or len(field.options) > MOST_BUTTONS  # else "2" may be the person's own answer
        chosen = [_named(field, word, by_number) for word in words]
        if None not in chosen:
            self._advance(list(dict.fromkeys(chosen)) if field.kind == "multiselect" else chosen[0])
        elif field.kind == "input" or self.own_words:
            self._advance(text)
        else:
            raise Refusal("invalid_answer", "That is none of the options. Tap one, or reply with its number")

    def _ticked(self) -> set[str]:
        field = self.fields[self.at]
        return set(self.values.get(field.key, field.default) or ()) if field.kind == "multiselect" else set()

    def _advance(self, value: Any = None) -> None:
        if value is not None:
            self.values[self.fields[self.at].key] = value
        self.at += 1
        self._changed()

    def _changed(self) -> None:
        self.version = secrets.token_hex(6)


def _choices(field: FormField) -> Sequence[Any]:
    return (True, False) if field.kind == "confirm" else field.options


def _numbered(field: FormField, number: str, first: int) -> Any:
    return {str(index): each for index, each in enumerate(_choices(field), first)}.get(number)


def _named(field: FormField, word: str, by_number: bool) -> Any:
    alike = [each for each in _choices(field) if in_words(each).casefold() == word.casefold()]
    if word in alike or len(alike) == 1:
        return word if word in alike else alike[0]
    return _numbered(field, word, 1) if by_number else None
