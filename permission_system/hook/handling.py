"""What each kind of event does to a conversation, and how it is answered."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from permission_system.adapters.claude_code import invite_retries
from permission_system.adapters.runs import text_of
from permission_system.concurrency import in_background
from permission_system.errors import Refusal
from permission_system.gate import reasons
from permission_system.gate.call import Call, Decision
from permission_system.gate.deferral import Deferral, LeftCall, same_input
from permission_system.hook.calls import HOOK_GONE, DialogCall, HookCall
from permission_system.hook.events import HookEvent, HookEventKind, HookReply, ObservedResult
from permission_system.hook.installing.entries import hears_prompts
from permission_system.hook.request import HookRequest
from permission_system.hook.sessions import MOST_CALLS, HostSession
from permission_system.inbox.models import ApprovalQuestion
from permission_system.plugins.hosts.claude_code import not_run, runs_in_background
from permission_system.steering.models import Ticket
from permission_system.text import one_line

_RECORDING_SECONDS = 5


def handle(conversation: HostSession, visit: HookRequest) -> None:
    _HANDLERS[visit.kind](conversation, visit)


def _start(conversation: HostSession, visit: HookRequest) -> None:
    if visit.event.agent_id:
        conversation.note(visit.event)
    else:
        _ = conversation.session.parts.seat.binding  # which lists the session, so that it can be steered
        conversation.report()
    visit.reply(HookReply())


def _message(conversation: HostSession, visit: HookRequest) -> None:
    conversation.begin_turn(visit.event, new=True)
    conversation.note(visit.event)
    _answer(conversation, visit, HookReply())


def _before_tool(conversation: HostSession, visit: HookRequest) -> None:
    event, host = visit.event, visit.host
    conversation.begin_turn(event, new=False)
    with conversation.lock:
        was_refused = conversation.left.take_refused(event.agent_id, event.tool_name, event.tool_input)
    deferral = Deferral(host_asks=was_refused) if hears_prompts(host, visit.variables) else None
    call = HookCall(event)
    if host.shows_dialog(event, visit.variables):
        call = DialogCall(event, host, dialog_only=runs_in_background(event))
    visit.caller.on_gone(lambda: call.abandon(HOOK_GONE))
    _authorize(conversation, visit, call, deferral)
    if isinstance(call, DialogCall) and call.waiter and not call.decision.done():
        _ask_in_dialog(conversation, visit, call)
        return
    decision = _decision(visit, call)
    is_left = decision.resolution == "left_to_host"
    if is_left and deferral:
        with conversation.lock:
            conversation.left.add(
                LeftCall(event.tool_use_id, event.agent_id, event.tool_name, event.tool_input, deferral)
            )
    elif decision.resolution.startswith("user_approved") and host.asks_again:
        conversation.approved = [*conversation.approved[-MOST_CALLS:], event]
    _answer(conversation, visit, HookReply() if is_left else _reply_to(decision))
    if decision.allowed and event.tool_name in host.hides_subagents_in:
        with conversation.lock:
            conversation.hidden_subagents += 1


def _authorize(conversation: HostSession, visit: HookRequest, call: HookCall, deferral: Deferral | None) -> None:
    """Send the call through the gate, and return once it is settled or waits for a person."""
    event, session = call.event, conversation.session_for(call.event)

    def authorize() -> None:
        try:
            decision = session.authorize(
                event.tool_name, event.tool_input, cwd=visit.cwd, withdrawn=call, deferral=deferral
            )
        except BaseException as error:
            conversation.calls.discard(call)
            call.decision.set_exception(error)
        else:
            conversation.calls.discard(call)
            call.decision.set_result(decision)
        if call.waiter:
            conversation.report()

    conversation.add(call)
    in_background(authorize)
    visit.wait_for(call.decision, call.asked)
    conversation.note(event)


def _decision(visit: HookRequest, call: HookCall) -> Decision:
    """Wait for it, as long as the host waits for its hook."""
    if not visit.wait_for(call.decision):
        call.time_out()
        if not wait([call.decision], 1).done:
            call.abandon(HOOK_GONE)
    return call.decision.result(_RECORDING_SECONDS)


def _ask_in_dialog(conversation: HostSession, visit: HookRequest, call: DialogCall) -> None:
    # The hook that runs beside a dialog is not told which call it is for, only the tool and its input.
    with conversation.lock:
        alike = _unclaimed_like(conversation, call.event)
        for each in alike if len(alike) > 1 else ():
            each.leave_to_dialog()
    question = call.waiter.prompt.question if call.waiter else None
    asks = question.asks if isinstance(question, ApprovalQuestion) else ()
    about = ", ".join(one_line(f"{each.surface} '{each.value[:80]}'") for each in asks[:3])
    where = "" if call.dialog_only else " Answer here or in `permission-system inbox`."
    visit.reply(HookReply("ask", f"permission-system asks about {about or 'this call'}.{where}"))


def _host_prompt(conversation: HostSession, visit: HookRequest) -> None:
    event = visit.event
    with conversation.lock:
        approved = next((each for each in conversation.approved if _is_about(event, each)), None)
        dialogs = _unclaimed_like(conversation, event)
        if dialog := next((each for each in dialogs if not each.dialog_only), None):
            dialog.claimed = True
        elif approved:
            conversation.approved.remove(approved)
    if dialog:
        _wait_beside(conversation, visit, dialog)
    elif approved:
        visit.reply(HookReply(None if conversation.is_stopped() else "allow"))
    elif event.tool_name:
        _unasked_prompt(conversation, visit, is_listed=bool(dialogs))
    else:  # Gemini CLI does not say what it asks about
        _leave_prompt(conversation, visit)


def _unasked_prompt(conversation: HostSession, visit: HookRequest, *, is_listed: bool) -> None:
    """The host asks by itself. The gate may not even have seen the call, as when another hook has changed its input."""
    event, host, session = visit.event, visit.host, conversation.session_for(visit.event)
    call = Call("", event.tool_name, event.tool_input, visit.cwd, session.agent, session.id, None, "tool_call")
    outcome = session.parts.judge.judge(call).outcome
    if outcome and not outcome.allowed:
        _refuse_prompt(conversation, visit)
    elif call.is_deferred and not is_listed and host.wants_a_person(event):
        _take_over_prompt(conversation, visit)
    else:
        _leave_prompt(conversation, visit)


def _leave_prompt(conversation: HostSession, visit: HookRequest) -> None:
    conversation.note(visit.event, blocked=not conversation.dialogs())
    visit.reply(HookReply())


def _refuse_prompt(conversation: HostSession, visit: HookRequest) -> None:
    event, session = visit.event, conversation.session_for(visit.event)
    unasked: Future[str] = Future()
    unasked.set_result("The policy changed while the call was judged. Try it again.")
    decision = session.authorize(event.tool_name, event.tool_input, cwd=visit.cwd, withdrawn=unasked)
    conversation.note(event, blocked=decision.allowed)
    visit.reply(HookReply() if decision.allowed else _reply_to(decision))


def _take_over_prompt(conversation: HostSession, visit: HookRequest) -> None:
    """The host wants approval for a call that the policy leaves to it. That becomes our ask."""
    event, host, deferral = visit.event, visit.host, Deferral()
    with conversation.lock:
        alike = conversation.left.like(event.agent_id, event.tool_name, event.tool_input)
        if alike:
            conversation.left.end(alike[-1].id)
            event, deferral = event.model_copy(update={"tool_use_id": alike[-1].id}), alike[-1].deferral
    deferral.host_asks, deferral.caution = True, host.caution(event)
    dialog = host.prompt_dialog(event, visit.variables, visit.host_argv)
    if dialog == "without_inbox" and conversation.session.system.ledger.backend.has_followers():
        dialog = None
    if dialog and not event.tool_use_id:  # what the person chooses there could not be followed
        _leave_prompt(conversation, visit)
        return
    call = HookCall(event)
    if dialog:
        # Of identical calls, the host does not say which one a dialog is for.
        has_twin = len(alike) > 1 or any(_is_about(event, each.event) for each in conversation.dialogs())
        call = DialogCall(event, host, dialog_only=has_twin or dialog != "beside_hook")
        call.claimed = True
    # Once a dialog is listed, it outlives this hook.
    visit.caller.on_gone(lambda: None if dialog and call.waiter else call.abandon(HOOK_GONE))
    _authorize(conversation, visit, call, deferral)
    if not (isinstance(call, DialogCall) and call.waiter and not call.decision.done()):
        _answer(conversation, visit, _reply_to(_decision(visit, call)))
    elif call.dialog_only:
        visit.reply(HookReply())
    else:
        _wait_beside(conversation, visit, call)


def _wait_beside(conversation: HostSession, visit: HookRequest, dialog: DialogCall) -> None:
    """Hand the gate's outcome to the host, unless the person at its dialog is faster."""
    if not visit.wait_for(dialog.proposal, dialog.sighting, visit.caller.ended):
        dialog.time_out()
        wait([dialog.proposal], _RECORDING_SECONDS)
    if dialog.proposal.done() and not (dialog.sighting.done() or visit.caller.ended.done()):
        outcome = dialog.proposal.result()
        decision = Decision("", outcome.allowed, outcome.resolution, outcome.reason, outcome.by)
        dialog.delivered = True  # before the host can act on it
        written = dialog.delivered = _answer(conversation, visit, _reply_to(decision))
        conversation.report()
    else:
        written = visit.reply(HookReply())
    if not written:
        dialog.lose_hook()


