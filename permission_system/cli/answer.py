"""`permission-system answer`"""

import sys
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from permission_system.cli.durations import duration
from permission_system.cli.reporting import json_option, open_ledger, os_user, print_json, say

if TYPE_CHECKING:
    from permission_system.inbox.form_models import Form
    from permission_system.inbox.models import ApprovalQuestion, Prompt
    from permission_system.ledger.database import Ledger

_ACTIONS = {
    "approval": {"allow": "allow", "deny": "deny"},
    "plan": {"accept": "start_execution", "revise": "revise_plan", "decline": "exit_plan"},
    "recovery": {"accept": "continue", "continue_task": "continue_task", "revise": "revise"},
    "mcp": {"accept": "accept", "decline": "decline", "dismiss": "cancel"},
    "ask": {"accept": ""},
    "form": {"accept": "submit", "dismiss": "dismiss"},
}
_DETAILS = {
    "approval": ("reason", "session", "whole_session", "project", "broad", "pattern", "expires"),
    "plan": ("feedback",),
    "recovery": ("feedback",),
    **dict.fromkeys(("mcp", "ask", "form"), ("set", "values")),
}


@click.command()
@click.argument("ref")
@click.option("--allow", is_flag=True, help="Allow the call.")
@click.option("--deny", is_flag=True, help="Deny the call.")
@click.option("--reason", metavar="TEXT", help="With --deny: what the agent is told.")
@click.option("--session", is_flag=True, help="With --allow: also calls like it, by this agent in this session.")
@click.option("--whole-session", is_flag=True, help="The same, for every agent of the session.")
@click.option("--project", is_flag=True, help="The same, for the project.")
@click.option("--broad", is_flag=True, help="Grant the broad offer, such as all checks, where there is one.")
@click.option("--pattern", multiple=True, metavar="PATTERN", help="Grant this instead; one for each that is offered.")
@click.option("--expires", type=duration, metavar="TIME", help="End the grant after, for example, 30m or 7d.")
@click.option("--accept", is_flag=True, help="Start a plan, continue after a failure, accept a request, submit a form.")
@click.option("--continue-task", is_flag=True, help="Continue after a failure, for the whole task.")
@click.option("--revise", is_flag=True, help="Send back a plan, or the step after a failure.")
@click.option("--decline", is_flag=True, help="Drop a plan, or decline an MCP request.")
@click.option("--dismiss", is_flag=True, help="Dismiss a form, or cancel an MCP request.")
@click.option("--feedback", metavar="TEXT", help="For a plan or a failure: what the agent is told.")
@click.option("--set", multiple=True, metavar="KEY=VALUE", help="A question's or field's value. Implies --accept.")
@click.option("--values", metavar="JSON", help="All the values as a JSON object; - reads it from standard input.")
@json_option
def command(ref: str, as_json: bool, **options: Any) -> None:
    """Answer one prompt, or submit or dismiss one form.

    REF is from `inbox`. Exits with 1, and changes nothing, if it is no longer waiting.
    """
    from permission_system.console import waiting, wording
    from permission_system.inbox.form_models import Form

    given = {name: value for name, value in options.items() if value not in (None, False, ())}
    if "values" in given and given["values"] == "-":
        given["values"] = sys.stdin.buffer.read()
    with open_ledger(as_json) as ledger:
        item = waiting.find(ledger, ref)
        action = _action(wording.kind_of(item), given)
        if isinstance(item, Form):
            result, words, settled = _fill(ledger, item, action, given)
        else:
            result, words, settled = _answer(ledger, item, action, given)
    print_json({"ref": ref, **result}) if as_json else say(words, err=not settled)
    sys.exit(0 if settled else 1)


def _action(kind: str, given: dict[str, Any]) -> str:
    actions = _ACTIONS[kind]
    chosen = given.keys() & actions.keys() or ({"accept"} if given.keys() & {"set", "values"} else set())
    if len(chosen) != 1 or given.keys() - {*actions, *_DETAILS[kind]}:
        raise click.UsageError(
            f"This is of the kind {kind}. Give one of {_flags(actions)}; it also takes {_flags(_DETAILS[kind])}."
        )
    return actions[chosen.pop()]


