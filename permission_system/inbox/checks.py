"""What questions and answers pass on their way into the ledger: checks, which raise, and masking.

The policy engine is imported only for an answer with patterns or an edit, so that the inbox starts without it.
"""

import json
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, from_json

from permission_system.events.masking import LONGEST_TEXT, MaskedCall, mask, mask_json, shortened
from permission_system.inbox import arguments, models
from permission_system.inbox.changes import changes_of
from permission_system.inbox.field_checks import check_content, check_schema
from permission_system.inbox.models import Answer, AnyAnswer, ApprovalQuestion, Prompt, Question
from permission_system.policy.grants import Asked, covers, effect_of, narrow_terms
from permission_system.text import well_formed_data

MAX_QUESTION = 8 * 1024 * 1024  # characters of JSON

# What history keeps of a prompt's lists (asks, questions, options), and of each text in them.
_MOST_ITEMS = 50
_LONGEST_IN_LIST = 1000
_FIXED_WORDS = frozenset(["kind", "action", "scope", "effect", "origin"])  # fields that never quote an agent
_ANY_JSON = {"input", "requested_schema"}  # the fields of questions that can be nested too deeply for pydantic


def check_question(question: Question) -> None:
    match question:
        case models.AskQuestion(questions=items) if len({item.id for item in items}) < len(items):
            raise ValueError("two questions have the same id")
        case models.McpQuestion(requested_schema=dict() as schema):
            check_schema(schema)


def check_answer(prompt: Prompt, answer: AnyAnswer) -> None:
    match prompt.question, answer:
        case ApprovalQuestion() as approval, Answer() as given:
            _check_grant(approval, given, prompt.project)
            _check_offered(approval, given)
        case models.AskQuestion() as ask, models.AskAnswer() as replies:
            _check_replies(ask, replies)
        case models.RecoveryQuestion(offers_continue_task=False), models.RecoveryAnswer(action="continue_task"):
            raise ValueError("continue_task was not offered")
        case models.McpQuestion(requested_schema=dict() as schema), models.McpAnswer(action="accept", content=content):
            check_content(schema, content or {})


def check_pattern(question: ApprovalQuestion, ask: Asked, pattern: str, project: str | None) -> None:
    """Whether a pattern may take the place of the one that was offered for an ask."""
    if mask(pattern) != pattern or masked_call(question).holds_secret(pattern):
        raise ValueError("a grant is stored, so its pattern cannot hold a secret: put * in its place")
    if pattern != ask.grant_pattern and not covers(narrow_terms(ask, pattern, project), ask, project):
        why = ", which can lose work or data: only an exact grant does" * (effect_of(ask) == "destroy")
        raise ValueError(f"the pattern does not cover this call{why}")


def _check_grant(question: ApprovalQuestion, answer: Answer, project: str | None) -> None:
    if answer.scope == "project" and project is None:
        raise ValueError("this session has no project to grant it for")
    if answer.patterns is None:
        return
    from permission_system.policy.offers import for_each_ask

    offered = [ask for ask in question.asks if ask.grant_pattern is not None]
    for ask, pattern in zip(offered, for_each_ask(offered, answer.patterns), strict=True):
        check_pattern(question, ask, pattern, project)


def _check_offered(question: ApprovalQuestion, answer: Answer) -> None:
    if answer.input is not None and not question.can_edit:
        raise ValueError("this agent cannot run an edited call. Deny it, and say in the reason what to do instead")
    if answer.input is not None and arguments.is_nested(question):
        if answer.input | {"arguments": None} != question.input | {"arguments": None}:
            raise ValueError("of an MCP call, only `arguments` can be edited")
        if not isinstance(answer.input.get("arguments"), dict):
            raise ValueError("`arguments` must be an object")
    if answer.note is not None and not question.can_note:
        raise ValueError("this agent cannot pass a note to its model")
    if len(answer.note or "") > models.MAX_NOTE:
        raise ValueError(f"a note has at most {models.MAX_NOTE:,} characters")
    if answer.uses is not None and not question.can_count:
        raise ValueError("no grant can cover this call, so it cannot be allowed several times")
    if answer.uses is not None and not answer.broad and any(ask.grant_pattern is None for ask in question.asks):
        raise ValueError("only the broad grant can cover this call")


def as_it_counts(question: ApprovalQuestion, answer: Answer) -> Answer:
    """The answer without an edit that changes nothing, and without a grant where there can be none."""
    if answer.scope == "once" and answer.input is None and answer.note is None:
        return answer
    is_edit = answer.input is not None and not _is_same(answer.input, question.input)
    if answer.allowed and (answer.scope == "once" or question.always_asks or answer.uses == 1):
        return Answer.allow(input=answer.input if is_edit else None, note=answer.note)
    return answer