def _after_tool(conversation: HostSession, visit: HookRequest) -> None:
    event = visit.event
    _see(conversation, {event.tool_use_id: ObservedResult("ran")})
    with conversation.lock:
        conversation.approved = [each for each in conversation.approved if each.tool_use_id != event.tool_use_id]
        conversation.left.end(event.tool_use_id)
        if event.tool_name in visit.host.hides_subagents_in and conversation.hidden_subagents:
            conversation.hidden_subagents -= 1
    conversation.note(visit.event)
    _answer(conversation, visit, HookReply())


def _after_batch(conversation: HostSession, visit: HookRequest) -> None:
    # Those that ran have been seen by now.
    _see(conversation, {each.tool_use_id: not_run(each.tool_response) for each in visit.event.tool_calls})
    with conversation.lock:
        results = [(each.tool_use_id, each.tool_response) for each in visit.event.tool_calls]
        invitation = invite_retries(conversation.left, results)
    conversation.note(visit.event)
    _answer(conversation, visit, HookReply(context=invitation))


def _finishing(conversation: HostSession, visit: HookRequest) -> None:
    if visit.event.agent_id or not _is_of_this_turn(conversation, visit.event):
        visit.reply(HookReply())
    elif not _steer(conversation, visit, HookReply()):
        _broken_off(conversation, visit)