def _flags(names: Any) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)


def _answer(ledger: "Ledger", prompt: "Prompt", action: str, given: dict[str, Any]) -> tuple[dict[str, Any], str, bool]:
    from permission_system.console import fields, waiting, wording
    from permission_system.inbox import models
    from permission_system.inbox.prompts import Inbox

    waiting.require_pending(ledger, prompt)
    body: dict[str, Any] = {"action": action, "feedback": given.get("feedback")}
    match prompt.question:
        case models.ApprovalQuestion() as approval:
            body |= _approval(given, exact=approval.cwd is not None)
        case models.AskQuestion() as questions:
            body = {"answers": fields.ask_answers(questions, _values(fields.ask_fields(questions), given))}
        case models.McpQuestion() as request if given.keys() & {"set", "values"}:
            values = _values(fields.mcp_fields(request) or [], given)
            body["content"] = values if "values" in given else fields.mcp_content(request, values)
    answer = models.parse_answer(prompt.kind, {key: value for key, value in body.items() if value is not None})
    outcome = Inbox(ledger).answer(prompt.identity, answer, by=os_user())
    note = " (recorded; the agent has yet to confirm it)" * (outcome.state == "resolving")
    words = wording.answered(answer)
    if isinstance(answer, models.Answer) and answer.scope != "once" and prompt.question.kind == "approval":
        words = _granted(prompt.question, words, broad=answer.broad)
    return outcome.to_wire(), f"{words}{note}.", True


def _granted(question: "ApprovalQuestion", words: str, *, broad: bool) -> str:
    from permission_system.console.cards import broad_offers

    if any(ask.grant_pattern is None and not (broad and ask.broad_offer) for ask in question.asks):
        return "Allowed, but a call like this asks every time"
    if not broad:
        return words
    return f"{words}: {'; '.join(broad_offers(question)) or 'the narrow grant, as this call has no broad one'}"


def _approval(given: dict[str, Any], *, exact: bool) -> dict[str, Any]:
    scopes = given.keys() & {"session", "whole_session", "project"}
    if "project" in scopes and len(scopes) > 1:
        raise click.UsageError("Give --session or --project, not both.")
    if not scopes and given.keys() & {"broad", "pattern", "expires"}:
        raise click.UsageError("--broad, --pattern and --expires describe a grant: add --session or --project.")
    if not exact and given.keys() & {"whole_session", "project", "broad", "pattern", "expires"}:
        raise click.UsageError(
            "Only a description of this call is known, so a grant can only be --session, as offered."
        )
    expires: timedelta | None = given.get("expires")
    return {
        "scope": "project" if "project" in scopes else "session" if scopes else "once",
        "wholeSession": "whole_session" in scopes,
        "broad": given.get("broad"),
        "patterns": given.get("pattern"),
        "expiresIn": None if expires is None else expires.total_seconds(),
        "reason": given.get("reason") or None,
    }


def _fill(ledger: "Ledger", form: "Form", action: str, given: dict[str, Any]) -> tuple[dict[str, Any], str, bool]:
    from permission_system.console import waiting, wording
    from permission_system.inbox.forms import Forms

    waiting.require_pending(ledger, form)
    if action == "dismiss":
        Forms(ledger).dismiss(form.identity, by=os_user())
        return {"state": "dismissed"}, "Dismissed.", True
    result = Forms(ledger).submit(form.identity, _values(form.fields, given), by=os_user())
    return result.to_wire(), wording.submitted(result), result.accepted


def _values(known: Any, given: dict[str, Any]) -> dict[str, Any]:
    from permission_system.console.fields import read_values
    from permission_system.ledger.models import parse_json, refusing

    if "values" in given and "set" in given:
        raise click.UsageError("Give --set or --values, not both.")
    with refusing("invalid_answer", "The values cannot be read"):
        if "values" not in given:
            return read_values(known, given.get("set", ()))
        if not isinstance(values := parse_json(given["values"]), dict):
            raise ValueError("they must be a JSON object")
        return values
