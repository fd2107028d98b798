"""Between ledger entries and the models that people see."""

import json

from permission_system.events.masking import mask_json, may_hold_secret
from permission_system.ledger.entries import Entry
from permission_system.prompts.models import AnyAnswer, Outcome, Prompt

DIALOG_ONLY = "dialog_only"  # an entry's note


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


def masked_prompt(prompt: Prompt, exact_json: str) -> str:
    if not may_hold_secret(exact_json):
        return exact_json
    wire = prompt.to_wire()
    exact, wire["question"] = wire["question"], mask_json(wire["question"])
    if wire["question"].get("value") != exact.get("value"):
        for ask in wire["question"]["asks"]:
            ask["span"] = None  # masking moved the text that it pointed at
    return json.dumps(wire, ensure_ascii=False)


def masked_answer(answer: AnyAnswer) -> str:
    return json.dumps(mask_json(answer.model_dump(mode="json", exclude={"content"})))