def _is_same(input: Any, other: Any) -> bool:
    from permission_system.policy.arguments import same_json

    return same_json(input, other)


def _check_replies(question: models.AskQuestion, answer: models.AskAnswer) -> None:
    if answer.answers.keys() != {item.id for item in question.questions}:
        raise ValueError(f"answer exactly these questions: {', '.join(item.id for item in question.questions)}")
    for item in question.questions:
        chosen = answer.answers[item.id]
        if isinstance(chosen, str):
            continue
        if len(set(chosen) & set(item.options)) < len(chosen):
            raise ValueError(f"{item.id}: a selection is repeated or was not offered")
        if not item.multi and len(chosen) != 1:
            raise ValueError(f"{item.id}: select one option, or give text")


def storable_json(model: BaseModel, longest: int) -> str:
    text = model.model_dump_json()
    if len(text) > longest:
        raise ValueError(f"it is longer than {longest:,} characters")
    from_json(text)  # what is nested too deeply to read back must not reach other processes
    return text


def well_formed_question(question: Question) -> Question:
    """The question as any inbox can show it: with its diffs, no lone surrogates, and very deep nesting as JSON text."""
    fields = vars(question)
    mended = {name: well_formed_data(fields[name]) for name in _ANY_JSON & fields.keys()}
    if isinstance(question, ApprovalQuestion) and not question.changes:
        mended["changes"] = changes_of(question.input)
    question = question.model_copy(update=mended)
    try:
        question.model_dump_json(exclude=_ANY_JSON)
    except PydanticSerializationError:  # a text has a lone surrogate
        texts = well_formed_data(question.model_dump(by_alias=False, exclude=_ANY_JSON))
        return question.model_validate(vars(question) | texts)
    return question


def masked_call(question: Question) -> MaskedCall:
    """Knows the secrets of the call that is asked about, if there is one."""
    return MaskedCall(question.input, question.value) if isinstance(question, ApprovalQuestion) else MaskedCall(None)


def masked_prompt(prompt: Prompt, exact_json: str, call: MaskedCall) -> str:
    """What history keeps: masked, and bounded in size. It is `exact_json` itself if that changes nothing."""
    wire = from_json(exact_json)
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
    kept = {key: item for key, item in exact.items() if key != "content" or item is None}
    kept |= mask_json({key: item for key, item in kept.items() if item and key not in _FIXED_WORDS})
    kept |= {key: call.mask_copy(item) for key, item in exact.items() if key in ("reason", "note") and item}
    if "input" in exact:
        edited = MaskedCall(_without_copies(exact["input"], call))
        kept["input"] = edited.input
        kept |= {"note": edited.without_copies(kept["note"])} if "note" in kept else {}
    return answer.model_dump_json() if kept == exact else json.dumps(kept)


def _without_copies(data: Any, call: MaskedCall) -> Any:
    """An edit may move one of the call's secrets to where nothing says that it is one."""
    if isinstance(data, dict):
        return {key: _without_copies(item, call) for key, item in data.items()}
    if isinstance(data, list):
        return [_without_copies(item, call) for item in data]
    return call.without_copies(data) if isinstance(data, str) else data


def _masked_approval(exact: dict[str, Any], call: MaskedCall) -> dict[str, Any]:
    value, message = call.value and shortened(call.value, LONGEST_TEXT), call.mask_message(exact["message"])
    asks = _masked_texts(exact["asks"], call, _LONGEST_IN_LIST)
    if value != exact["value"]:
        asks = [ask | {"span": None} for ask in asks]  # masking moved the text that it pointed at
    return exact | {
        "tool": shortened(mask(exact["tool"]), _LONGEST_IN_LIST),
        "surface": exact["surface"] and mask(exact["surface"]),
        "input": call.input,
        "value": value,
        "message": shortened(message, LONGEST_TEXT),
        "preview": exact["preview"] and call.mask_preview(exact["preview"]),
        "asks": asks,
        "changes": [each.to_wire() for each in changes_of(call.input)] if exact["changes"] else [],  # none of a file
    }


def _masked_texts(data: Any, call: MaskedCall, longest: int) -> Any:
    """A part of a question, in the same shape, so that it is still a question."""
    if isinstance(data, str):
        return call.mask_preview(data, longest) if longest == LONGEST_TEXT else shortened(call.mask_copy(data), longest)
    if isinstance(data, list):
        return [_masked_texts(item, call, _LONGEST_IN_LIST) for item in data[:_MOST_ITEMS]]
    if isinstance(data, dict):
        quoting = (key for key, item in data.items() if item and key not in _FIXED_WORDS)
        return data | {key: _masked_texts(data[key], call, longest) for key in quoting}
    return data
