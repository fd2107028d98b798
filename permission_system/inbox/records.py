"""Between ledger entries and the models that people see."""

import json
from typing import Any

from permission_system.events.masking import LONGEST_TEXT, MaskedCall, mask, mask_json, shortened
from permission_system.inbox.models import (
    AnyAnswer,
    ApprovalQuestion,
    Outcome,
    Prompt,
    Question,
)
from permission_system.ledger.entries import Entry
from permission_system.text import well_formed_data

DIALOG_ONLY = "dialog_only"  # an entry's note

# What history keeps of a prompt's lists (asks, questions, options), and of each text in them.
_MOST_ITEMS = 50
_LONGEST_IN_LIST = 1000
_FIXED_WORDS = frozenset(["kind", "action", "surface", "effect", "origin"])  # fields that never quote an agent


def prompt_of(entry: Entry) -> Prompt:
    return Prompt.model_validate_json(entry.content).model_copy(
        update={
            "state": entry.state,
            "dialog_only": entry.note == DIALOG_ONLY,
            "closed": entry.closed or None,
            "outcome": outcome_of(entry) if entry.closed else None,
        }
    )


def outcome_of(entry: Entry) -> Outcome:
    answer = json.loads(entry.result) if entry.result else None
    return Outcome.model_validate({"state": entry.state, "answer": answer, "by": entry.by, "why": entry.why})


def well_formed_question(question: Question) -> Question:
    """The question as any inbox can show it: lone surrogates are spelt out, and very deep nesting is JSON text."""
    loose = {name: item for name, item in vars(question).items() if name in ("input", "requested_schema")}
    fields = question.model_dump(by_alias=False, exclude=set(loose))  # pydantic refuses to dump what is deeply nested
    return question.model_validate(well_formed_data(fields) | {name: well_formed_data(loose[name]) for name in loose})


def masked_call(question: Question) -> MaskedCall:
    """Knows the secrets of the call that is asked about, if there is one."""
    return MaskedCall(question.input, question.value) if isinstance(question, ApprovalQuestion) else MaskedCall(None)


def masked_prompt(prompt: Prompt, exact_json: str, call: MaskedCall) -> str:
    """What history keeps: masked, and bounded in size. It is `exact_json` itself if that changes nothing."""
    wire = json.loads(exact_json)
    exact = wire["question"]
    if isinstance(prompt.question, ApprovalQuestion):
        kept = _masked_approval(exact, call)
    else:
        schema = {"requestedSchema": MaskedCall(exact["requestedSchema"]).input} if "requestedSchema" in exact else {}
        kept = _masked_texts({key: exact[key] for key in exact.keys() - schema.keys()}, call, LONGEST_TEXT) | schema
    return exact_json if kept == exact else json.dumps(wire | {"question": kept}, ensure_ascii=False)


def masked_answer(answer: AnyAnswer, call: MaskedCall) -> str:
    """An MCP answer's content is not kept at all. A reason may quote the call's secrets."""
    exact = answer.model_dump(mode="json")
    kept = mask_json({key: item for key, item in exact.items() if key != "content" or item is None})
    kept |= {key: call.mask_copy(item) for key, item in exact.items() if key in ("reason", "note") and item}
    return answer.model_dump_json() if kept == exact else json.dumps(kept)


def _masked_approval(exact: dict[str, Any], call: MaskedCall) -> dict[str, Any]:
    value, message = call.value and shortened(call.value, LONGEST_TEXT), call.mask_message(exact["message"])
    asks = _masked_texts(exact["asks"], call, _LONGEST_IN_LIST)
    if value != exact["value"]:
        asks = [ask | {"span": None} for ask in asks]  # masking moved the text that it pointed at
    return exact | {
        "tool": shortened(mask(exact["tool"]), _LONGEST_IN_LIST),
        "input": call.input,
        "value": value,
        "message": shortened(message, LONGEST_TEXT),
        "preview": exact["preview"] and call.mask_preview(exact["preview"]),
        "asks": asks,
    }


def _masked_texts(data: Any, call: MaskedCall, longest: int) -> Any:
    """A part of a question, in the same shape, so that it is still a question."""
    if isinstance(data, str):
        return call.mask_preview(data, longest) if longest == LONGEST_TEXT else shortened(call.mask_copy(data), longest)
    if isinstance(data, list):
        return [_masked_texts(item, call, _LONGEST_IN_LIST) for item in data[:_MOST_ITEMS]]
    if isinstance(data, dict):
        return {key: item if key in _FIXED_WORDS else _masked_texts(item, call, longest) for key, item in data.items()}
    return data
