"""Whether a question can be answered at all, and whether an answer fits its question. A fault is a ValueError."""

from typing import Any

from permission_system.events.masking import mask
from permission_system.inbox.models import (
    Answer,
    AnyAnswer,
    ApprovalQuestion,
    AskAnswer,
    AskQuestion,
    McpAnswer,
    McpQuestion,
    Prompt,
    Question,
    RecoveryAnswer,
    RecoveryQuestion,
)
from permission_system.inbox.records import masked_call
from permission_system.policy.grants import Asked, covers, effect_of, narrow_terms


def check_question(question: Question) -> None:
    match question:
        case AskQuestion(questions=items) if len({item.id for item in items}) < len(items):
            raise ValueError("two questions have the same id")
        case McpQuestion(requested_schema=dict() as schema):
            _check_content(schema, None)


def check_answer(prompt: Prompt, answer: AnyAnswer) -> None:
    match prompt.question, answer:
        case ApprovalQuestion() as approval, Answer() as given:
            _check_grant(approval, given, prompt.project)
        case AskQuestion() as ask, AskAnswer() as replies:
            _check_replies(ask, replies)
        case RecoveryQuestion(offers_continue_task=False), RecoveryAnswer(action="continue_task"):
            raise ValueError("continue_task was not offered")
        case McpQuestion(requested_schema=dict() as schema), McpAnswer(action="accept", content=content):
            _check_content(schema, content or {})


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
    offered = [ask for ask in question.asks if ask.grant_pattern is not None]
    if len(answer.patterns) != len(offered):
        raise ValueError(f"it takes {len(offered)} pattern(s), not {len(answer.patterns)}")
    for ask, pattern in zip(offered, answer.patterns, strict=True):
        check_pattern(question, ask, pattern, project)


def _check_replies(question: AskQuestion, answer: AskAnswer) -> None:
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


def _check_content(schema: dict[str, Any], content: dict[str, Any] | None) -> None:
    import jsonschema  # slow to import, and only MCP prompts need it
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    dialect = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        if content is None:
            dialect.check_schema(schema)
        else:
            dialect(schema, registry=Registry()).validate(content)  # an empty registry fetches no remote $ref
    except jsonschema.SchemaError as error:
        raise ValueError(f"its schema is not valid: {error.message}") from None
    except jsonschema.ValidationError as error:
        raise ValueError(f"{error.json_path} must meet {error.validator}: {error.validator_value}") from None
    except Unresolvable:
        raise ValueError("the prompt's schema refers to one that it does not hold") from None
