"""An open prompt as it may leave the machine, and the way back from an answer to it.

History cuts what it masks. Here nothing is cut, because a person decides from it.
"""

import json
from collections.abc import Mapping
from typing import Any

from permission_system.errors import Refusal
from permission_system.events.masking import MASK, MaskedCall
from permission_system.inbox.changes import FileBefore, changes_of
from permission_system.inbox.models import (
    Answer,
    AnyAnswer,
    ApprovalQuestion,
    AskAnswer,
    AskQuestion,
    Prompt,
    parse_answer,
)
from permission_system.policy.arguments import same_json

_FIXED_WORDS = frozenset(["kind", "action", "effect", "origin", "source"])  # they never quote an agent
_DOCUMENTS = frozenset(["preview", "plan"])


class ShownPrompt(Prompt):
    """A prompt as a service reads it. Tell the person if it `hides_secrets`: an answer is for the exact call."""

    hides_secrets: bool = False


def shown_prompt(prompt: Prompt, exact: bool = False) -> ShownPrompt:
    if exact or prompt.closed:
        return ShownPrompt(**vars(prompt))
    question = prompt.question
    call = MaskedCall(getattr(question, "input", None), getattr(question, "value", None), cut=False)
    fields = question.model_dump(by_alias=False, exclude={"changes"})
    masked = {name: _masked(item, call, name) for name, item in fields.items() if name != "input"}
    if isinstance(question, ApprovalQuestion):
        masked |= {"input": call.input, "value": call.value, "message": call.mask_message(fields["message"])}
        if call.value != fields["value"]:  # masking moved the text that they pointed at
            masked["asks"] = [ask | {"span": None} for ask in masked["asks"]]
    elif isinstance(question, AskQuestion):
        ids = _distinct(_ids(question))
        for item, shown in zip(question.questions, masked["questions"], strict=True):
            shown |= {"id": ids[item.id], "options": list(map(_distinct(item.options).get, item.options))}
    elif fields.get("requested_schema"):
        masked["requested_schema"] = MaskedCall(fields["requested_schema"], cut=False).input
    hidden = question.model_validate(masked)
    differs = hidden.model_dump_json() != question.model_copy(update={"changes": ()}).model_dump_json()
    if isinstance(question, ApprovalQuestion) and question.changes:
        # Made again without the file: a few lines of it are too little to tell a secret by.
        removes = any(each.removed or each.note for each in question.changes)
        file = FileBefore(None, "it may hold secrets") if removes else FileBefore("")
        hidden = hidden.model_copy(update={"changes": changes_of(call.input, file)})
    approvals = tuple(
        each.model_copy(update={"note": each.note and call.mask_copy(each.note)}) for each in prompt.approvals
    )
    return ShownPrompt(**vars(prompt) | {"question": hidden, "approvals": approvals}, hides_secrets=differs)


def exact_answer(prompt: Prompt, given: AnyAnswer | Mapping[str, object]) -> AnyAnswer | Mapping[str, object]:
    """The answer with the exact ids and options of an agent's questions in place of those that were shown.

    Likewise an edited input gets back the secrets that were masked in what it left alone.
    """
    if isinstance(prompt.question, ApprovalQuestion) and not prompt.closed:
        edit, exact_input = parse_answer("approval", given), prompt.question.input
        if isinstance(edit, Answer) and edit.input is not None:
            masked = MaskedCall(exact_input, prompt.question.value, cut=False).input
            if not same_json(masked, exact_input):
                return edit.model_copy(update={"input": _unmasked(edit.input, masked, exact_input)})
    if not isinstance(prompt.question, AskQuestion) or not isinstance(answer := parse_answer("ask", given), AskAnswer):
        return given
    ids = _reversed(_ids(prompt.question))
    options = {item.id: _reversed(item.options) for item in prompt.question.questions}
    answers: dict[str, tuple[str, ...] | str] = {}
    for shown, chosen in answer.answers.items():
        id = ids.get(shown, shown)
        exact = options.get(id, {})
        answers[id] = chosen if isinstance(chosen, str) else tuple(exact.get(each, each) for each in chosen)
    return AskAnswer(answers=answers)


def _unmasked(edited: Any, shown: Any, exact: Any) -> Any:
    if same_json(edited, shown):
        return exact
    if all(isinstance(each, dict) for each in (edited, shown, exact)) and shown.keys() == exact.keys():
        return {key: _unmasked(item, shown.get(key), exact.get(key)) for key, item in edited.items()}
    if MASK in json.dumps(edited) and not same_json(edited, exact):
        message = f"The edited value holds {MASK}, which stands for a secret here. Edit this call in the inbox"
        raise Refusal("invalid_answer", message)
    return edited


def _masked(data: Any, call: MaskedCall, name: str) -> Any:
    if isinstance(data, str) and name not in _FIXED_WORDS:
        return call.mask_preview(data, len(data)) if name in _DOCUMENTS else call.mask_copy(data)
    if isinstance(data, list | tuple):
        return [_masked(item, call, name) for item in data]
    if isinstance(data, dict):
        return {key: _masked(item, call, key) for key, item in data.items()}
    return data


def _ids(question: AskQuestion) -> tuple[str, ...]:
    return tuple(item.id for item in question.questions)


def _distinct(texts: tuple[str, ...]) -> dict[str, str]:
    """How each text is shown. A masked one is numbered, so that it never reads like another."""
    shown = {text: text for text in texts}
    taken, call = set(texts), MaskedCall(None)
    for number, text in enumerate(texts, 1):
        if (masked := call.mask_copy(text)) != text:
            while (masked := f"{masked} ({number})") in taken:
                pass
            shown[text] = masked
            taken.add(masked)
    return shown


def _reversed(texts: tuple[str, ...]) -> dict[str, str]:
    return {shown: text for text, shown in _distinct(texts).items()}
