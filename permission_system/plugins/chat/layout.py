"""What each message shows. Prompts and forms arrive here masked, and leave with nothing hidden in their text."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice

from permission_hookspecs.tenants import local_id
from permission_system.console import cards, wording
from permission_system.console.lines import Line
from permission_system.events.masking import MASK, MaskedCall, mask
from permission_system.inbox import models
from permission_system.inbox.arguments import arguments_of
from permission_system.inbox.form_models import Form, FormField
from permission_system.inbox.shown import ShownPrompt
from permission_system.ledger.models import SessionInfo
from permission_system.ledger.states import ENDINGS
from permission_system.plugins.chat.drafts import AllowDraft, FormDraft, in_words
from permission_system.plugins.chat.messages import (
    LONGEST_BUTTON,
    LONGEST_MESSAGE,
    Button,
    ChatMessage,
    MessagePart,
    cut,
    cut_line,
    cut_start,
    size,
)
from permission_system.steering.models import Ticket
from permission_system.text import end_of, one_line, short_path, visible

Item = ShownPrompt | Form
Rows = list[list[Button]]

MOST_LISTED = 10
MOST_PARTS = 40

_FORM_ENDINGS = {"accepted": "Submitted", "dismissed": "Dismissed", "failed": "The plugin failed"}
_TURN_STATES = {"idle": "idle", "starting": "working", "running": "working", "stopping": "stopping"}
_ALWAYS_SAFE = ("deny", "exit_plan", "decline", "cancel", "dismiss")  # need no reading of an attachment


def note(title: str, *parts: MessagePart) -> ChatMessage:
    return ChatMessage(title, parts, final=True)


def of_help(title: str, how_to_reply: str, *, away: bool = True) -> ChatMessage:
    lines = (
        f"To answer a message in words, {how_to_reply}. Otherwise, write one of these:",
        "inbox: what is waiting for you",
        "agents: your agents, to steer or stop",
        *["away on, away off: whether asks come here first"] * away,
    )
    return note(title, *map(MessagePart, lines))


def fact(label: str, text: str, longest: int = 200) -> MessagePart:
    return MessagePart(f"{label}:", cut_line(text, longest))


def _quotation(label: str, text: str) -> MessagePart:
    return MessagePart(f"{label}:", cut(mask(text), 2000), block=True)


# Prompts and forms


def is_open(item: Item) -> bool:
    """Whether it takes an answer now."""
    return item.state in ("pending", "open")


def of_item(item: Item, given: FormDraft | AllowDraft | None, attached: bool | None) -> ChatMessage:
    """The whole of a prompt or form or, if that is too long, its beginning and an attachment."""
    card, draft = cards.of_item(item), given if isinstance(given, FormDraft) else None
    head = list(_context(item))
    tail, buttons = _allowing(given) if isinstance(given, AllowDraft) else _choices(item, draft)
    card.foot = [line for line in card.foot if line.gutter[1] != "Sandbox "]  # the head has it, where it is never cut

    def details() -> Iterator[MessagePart]:
        return chain(_parts(card.body()), _fields(draft), _parts(card.foot))

    room = LONGEST_MESSAGE - _size([MessagePart(card.title), *head, *tail])
    shown = [_fit_to_show(part, room + 1) for part in islice(details(), MOST_PARTS + 1)]
    if len(shown) <= MOST_PARTS and _size(shown) <= room:
        return ChatMessage(card.title, [*head, *shown, *tail], buttons)

    def whole() -> str:
        lines = (
            f"{it.label}\n{visible(it.text)}\n".lstrip("\n") if it.block else f"{it.label} {one_line(it.text)}"
            for it in chain(head, details())
        )
        return "\n".join([card.title, *lines, ""])

    warning = "Too long to show whole. Read the attached file before you answer."
    if attached is False:
        warning = "Too long to show whole, and it could not be attached. Read and answer it in the inbox."
        safe = [button for row in buttons for button in row if button.action in _ALWAYS_SAFE]
        tail, buttons = [], [[Button("Try to attach it again", "attach"), *safe]]
    foot = [_fit_to_show(part, 100) for part in islice(_parts(card.foot), 4)]
    body = _beginning(chain(_parts(card.body()), _fields(draft)), min(room - _size(foot) - 100, 1200))
    return ChatMessage(card.title, [*head, *body, MessagePart(warning), *foot, *tail], buttons, whole=whole)


def of_ending(item: Item | None) -> ChatMessage:
    """Short, so that the conversation reads as a history."""
    title, by = ending(item)
    parts = [_who(item), MessagePart(text=_subject(item, 200))] if item else []
    is_over = not item or item.state not in ("resolving", "submitting")
    return ChatMessage(title, [*parts, *([fact("By", by)] if by else [])], final=is_over)


def ending(item: Item | None) -> tuple[str, str | None]:
    """What became of a prompt or form that takes no answer now, and who did that."""
    if item is None:
        return "This is no longer waiting", None
    if isinstance(item, Form):
        if item.state == "submitting":
            return "Submitted, and the plugin has not replied yet", None
        return _FORM_ENDINGS.get(item.state, "Closed: the form was replaced or withdrawn"), None
    if not item.outcome:
        return wording.UNCONFIRMED if item.needs_confirmation else "An answer was sent", None
    if item.outcome.why:
        return f"Closed: {ENDINGS[item.outcome.why]}", None
    return wording.answered(item.outcome.answer) if item.outcome.answer else "Answered", item.outcome.by


def of_group(items: Sequence[tuple[int, Item]]) -> ChatMessage:
    """Its buttons only open a prompt: nothing is approved from a summary."""
    if not items:
        return note("Nothing is left in this list")
    listed = items[:MOST_LISTED]
    lines = [MessagePart(f"{at + 1}.", cut_line(f"{_name(it)}: {_subject(it, 100)}", 220)) for at, it in listed]
    more = [MessagePart(f"and {len(items) - len(listed)} more")] * (len(items) > len(listed))
    buttons = [Button(f"Show {at + 1}", f"show:{at}") for at, _ in listed]
    return ChatMessage(f"{len(items)} waiting", [*lines, *more], _rows(buttons, 4))


def _subject(item: Item, longest: int) -> str:
    subject = wording.subject(item)
    return cut_line(subject if wording.kind_of(item) == "approval" else subject.partition("\n")[0], longest)


def _context(item: Item) -> Iterator[MessagePart]:
    yield _who(item)
    if isinstance(item, Form):
        yield fact("Plugin", mask(item.identity.plugin_id), 100)
        return
    if item.leaves_sandbox:
        yield MessagePart("⚠ It may run outside the agent's sandbox.")
    said = end_of(item.last_message or "", 290)  # its end is what leads up to the question
    facts = {"Branch": (item.branch, 80), "Task": (item.task, 200), "Said": (said, 300)}
    yield from (fact(label, " ".join(text.split()), longest) for label, (text, longest) in facts.items() if text)
    if isinstance(question := item.question, models.ApprovalQuestion):
        if question.cwd and question.cwd != item.project:
            yield fact("Folder", short_path(question.cwd))
        yield fact("Subagent's tool" if item.from_subagent else "Tool", question.tool, 100)
        notices = {"Edited by": question.edited_by, "Needs": wording.approvals(item)}
        yield from (fact(label, text, 300) for label, text in notices.items() if text)
        if question.cwd is None:
            yield MessagePart("As the agent describes it; the exact call is not known.")
    if item.hides_secrets:
        yield MessagePart("What looks like a secret is shown as ***. The inbox shows it exactly.")


def _choices(item: Item, draft: FormDraft | None) -> tuple[list[MessagePart], Rows]:
    """The lines that say how to answer, and the buttons."""
    if isinstance(item, Form):
        return _progress(draft), [*(draft.buttons() if draft else []), [Button("Dismiss", "dismiss")]]
    if item.dialog_only:
        return [MessagePart(text=cut(item.hint or "Answer it in the agent's own dialog.", 400), block=True)], []
    match item.question:
        case models.ApprovalQuestion() as question:
            buttons = [[Button("Allow once", "once"), Button("Deny", "deny")], *_grant_buttons(question)]
            return [MessagePart("A reply denies it, with your words as the reason."), *_additions(question)], buttons
        case models.PlanQuestion():
            buttons = [[Button("Start", "start_execution"), Button("Drop the plan", "exit_plan")]]
            return [MessagePart("A reply sends it back, with your words as feedback.")], buttons
        case models.RecoveryQuestion(offers_continue_task=offered):
            buttons = [
                [Button("Continue", "continue")],
                *[[Button("Continue for the task", "continue_task")]] * offered,
            ]
            return [MessagePart("A reply tells it what to do instead.")], buttons
        case models.McpQuestion(requested_schema=schema):
            refusals = [Button("Decline", "decline"), Button("Cancel", "cancel")]
            if draft:
                return _progress(draft), [*draft.buttons(), refusals]
            if schema is None:
                return [], [[Button("Accept", "accept"), *refusals]]
            return [MessagePart("This form is too complex for chat. Fill it in in the inbox.")], [refusals]
    return _progress(draft), draft.buttons() if draft else []


def _additions(question: models.ApprovalQuestion) -> list[MessagePart]:
    forms = {
        "edit: NAME=VALUE": arguments_of(question),
        "note: TEXT": question.can_note,
        "times: 3": question.can_count,
    }
    offered = ", ".join(f'"{form}"' for form, is_offered in forms.items() if is_offered)
    return [MessagePart(f"To add to an allow instead, reply with {offered}.")] * bool(offered)


def _allowing(draft: AllowDraft) -> tuple[list[MessagePart], Rows]:
    """The person sees what the chat service made of their words before they send them."""
    answer, masked = draft.answer, MaskedCall(draft.changes).input
    edit = "\n".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in masked.items())
    parts = [MessagePart("Your edit:", cut(edit, 900), block=True)] if edit else []
    parts += [fact("Your note", mask(answer.note), 300)] if answer.note else []
    label = (
        f'Allow {answer.uses:,} times: each "Grant" above'
        if answer.uses
        else "Allow as edited"
        if edit
        else "Allow once"
    )
    return parts, [[Button(label, f"allow:{draft.version}")], [Button("Start again", "undo"), Button("Deny", "deny")]]


def _grant_buttons(question: models.ApprovalQuestion) -> Rows:
    """Each says what it grants, or else points at the lines of the message that do."""
    if question.always_asks:
        return []
    rows = []
    for action, is_offered, otherwise in (
        ("narrow", cards.offered(question), 'each "Grant" above'),
        ("broad", cards.broad_offers(question), 'each "Broad" and "Grant" above'),
    ):
        lines = _parts(cards.granting(question, cards.offered(question), broad=action == "broad"))
        words = one_line(f"This session: {', '.join(it.text for it in lines if it.label == 'Grant:')}"[:200])
        if is_offered:
            rows.append([Button(words if size(words) <= LONGEST_BUTTON else f"This session: {otherwise}", action)])
    return rows


def _fields(draft: FormDraft | None) -> Iterator[MessagePart]:
    fields = draft.fields if draft else ()
    for at, field in enumerate(fields, 1):
        options = (f"{number}. {one_line(option)}" for number, option in enumerate(field.options, 1))
        label = f"{at} of {len(fields)}:" if len(fields) > 1 else ""
        yield MessagePart(label, "\n".join([field.label or mask(field.key), *options]), block=True)


def _progress(draft: FormDraft | None) -> list[MessagePart]:
    if not draft:
        return []
    given = [_given(each, draft.values.get(each.key, each.default)) for each in draft.fields[: draft.at]]
    lines = [f"{at}: {cut_line(text, 600 // len(given))}" for at, text in enumerate(given, 1)]
    parts = [MessagePart("Your answers:", cut("\n".join(lines), 800), block=True)] * bool(lines)
    if field := draft.field:
        if len(draft.fields) > 1:
            parts.append(fact(f"Now {draft.at + 1} of {len(draft.fields)}", field.label or mask(field.key), 120))
        if field.default is not None:
            parts.append(fact("Default", in_words(field.default), 80))
        if field.kind == "input" or draft.own_words:
            parts.append(
                MessagePart("Reply with your answer." if field.kind == "input" else "Or reply in your own words.")
            )
    return parts


def _given(field: FormField, value: object) -> str:
    if value is None:
        return "-"
    return MASK if field.limits and field.limits.format == "password" else mask(in_words(value))


def _parts(lines: Iterable[Line]) -> Iterator[MessagePart]:
    """A card's lines. A command has a block to itself, so that no line of it can pass for another argument."""
    in_command = False

    def place(line: Line) -> tuple[bool, bool]:
        nonlocal in_command
        gutter, is_argument = line.gutter[1], bool(line.text) and line.text[0][0] == "class:key"
        in_command = gutter == "$ " or (in_command and gutter.startswith("│") and not is_argument)
        return gutter.startswith(("│", "$")), in_command

    for (is_block, _), alike in groupby(lines, place):
        texts = ((line.gutter[1].removeprefix("│ "), "".join(text for _, text in line.text)) for line in alike)
        if not is_block:
            yield from (MessagePart(label.strip() and f"{label.strip()}:", text) for label, text in texts)
        elif text := "\n".join(gutter + text for gutter, text in texts).rstrip("\n"):
            yield MessagePart(text=text, block=True)


