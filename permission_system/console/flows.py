"""The steps that lead from each kind of prompt to its answer, and that fill in a form. Free of I/O."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from permission_system.console import cards
from permission_system.console.cards import Card
from permission_system.console.editing import CheckEdit, edited_input
from permission_system.console.fields import ask_answers, ask_fields, mcp_content, mcp_fields
from permission_system.console.lines import Line, block, clipped, fact, prose, quoted
from permission_system.console.steps import Flow, Keys, Menu, TextEntry
from permission_system.errors import Refusal
from permission_system.inbox import models
from permission_system.inbox.arguments import arguments_of
from permission_system.inbox.checks import check_answer, check_pattern
from permission_system.inbox.form_models import Form, FormField
from permission_system.inbox.grant_model import MOST_USES
from permission_system.inbox.models import Answer, AskAnswer, AskQuestion, McpAnswer, PlanAnswer, RecoveryAnswer, Scope
from permission_system.ledger.models import parse_json
from permission_system.policy.grants import Asked
from permission_system.policy.offers import for_each_ask, narrow_offers
from permission_system.text import one_line

_OWN_WORDS = "Something else…"
_LEFT_OUT = "(leave out)"


def for_prompt(prompt: models.Prompt, card: Card, check_edit: CheckEdit = lambda input: None) -> Flow[models.AnyAnswer]:
    match prompt.question:
        case models.ApprovalQuestion() as approval:
            return _approval(approval, prompt.project, card, check_edit)
        case AskQuestion() as questions:
            return _ask(questions)
        case models.PlanQuestion():
            return _plan()
        case models.RecoveryQuestion(offers_continue_task=offered):
            return _recovery(offered)
        case models.McpQuestion() as elicitation:
            return _mcp(prompt, elicitation)


def _approval(question: models.ApprovalQuestion, project: str | None, card: Card, check: CheckEdit) -> Flow[Answer]:
    patterns, broad, note = cards.offered(question), False, ""
    while True:
        card.foot = [*cards.asking(question, patterns, broad=broad), *[fact("Note", ("", note))] * bool(note)]
        answer = None
        match key := (yield Keys(_approval_choices(question, project, broad), typed_after="ret")):
            case "y" | "n":
                answer = Answer.allow() if key == "y" else Answer.deny()
            case "r" if (reason := (yield TextEntry("Reason"))) is not None:
                answer = Answer.deny(reason.strip())
            case "t" if (text := (yield TextEntry("Note", text=note, check=_note_fault))) is not None:
                note = text.strip()
            case "c" if (input := (yield from edited_input(question, check))) is not None:
                answer = Answer.allow(input=input)
            case "b":
                patterns, broad = cards.offered(question), not broad
            case "e":
                patterns = (yield from _edit(question, project, patterns)) or patterns
            case "s" | "a" | "p":
                answer = yield from _grant(question, project, card, key, patterns, broad)
            case "x":
                answer = yield from _counted_grant(question, project, patterns, broad)
        if answer:
            return answer.model_copy(update={"note": note}) if note and answer.allowed else answer


def _grant(
    question: models.ApprovalQuestion, project: str | None, card: Card, key: str, patterns: list[str], broad: bool
) -> Flow[Answer | None]:
    is_hidden = not (card.foot_in_view or question.cwd is None)  # nobody grants what is off the screen
    if broad and is_hidden:
        if not (yield Keys({"y": "grant this"}, about=list(cards.granting(question, patterns, broad=True)))):
            return None
    elif is_hidden:
        if (edited := (yield from _edit(question, project, patterns))) is None:
            return None
        patterns = edited
    return _with_grant(question, key, patterns, broad)


def _counted_grant(
    question: models.ApprovalQuestion, project: str | None, patterns: list[str], broad: bool
) -> Flow[Answer | None]:
    def check(text: str) -> str | None:
        is_count = text.strip().isdecimal() and len(text) < 10 and 1 < int(text) <= MOST_USES
        return None if is_count else "Write a number from 2, which counts this call."

    if (text := (yield TextEntry("Times", check=check))) is None:
        return None
    scopes = {key: words for key, words in _approval_choices(question, project, broad).items() if key in "sap"}
    about = list(cards.granting(question, patterns, broad=broad))
    key = yield Keys(scopes, f"Allow this call and {int(text) - 1:,} more like it?", about=about)
    return _with_grant(question, key, patterns, broad, int(text)) if key else None


def _with_grant(
    question: models.ApprovalQuestion, key: str, patterns: list[str], broad: bool, uses: int | None = None
) -> Answer:
    scope: Scope = "project" if key == "p" else "session"
    edited = None if patterns == cards.offered(question) else patterns
    return Answer.allow(scope, edited, key == "a", broad=broad, uses=uses)


def _note_fault(text: str) -> str | None:
    return f"A note has at most {models.MAX_NOTE:,} characters." if len(text) > models.MAX_NOTE else None


def _approval_choices(question: models.ApprovalQuestion, project: str | None, broad: bool) -> dict[str, str]:
    choices = {"y": "allow once"}
    grants = broad or bool(cards.offered(question))
    exact = question.cwd is not None  # a pi subagent keeps its own grants, and only as it offered them
    if grants:
        choices["s"] = "session, this agent" if question.forwarding else "for the session"
    if grants and exact and question.forwarding:
        choices["a"] = "session, all agents"
    if grants and exact and project:
        choices["p"] = "project" if question.forwarding else "for the project"
    choices |= {"n": "deny", "r": "deny with a reason"}
    if grants and exact and not broad:
        choices["e"] = "edit the grant"
    if cards.broad_offers(question):
        choices["b"] = "narrow grant" if broad else "broad grant"
    if grants and question.can_count:
        choices["x"] = "N times"
    if arguments_of(question):
        choices["c"] = "change the call"
    if question.can_note:
        choices["t"] = "note"
    return choices


def _edit(question: models.ApprovalQuestion, project: str | None, patterns: Sequence[str]) -> Flow[list[str] | None]:
    """Each offer is edited once, however many asks share it."""
    edited, offers = [], narrow_offers(question.asks)
    current = dict(zip((each for each in question.asks if each.grant_pattern is not None), patterns, strict=True))
    for number, asks in enumerate(offers, 1):
        label, pattern = "Grant" if len(offers) == 1 else f"Grant {number}/{len(offers)}", current[asks[0]]
        check = partial(_pattern_fault, question, asks, project, one_line(pattern))
        if (text := (yield TextEntry(label, text=one_line(pattern), check=check))) is None:
            return None
        edited.append(pattern if text == one_line(pattern) else text.strip())
    return for_each_ask(question.asks, edited)


def _pattern_fault(
    question: models.ApprovalQuestion, asks: Sequence[Asked], project: str | None, shown: str, text: str
) -> str | None:
    if not text.strip():
        return "A pattern cannot be empty."
    try:
        for asked in asks if text != shown else ():
            check_pattern(question, asked, text.strip(), project)
    except ValueError as error:
        return f"{str(error).capitalize()}."
    return None


def _plan() -> Flow[PlanAnswer]:
    choices = {"y": "start", "r": "revise it", "n": "drop the plan"}
    while True:
        key = yield Keys(choices, "Do you want the agent to carry out this plan?", typed_after="r")
        if key in ("y", "n"):
            return PlanAnswer(action="start_execution" if key == "y" else "exit_plan")
        if key and (feedback := (yield from _feedback())) is not None:
            return PlanAnswer(action="revise_plan", **feedback)


def _recovery(offers_task: bool) -> Flow[RecoveryAnswer]:
    choices = {"y": "continue", **({"t": "continue for the whole task"} if offers_task else {}), "r": "revise"}
    while True:
        key = yield Keys(choices, "Do you want the agent to take that next step?", typed_after="r")
        if key in ("y", "t"):
            return RecoveryAnswer(action="continue" if key == "y" else "continue_task")
        if key and (feedback := (yield from _feedback())) is not None:
            return RecoveryAnswer(action="revise", **feedback)


def _feedback() -> Flow[dict[str, Any] | None]:
    text = yield TextEntry("Feedback")
    return None if text is None else {"feedback": text.strip()} if text.strip() else {}


def _mcp(prompt: models.Prompt, question: models.McpQuestion) -> Flow[McpAnswer]:
    schema = question.requested_schema
    choices = {"y": "accept" if schema is None else "fill it in", "n": "decline", "c": "cancel"}
    while True:
        key = yield Keys(choices, "Do you want to do as this server asks?")
        if key in ("n", "c"):
            return McpAnswer(action="decline" if key == "n" else "cancel")
        if key and schema is None:
            return McpAnswer(action="accept")
        if key and (answer := (yield from _mcp_content(prompt, question))):
            return answer


def _mcp_content(prompt: models.Prompt, question: models.McpQuestion) -> Flow[McpAnswer | None]:
    fields = mcp_fields(question)
    if fields is None:
        return (yield from _mcp_json(prompt, question))
    values: dict[str, Any] = {}
    fault = None
    while (yield from _fill(fields, values, problem(fault))):
        answer = McpAnswer(action="accept", content=mcp_content(question, values))
        if not (fault := _fault(prompt, answer)) and (yield _review(fields, values)) == "y":
            return answer
        if not fields:
            break
    return None


def _mcp_json(prompt: models.Prompt, question: models.McpQuestion) -> Flow[McpAnswer | None]:
    def check(text: str) -> str | None:
        try:
            content = parse_json(text)
        except ValueError as error:
            return f"This is not JSON: {error}"
        if not isinstance(content, dict):
            return "Give a JSON object."
        return _fault(prompt, McpAnswer(action="accept", content=content))

    about = [fact("Schema"), *block(json.dumps(question.requested_schema, ensure_ascii=False))]
    text = yield TextEntry("JSON", about, check=check)
    return None if text is None else McpAnswer(action="accept", content=parse_json(text))


def _fault(prompt: models.Prompt, answer: McpAnswer) -> str | None:
    try:
        check_answer(prompt, answer)
    except Refusal as refusal:
        return "; ".join(refusal.fields.values())
    except ValueError as error:
        return str(error)
    return None


def for_form(form: Form, values: dict[str, Any], fault: str | None = None) -> Flow[bool]:
    """True to submit `values`, which start as a draft; False to dismiss the form."""
    choices = {"y": "fill it in", "n": "dismiss"}
    while True:
        key = yield Keys(choices, "Do you want to fill in this form?", about=problem(fault))
        if key == "n":
            return False
        while key and (yield from _fill(form.fields, values)):
            if (yield _review(form.fields, values)) == "y":
                return True
            if not form.fields:
                break


def _ask(question: AskQuestion) -> Flow[AskAnswer]:
    fields = ask_fields(question)
    values: dict[str, Any] = {}
    while True:
        filled = yield from _fill(fields, values, own_words=True)
        if filled and (len(fields) == 1 or (yield _review(fields, values)) == "y"):
            return AskAnswer(answers=ask_answers(question, values))


def _fill(
    fields: Sequence[FormField], values: dict[str, Any], notes: Sequence[Line] = (), *, own_words: bool = False
) -> Flow[bool]:
    """Changes `values` one field at a time. Escape goes back a field, and from the first gives False."""
    index = 0
    while 0 <= index < len(fields):
        field = fields[index]
        place = [fact(f"{index + 1} of {len(fields)}")] if len(fields) > 1 else []
        about = [*notes, *place, *prose(field.label or field.key, "bold")]
        value = values.get(field.key, field.default)
        steps = _typed(field, value, about) if field.kind == "input" else _picked(field, value, about, own_words)
        value = yield from steps
        if value == "":
            values.pop(field.key, None)
        elif value is not None:
            values[field.key] = value
        index += -1 if value is None else 1
    return index >= 0


def _review(fields: Sequence[FormField], values: dict[str, Any]) -> Keys:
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
