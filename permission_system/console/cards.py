"""What is shown of each kind of prompt, and of a form. A call's input is shown whole, an edit as a diff."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, pairwise
from typing import Any

from permission_hookspecs.tenants import local_id
from permission_system.console.fields import ask_fields, mcp_fields
from permission_system.console.lines import Fragment, Line, block, clipped, fact, prose, quoted, split
from permission_system.console.wording import approvals, subject
from permission_system.inbox import models
from permission_system.inbox.changes import FileChange, changes_of
from permission_system.inbox.form_models import Form, FormField
from permission_system.inbox.models import ApprovalQuestion
from permission_system.policy import hosts
from permission_system.policy.effects import in_plain_words
from permission_system.policy.grants import EDITING, Asked, escaped, is_written
from permission_system.policy.verdict import BY_EFFECT
from permission_system.text import Span, short_path

PERMISSION = "Permission required"

_TITLES = {
    "approval": PERMISSION,
    "ask": "Question",
    "plan": "Plan to review",
    "recovery": "A tool failed",
    "mcp": "An MCP server asks",
}
_LONGEST_CONTEXT = 200  # characters of the task and of the last message, so that the call stays in view
_SIGNS = {"-": "class:removed", "+": "class:added", " ": ""}
_INDENTED = ("class:dim", "│   ")


@dataclass
class Card:
    """A prompt or a form, laid out: a `head` that says who asks, a `body` that scrolls, and a `foot` of rules."""

    title: str
    subject: str = ""
    head: Sequence[Line] = ()
    body: Callable[[], Iterable[Line]] = field(default=tuple)  # lazy, for it may run to megabytes
    foot: Sequence[Line] = ()
    foot_in_view: bool = True  # False while the terminal is too small to keep it on the screen


def of_prompt(prompt: models.Prompt) -> Card:
    question = prompt.question
    card = Card(_TITLES[prompt.kind], _subject(prompt), body=partial(_body, question))
    if isinstance(question, ApprovalQuestion):
        origin = question.forwarding if prompt.from_subagent else None
        session = f"subagent {local_id(origin.requester_session_id or '')}" if origin else _session(prompt)
        note = " · as the agent describes it; the exact call is not known" if question.cwd is None else ""
        tool = fact("Tool", ("", question.tool), ("class:dim", note))
        card.head = [_agent(prompt.agent, session), *_folder(question.cwd), tool]
        notices = {"Edited": question.edited_by and f"by {question.edited_by}", "Needs": approvals(prompt)}
        card.head += [fact(label, ("class:title", clipped(text, 300))) for label, text in notices.items() if text]
        card.foot = list(asking(question, offered(question)))
    else:
        card.head = [_agent(prompt.agent, _session(prompt)), *_folder(prompt.cwd)]
    card.head = [*_tenant(prompt), *card.head, *_surroundings(prompt)]
    return card


def _surroundings(prompt: models.Prompt) -> Iterator[Line]:
    for label, text in (("Branch", prompt.branch), ("Task", prompt.task), ("Said", prompt.last_message)):
        if text:
            words = " ".join(text.split())
            is_cut_at_start = label == "Said" and len(words) > _LONGEST_CONTEXT
            yield fact(
                label, ("", f"…{words[-_LONGEST_CONTEXT:]}" if is_cut_at_start else clipped(words, _LONGEST_CONTEXT))
            )


def of_form(form: Form) -> Card:
    head = [
        *_tenant(form),
        fact("Plugin", ("bold", form.identity.plugin_id)),
        _agent(form.agent, _session(form)),
        *_folder(form.project),
    ]
    texts = [(form.title, "bold"), (form.message, "")]
    return Card("Form", _subject(form), head, lambda: [line for each in texts if each[0] for line in prose(*each)])


def of_item(item: models.Prompt | Form) -> Card:
    return of_form(item) if isinstance(item, Form) else of_prompt(item)


def fields_of(item: models.Prompt | Form) -> Iterator[Line]:
    """All at once, with their keys, for someone who answers on the command line."""
    fields: Sequence[FormField] = ()
    if isinstance(item, Form):
        fields = item.fields
    elif isinstance(item.question, models.AskQuestion):
        fields = ask_fields(item.question)
    elif isinstance(item.question, models.McpQuestion):
        fields = mcp_fields(item.question) or ()
    for each in fields:
        yield fact("Field", ("", f"{each.key} ({each.kind}{', required' * each.required}): {each.label}"))
        yield from (fact("", ("", f"- {option}")) for option in each.options)


def offered(question: ApprovalQuestion) -> list[str]:
    return [ask.grant_pattern for ask in question.asks if ask.grant_pattern is not None]


def broad_offers(question: ApprovalQuestion) -> list[str]:
    """There are none for a call that is only described: its subagent keeps its own grants."""
    offers = (ask.broad_offer for ask in question.asks if question.cwd is not None)
    return list(dict.fromkeys(filter(None, offers)))


def asking(question: ApprovalQuestion, patterns: Sequence[str], *, broad: bool = False) -> Iterator[Line]:
    """The effect, each access that asks with its rule, and what a grant would cover."""
    if effect := question.effect:
        yield fact("Effect", ("class:danger" if effect == "destroy" else "bold", f"It {in_plain_words(effect)}"))
    if question.leaves_sandbox:
        yield fact("Sandbox", ("class:danger", "It may run outside the agent's sandbox"))
    for _, alike in groupby(question.asks if question.cwd is not None else (), lambda ask: list(_rule(ask))):
        yield from _under_one_rule(question, list(alike))
    yield from granting(question, patterns, broad=broad)


def granting(question: ApprovalQuestion, patterns: Sequence[str], *, broad: bool) -> Iterator[Line]:
    remaining = iter(patterns)
    grants = (_grant(ask, None if ask.grant_pattern is None else next(remaining), broad) for ask in question.asks)
    yield from (fact("Grant", *grant) for grant in dict.fromkeys(grants))
    if not broad:
        yield from (fact("Broad", ("", offer)) for offer in broad_offers(question))


def _grant(ask: Asked, pattern: str | None, broad: bool) -> tuple[Fragment, ...]:
    if broad and ask.broad_offer:
        return (("class:pattern", ask.broad_offer),)
    if pattern is None:
        return (("class:dim", "none for this call alone" if ask.broad_offer else "none: this asks every time"),)
    if ask.line is not None and pattern == ask.grant_pattern == escaped(ask.line):
        return (("class:pattern", "exactly this command line"),)
    return ("class:dim", f"{'edit' if ask.surface in EDITING else ask.surface} "), ("class:pattern", pattern)


def _under_one_rule(question: ApprovalQuestion, asks: list[Asked]) -> Iterator[Line]:
    for ask in asks:
        if len(question.asks) > 1 or ask.value not in (question.value, ask.surface):
            yield fact("Asks", ("class:dim", f"{ask.surface} "), ("class:asks", clipped(ask.value, 120)))
    yield fact("Rule", *_rule(asks[0]))


def _rule(ask: Asked) -> Iterator[Fragment]:
    if ask.pattern == BY_EFFECT:
        yield "", f'effect "{ask.effect}"'
    elif ask.pattern and not is_written(ask.pattern) and ask.reason:
        yield "", ask.reason
        return
    else:
        yield "", f'"{ask.pattern}"' if ask.pattern else "the default"
    if source := short_path(ask.file) if ask.file else ask.origin:
        yield "class:dim", f" · {source}"
    if ask.reason:
        yield "italic", f" · {ask.reason}"


def _body(question: models.Question) -> Iterator[Line]:
    match question:
        case ApprovalQuestion():
            yield from input_lines(question)
        case models.PlanQuestion():
            yield from prose(question.plan)
        case models.RecoveryQuestion():
            yield fact("Tool", ("bold", question.tool))
            yield from prose(question.diagnosis)
            yield fact("Next")
            yield from prose(question.next_action)
        case models.McpQuestion():
            yield fact("Server", ("bold", question.server))
            yield from prose(question.message)
            if question.url:
                yield fact("Open")
                yield from block(question.url, "underline")


def _agent(name: str | None, session: str) -> Line:
    return fact("Agent", ("bold", name or "unnamed"), ("class:dim", f" · {session}"))


def _session(item: models.Prompt | Form) -> str:
    return f"session {local_id(item.identity.session_id)}"


def _tenant(item: models.Prompt | Form) -> list[Line]:
    return [fact("Tenant", ("bold", item.tenant))] if item.tenant else []


def _folder(path: str | None) -> list[Line]:
    return [fact("Folder", ("", short_path(path)))] if path else []


def _subject(item: models.Prompt | Form) -> str:
    return " · ".join(filter(None, (item.tenant, item.agent, subject(item))))


def input_lines(question: ApprovalQuestion) -> Iterator[Line]:
    arguments = question.input
    if question.cwd is None:
        yield from prose(question.message)
        if question.value and question.value not in question.message:
            yield from block(question.value, "bold")
        return
    if not isinstance(arguments, dict):
        yield from block(_as_text(arguments))
        return
    spans = [ask.span for ask in question.asks if ask.span]
    shown = [key for key in hosts.COMMAND_KEYS if arguments.get(key) == question.value]
    if question.value and (shown or hosts.surfaces().get(question.tool.lower(), question.tool.lower()) == "bash"):
        yield from _command(question.value, spans)
        arguments = {key: value for key, value in arguments.items() if key not in shown}
    elif not arguments:
        yield quoted(("class:dim", "{}"))
    changes = question.changes or changes_of(question.input)
    yield from _arguments(arguments, changes, is_patch=hosts.is_patch(question.tool))
    if question.preview:
        yield Line(("class:dim", "Preview"), [])
        yield from block(question.preview)


def _command(command: str, spans: Sequence[Span]) -> Iterator[Line]:
    asking = bytearray(len(command))
    for start, end in set(spans):
        asking[start:end] = b"\1" * len(range(len(command))[start:end])
    edges = sorted({edge for span in spans for edge in span})
    for line in split(command):
        cuts = [line.start(), *(edge for edge in edges if line.start() < edge < line.end()), line.end()]
        parts = [("class:asks" if asking[a] else "bold", command[a:b]) for a, b in pairwise(cuts) if a < b]
        yield quoted(*parts, gutter=("class:dim", "│ " if line.start() else "$ "))


def changed(arguments: dict[str, Any]) -> list[Line]:
    """The new values of an edit."""
    return [fact("Edit"), *_arguments(arguments, ())]


def _arguments(arguments: dict[str, Any], changes: Sequence[FileChange], *, is_patch: bool = False) -> Iterator[Line]:
    own = [change for change in changes if change.within is None]
    yield from (quoted(("class:danger", change.note)) for change in own if change.note)
    # Paths and short arguments come first, so that a long one cannot push them out of sight.
    for key, value in sorted(arguments.items(), key=lambda each: (each[0] not in hosts.PATH_KEYS, _is_long(each[1]))):
        if any(key in change.keys for change in own):
            continue
        if any(change.within and change.within[0] == key for change in changes):
            for index, edit in enumerate(value):
                yield quoted(("class:key", f"{key} {index + 1} of {len(value)}:"))
                its = [each.model_copy(update={"within": None}) for each in changes if each.within == (key, index)]
                yield from _arguments(edit, its)
        elif "\n" not in (text := _as_text(value)):
            yield quoted(("class:key", f"{key}: "), ("bold" if key in hosts.PATH_KEYS else "", text))
        else:
            yield quoted(("class:key", f"{key}:"))
            for line in split(text):
                yield quoted((_SIGNS.get(line[0][:1], "") if is_patch else "", line[0]), gutter=_INDENTED)
    yield from (line for change in own if not change.note for line in _diff(change))


def _diff(change: FileChange) -> Iterator[Line]:
    if change.in_file or len(change.hunks) != 1:
        yield quoted(("class:dim", f"{change.added:,} added, {change.removed:,} removed"))
    for hunk in change.hunks:
        if change.in_file or hunk.old_start > 1:
            yield quoted(("class:dim", f"at line {hunk.old_start}{'' if change.in_file else ' of the replaced text'}:"))
        for line in hunk.lines:
            style = _SIGNS[line[0]]
            yield quoted((style, line[1:].removesuffix("\n")), gutter=(style or "class:dim", f"│ {line[0]} "))


def _is_long(value: Any) -> bool:
    return isinstance(value, list | dict) or (isinstance(value, str) and (len(value) > 200 or "\n" in value))


def _as_text(value: Any) -> str:
    if isinstance(value, str) and value:
        return value
    compact = json.dumps(value, ensure_ascii=False)
    return compact if len(compact) <= 60 else json.dumps(value, ensure_ascii=False, indent=2)