def _beginning(parts: Iterable[MessagePart], room: int) -> Iterator[MessagePart]:
    for part in islice(parts, MOST_PARTS // 2):
        if (room := room - size(part.label) - 2) < 20:
            return
        yield (shown := _fit_to_show(part, room))
        room -= size(shown.text)


def _fit_to_show(part: MessagePart, longest: int) -> MessagePart:
    return part._replace(text=(cut if part.block else cut_line)(part.text, longest))


def _size(parts: Iterable[MessagePart]) -> int:
    return sum(size(part.label) + size(part.text) + 2 for part in parts)


def _rows(buttons: Sequence[Button], width: int) -> Rows:
    return [list(buttons[at : at + width]) for at in range(0, len(buttons), width)]


# Agents


def _name(it: Item | SessionInfo) -> str:
    """Agents of one kind in one project differ only by their sessions, whose ids may begin with the time."""
    session_id = local_id(it.session_id if isinstance(it, SessionInfo) else it.identity.session_id)
    project = (it.project or "").rpartition("/")[2]
    name = mask(f"{(it.agent or 'agent')[:40]}{f' in {project[:40]}' if project else ''} ({session_id[:13]})")
    return f"{it.tenant}: {name}" if it.tenant else name


def _who(it: Item | SessionInfo) -> MessagePart:
    return fact("Agent", _name(it), 120)


def _state(session: SessionInfo) -> str:
    return "closed" if session.closed else _TURN_STATES[session.turn_state]


def of_agent(session: SessionInfo, last_message: str | None, *, ended: bool) -> ChatMessage:
    """A session in the turn that the message is bound to, or between two turns. `ended` tells of the one before."""
    parts = [
        _who(session),
        *([MessagePart("Said:", cut_start(last_message, 2000), block=True)] if last_message else []),
    ]
    match _state(session):
        case "working":
            return ChatMessage("Working", [_who(session)], [[Button("Steer", "steer"), Button("Stop", "stop")]])
        case "stopping":
            return ChatMessage("Told to stop", [_who(session)])
        case "closed":
            return note("Its session has closed", *parts)
    buttons = [[Button("Send a message", "steer")]]
    return ChatMessage("Finished its turn" if ended else "Idle", parts, buttons, final=True)


def of_past_turn(session: SessionInfo, stopped_by: str) -> ChatMessage:
    if stopped_by:
        return note("Stopped", _who(session), fact("By", stopped_by))
    return note("This turn has ended", _who(session))


def of_agents(sessions: Sequence[tuple[int, SessionInfo]], title: str, last_messages: Mapping[str, str]) -> ChatMessage:
    if not sessions:
        return note("No agent is running")
    lines, room = [], min(LONGEST_MESSAGE // len(sessions) - 130, 200)
    for at, each in sessions:
        lines.append(MessagePart(f"{at + 1}. {_state(each)}:", cut_line(_name(each), 100)))
        if each.turn_state == "idle" and (said := last_messages.get(each.session_id)):
            lines.append(MessagePart("Said:", cut_start(end_of(said, room), room)))
    buttons = [Button(f"Open {at + 1}", f"open:{at}") for at, each in sessions if not each.closed]
    return ChatMessage(title, lines, _rows(buttons, 4), final=True)


def of_steering(session: SessionInfo) -> ChatMessage:
    return ChatMessage("Reply to this with your message", [_who(session)], wants_reply=True, final=True)


def of_ticket(session: SessionInfo, ticket: Ticket) -> ChatMessage:
    if ticket.state == "admitted":
        return note("The agent has your message", _who(session))
    if ticket.state in ("queued", "in_flight"):
        return ChatMessage("Your message is queued, and the agent has not taken it yet", [_who(session)])
    why = ENDINGS[ticket.why] if ticket.why else "it was taken back"
    return note(f"Your message never ran: {why}", _who(session), _quotation("You wrote", ticket.text))


def of_unsent(session: SessionInfo, text: str, *, offers: bool) -> ChatMessage:
    parts = [_who(session), MessagePart(f"It is now {_state(session)}."), _quotation("You wrote", text)]
    label = "Send it to the new turn" if _state(session) == "working" else "Send it as a new message"
    return ChatMessage("Not sent: the agent has moved on", parts, [[Button(label, "resend")]] * offers, final=True)