def _broken_off(conversation: HostSession, visit: HookRequest) -> None:
    if visit.event.agent_id:
        conversation.end_subagent(visit.event.agent_id)
    elif visit.kind != "subagent_end" and _is_of_this_turn(conversation, visit.event):
        conversation.finish_turn(broken_off=visit.kind == "broken_off")
    visit.reply(HookReply())


def _answer(conversation: HostSession, visit: HookRequest, reply: HookReply) -> bool:
    """Reply with the steering messages that wait, or with a halt if the turn was stopped. True once the host has it."""
    if _steer(conversation, visit, reply):
        return visit.caller.ended.result()
    halt = conversation.is_stopped() and visit.kind in visit.host.halts_at
    may_run = reply.verdict == "allow" or (reply.verdict is None and visit.kind == "before_tool")
    if conversation.is_stopped() and may_run:
        reply = HookReply("deny", f"Permission denied (cancelled): {reasons.STOPPED}")
    written = visit.reply(reply._replace(halt=halt))
    if halt and written:
        if visit.event.agent_id:
            conversation.end_subagent(visit.event.agent_id)
        else:
            conversation.finish_turn()
    return written


def _steer(conversation: HostSession, visit: HookRequest, reply: HookReply) -> bool:
    """If messages wait and this reply can carry them, send it. They are admitted only once the host has them."""
    turn = conversation.session_for(visit.event).current_turn
    is_for_subagent = conversation.hidden_subagents and visit.kind == "after_tool"
    if turn is None or is_for_subagent or visit.kind not in visit.host.carries_context:
        return False
    if not (tickets := turn.lease()):
        return False
    context = "\n\n".join(filter(None, [reply.context, *map(_text_of, tickets)]))
    written = visit.reply(reply._replace(context=context))
    with suppress(Refusal):  # the turn has ended, and given the tickets back
        (turn.ack if written else turn.nack)(*tickets)
    return True


def _text_of(ticket: Ticket) -> str:
    return f"The user sent this message: {text_of(ticket)}"


def _reply_to(decision: Decision) -> HookReply:
    return HookReply("allow") if decision.allowed else HookReply("deny", decision.message)


def _see(conversation: HostSession, sightings: dict[str | None, ObservedResult]) -> None:
    seen = [each for each in conversation.dialogs() if each.event.tool_use_id in sightings]
    for dialog in seen:
        dialog.see(sightings[dialog.event.tool_use_id])
    wait([dialog.decision for dialog in seen], _RECORDING_SECONDS)  # the next call must find any new grant


def _is_of_this_turn(conversation: HostSession, event: HookEvent) -> bool:
    return None in (event.turn_id, conversation.host_turn_id) or event.turn_id == conversation.host_turn_id


def _unclaimed_like(conversation: HostSession, event: HookEvent) -> list[DialogCall]:
    return [
        each
        for each in conversation.dialogs()
        if not each.claimed and _is_about(event, each.event) and each.event.tool_input == event.tool_input
    ]


def _is_about(prompt: HookEvent, call: HookEvent) -> bool:
    is_same_tool = (prompt.agent_id, prompt.tool_name) == (call.agent_id, call.tool_name)
    return is_same_tool and same_input(prompt.tool_input, call.tool_input)


_HANDLERS: dict[HookEventKind, Callable[[HostSession, HookRequest], None]] = {
    "start": _start,
    "message": _message,
    "before_tool": _before_tool,
    "host_prompt": _host_prompt,
    "after_tool": _after_tool,
    "after_batch": _after_batch,
    "finishing": _finishing,
    "broken_off": _broken_off,
    "subagent_end": _broken_off,
    "end": _broken_off,
}
