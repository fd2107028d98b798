"""The commands of the "Answer" section that work in a terminal: `inbox`, `answer`, `away` and `grants`."""

import os
import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from permission_system.cli.common import (
    LateChoice,
    duration,
    json_option,
    open_ledger,
    os_user,
    print_json,
    print_table,
    say,
    span_of,
    tenant_name,
    tenants_option,
    tidy_on_signals,
)
from permission_system.text import short_path

if TYPE_CHECKING:
    from permission_hookspecs.tenants import Tenants
    from permission_system.console.waiting import Waiting
    from permission_system.inbox.form_models import Form
    from permission_system.inbox.grant_model import Grant
    from permission_system.inbox.models import ApprovalQuestion, Prompt
    from permission_system.ledger.database import Ledger
    from permission_system.policy.effects import Effect

_ACTIONS = {
    "approval": {"allow": "allow", "deny": "deny"},
    "plan": {"accept": "start_execution", "revise": "revise_plan", "decline": "exit_plan"},
    "recovery": {"accept": "continue", "continue_task": "continue_task", "revise": "revise"},
    "mcp": {"accept": "accept", "decline": "decline", "dismiss": "cancel"},
    "ask": {"accept": ""},
    "form": {"accept": "submit", "dismiss": "dismiss"},
}
_DETAILS = {
    "approval": (
        "reason",
        "session",
        "whole_session",
        "project",
        "broad",
        "pattern",
        "expires",
        "uses",
        "edit",
        "input",
        "note",
    ),
    "plan": ("feedback",),
    "recovery": ("feedback",),
    **dict.fromkeys(("mcp", "ask", "form"), ("set", "values")),
}


@click.command()
@click.argument("ref", required=False)
@click.option("--list", "once", is_flag=True, help="Print a list of what is waiting, and exit.")
@click.option("--forms", is_flag=True, help="List only forms. Without this option, --json lists only prompts.")
@tenants_option()
@json_option
def inbox_command(ref: str | None, once: bool, forms: bool, tenants: "Tenants", as_json: bool) -> None:
    """Answer the prompts and forms of all your agents.

    A prompt is a tool call or a question that waits for you. A form is a plugin's request for some values. In a
    terminal, the inbox stays open and shows each one as it arrives. If the output is not a terminal, it prints a list
    and exits.

    REF is the id of one prompt or form, from the first column of the list. Give it to print that one in full.

    \b
    Examples:
      permission-system inbox
      permission-system inbox --list
      permission-system inbox 4be0c1d27a90
    """
    from permission_system.console import waiting

    with open_ledger(as_json) as ledger:
        if ref is not None:
            item = waiting.find(ledger, ref, tenants)
            print_json(_described(item)) if as_json else _print_whole(item)
        elif as_json:
            print_json([_described(item) for item in (waiting.forms if forms else waiting.prompts)(ledger, tenants)])
        elif once or forms or not sys.stdout.isatty():
            _print_list(waiting.forms(ledger, tenants) if forms else waiting.everything(ledger, tenants))
        else:
            _live(ledger, tenants)


def _live(ledger: "Ledger", tenants: "Tenants") -> None:
    from permission_system.console.dialog import TerminalDialog
    from permission_system.console.live import LiveInbox

    with tidy_on_signals(), TerminalDialog() as dialog:
        LiveInbox(ledger, dialog, os_user(), tenants).run()


def _described(item: "Waiting") -> dict[str, Any]:
    from permission_system.console.wording import kind_of, ref_of, subject

    question = getattr(item, "question", item)
    return item.to_wire() | {
        "ref": ref_of(item),
        "kind": kind_of(item),
        "agentName": item.agent,
        "surface": getattr(question, "surface", None),
        "value": getattr(question, "value", None),
        "effect": getattr(question, "effect", None),
        "message": getattr(question, "message", None) or subject(item),
    }


def _print_list(items: Sequence["Waiting"]) -> None:
    from permission_system.console.wording import effect, kind_of, ref_of, subject

    def about(item: "Waiting") -> str:
        marks = {"dialog_only": "[only in its dialog] ", "leaves_sandbox": "[outside the sandbox] "}
        needed = getattr(getattr(item, "question", None), "approvers", 1)
        given = [each.by for each in getattr(item, "approvals", ())]
        people = f"[{len(given)} of {needed}{': ' * bool(given)}{', '.join(given)}] " * (needed > 1)
        return people + "".join(mark for name, mark in marks.items() if getattr(item, name, False)) + subject(item)

    if not items:
        click.echo("Nothing is waiting. Prompts arrive from `run`, `exec`, hooks and sessions with a ui.")
        return
    rows = (
        (ref_of(it), kind_of(it), span_of(time.time() - it.created), it.tenant, it.agent, effect(it), about(it))
        for it in items
    )
    print_table(("REF", "KIND", "AGE", "TENANT", "AGENT", "EFFECT", "ABOUT"), rows, whole=3)
    click.secho("\nSee one in full with `inbox REF`; settle it with `answer REF`.", dim=True)


def _print_whole(item: "Waiting") -> None:
    from permission_system.console import cards
    from permission_system.console.lines import fact, rows

    card = cards.of_item(item)
    lines = [*card.head, *card.body(), *card.foot, *cards.fields_of(item), fact("State", ("", item.state))]
    if hint := getattr(item, "hint", None):
        lines.append(fact("Answer", ("", hint)))
    for row in rows(lines, shutil.get_terminal_size((120, 24)).columns - 1):
        click.echo("".join(text for _, text in row))


@click.command()
@click.argument("ref")
@click.option("--allow", is_flag=True, help="Allow the call.")
@click.option("--deny", is_flag=True, help="Deny the call.")
@click.option("--reason", metavar="TEXT", help="With --deny: tell the agent why.")
@click.option(
    "--session", is_flag=True, help="With --allow: also allow calls like it by this agent, until its session ends."
)
@click.option(
    "--whole-session", is_flag=True, help="Like --session, but for the session's main agent and all its subagents."
)
@click.option(
    "--project",
    is_flag=True,
    help="With --allow: also allow calls like it in this project, until you revoke the grant.",
)
@click.option(
    "--broad",
    is_flag=True,
    help="Give the prompt's broad grant, such as \"run this project's checks\", if it offers one.",
)
@click.option(
    "--pattern",
    multiple=True,
    metavar="PATTERN",
    help="Grant this pattern instead of the one that the prompt offers. If it offers several, repeat the option "
    "for each, in order.",
)
@click.option("--expires", type=duration, metavar="TIME", help="End the grant after this long, such as 30m or 7d.")
@click.option(
    "--uses", type=click.IntRange(1), metavar="N", help="With --allow: allow N calls like it in all, counting this one."
)
@click.option(
    "--edit",
    multiple=True,
    metavar="NAME=VALUE",
    help="With --allow: change one argument of the call before it runs. Can be repeated.",
)
@click.option(
    "--input",
    metavar="JSON",
    help="With --allow: replace the call's whole input with this JSON object. Give - to read it from standard input.",
)
@click.option("--note", metavar="TEXT", help="With --allow: send the agent this text along with the call's result.")
@click.option(
    "--accept",
    is_flag=True,
    help="Start a plan, continue after a tool has failed, accept an MCP server's request, or submit a form.",
)
@click.option(
    "--continue-task", is_flag=True, help="After a tool has failed: let the agent continue for the whole task."
)
@click.option(
    "--revise", is_flag=True, help="Ask the agent to revise its plan, or the step that it proposes after a failure."
)
@click.option("--decline", is_flag=True, help="Drop a plan, or decline an MCP server's request.")
@click.option("--dismiss", is_flag=True, help="Close a form without values, or cancel an MCP server's request.")
@click.option("--feedback", metavar="TEXT", help="With an answer to a plan or a failure: send the agent this text.")
@click.option(
    "--set",
    multiple=True,
    metavar="KEY=VALUE",
    help="Answer one question, or fill in one field. Can be repeated, and implies --accept.",
)
@click.option(
    "--values",
    metavar="JSON",
    help="Give all the answers or fields as one JSON object. Give - to read it from standard input.",
)
@json_option
def answer_command(ref: str, as_json: bool, **options: Any) -> None:
    """Answer one prompt, or submit or dismiss one form.

    REF is its id, as `inbox --list` shows it. Answer a tool call with --allow or --deny. The options from --accept
    onwards are for plans, questions and forms.

    --allow alone allows this one call. Add --session or --project to give a grant, which also allows later calls like
    it. `inbox REF` shows the grants that a prompt offers.

    If the prompt is no longer waiting, nothing changes and the exit status is 1.

    \b
    Examples:
      permission-system answer 4be0c1d27a90 --allow
      permission-system answer 4be0c1d27a90 --allow --session --expires 2h
      permission-system answer 4be0c1d27a90 --deny --reason 'Use staging'
    """
    from permission_system.console import waiting, wording
    from permission_system.inbox.form_models import Form

    given = {name: value for name, value in options.items() if value not in (None, False, ())}
    for name in ("values", "input"):
        if given.get(name) == "-":
            given[name] = sys.stdin.buffer.read()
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


def _flags(names: Iterable[str]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)


def _answer(ledger: "Ledger", prompt: "Prompt", action: str, given: dict[str, Any]) -> tuple[dict[str, Any], str, bool]:
    from permission_system.console import fields, waiting, wording
    from permission_system.inbox import models
    from permission_system.inbox.prompts import Inbox

    waiting.require_pending(ledger, prompt)
    body: dict[str, Any] = {"action": action, "feedback": given.get("feedback")}
    match prompt.question:
        case models.ApprovalQuestion() as approval:
            body |= _approval(given, exact=approval.cwd is not None) | {"input": _edited(approval, given)}
        case models.AskQuestion() as questions:
            body = {"answers": fields.ask_answers(questions, _values(fields.ask_fields(questions), given))}
        case models.McpQuestion() as request if given.keys() & {"set", "values"}:
            values = _values(fields.mcp_fields(request) or [], given)
            body["content"] = values if "values" in given else fields.mcp_content(request, values)
    answer = models.parse_answer(prompt.kind, {key: value for key, value in body.items() if value is not None})
    outcome = Inbox(ledger).answer(prompt.identity, answer, by=os_user())
    outcome = waiting.confirmed(ledger, prompt, outcome, os_user())
    if outcome.state == "resolving":
        return outcome.to_wire(), f"{wording.UNCONFIRMED}. See `inbox {prompt.ref}`.", True
    if outcome.state == "pending":
        now = Inbox(ledger).get(prompt.ref) or prompt
        return outcome.to_wire(), f"Your approval counts once. {wording.approvals(now)}.", True
    words = wording.answered(answer)
    if isinstance(outcome.answer, models.Answer) and outcome.answer.input is not None:
        later = (
            "It is judged again when the agent resumes" if prompt.key else "If that needs more approval, it asks again"
        )
        words = f"{wording.sent(prompt, answer)}. {later}"
    if isinstance(answer, models.Answer) and answer.scope != "once" and prompt.question.kind == "approval":
        words = _granted(prompt.question, words, broad=answer.broad)
    return outcome.to_wire(), f"{words}.", True


def _granted(question: "ApprovalQuestion", words: str, *, broad: bool) -> str:
    if any(ask.grant_pattern is None and not (broad and ask.broad_offer) for ask in question.asks):
        return "Allowed, but a call like this asks every time"
    if not broad:
        return words
    from permission_system.console.cards import broad_offers

    return f"{words}: {'; '.join(broad_offers(question)) or 'the narrow grant, as this call has no broad one'}"


def _approval(given: dict[str, Any], *, exact: bool) -> dict[str, Any]:
    scopes = given.keys() & {"session", "whole_session", "project"}
    if "project" in scopes and len(scopes) > 1:
        raise click.UsageError("Give --session or --project, not both.")
    if "uses" in given and not scopes:
        scopes = {"session"}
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
        "uses": given.get("uses"),
        "note": given.get("note") or None,
    }


def _edited(question: "ApprovalQuestion", given: dict[str, Any]) -> Any:
    from permission_system.inbox import arguments
    from permission_system.ledger.models import refusing

    if "edit" in given and "input" in given:
        raise click.UsageError("Give --edit or --input, not both.")
    with refusing("invalid_answer", "The edit cannot be used"):
        if "input" in given:
            if not isinstance(input := arguments.exact_json(given["input"]), dict):
                raise ValueError("the input must be a JSON object")
            return input
        changes = [arguments.read_change(question, text) for text in given.get("edit", ())]
    return arguments.input_with(question, {name: each[name] for each in changes for name in each}) if changes else None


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


@click.command()
@click.argument("switch", type=click.Choice(["on", "off"]), required=False)
@json_option
def away_command(switch: str | None, as_json: bool) -> None:
    """Say that you are away from your desk, or back.

    While away mode is on, prompts go to the inbox first, instead of opening the agent's own dialog. They wait there for
    up to a day, so that you can answer from the inbox page or from chat.

    Give `on` or `off` to switch it. With neither, it prints whether away mode is on.

    \b
    Example:
      permission-system away on
    """
    from permission_system.inbox.prompts import Inbox

    with open_ledger(as_json) as ledger:
        inbox = Inbox(ledger)
        mode = inbox.set_away(switch == "on", by=os_user()) if switch else inbox.away()
    if as_json:
        print_json(mode.to_wire())
    elif mode.on:
        since = f" ({mode.by}, {span_of(time.time() - mode.since)} ago)" if mode.since and not switch else ""
        say(f"Away mode is on{since}. Asks go to the inbox first, and wait there for up to a day.")
    else:
        say("Away mode is off. Asks show in the agents' own dialogs as well as in the inbox.")


@click.group(invoke_without_command=True)
@tenants_option()
@json_option
@click.pass_context
def grants_command(context: click.Context, tenants: "Tenants", as_json: bool) -> None:
    """List, add or revoke standing permissions.

    A grant allows calls that match a pattern, in one session or one project, so that they no longer ask. You give one
    when you answer a prompt for the session or the project. Without a subcommand, this lists the grants that are in
    force.

    \b
    Examples:
      permission-system grants
      permission-system grants add 'npm test *'
      permission-system grants revoke 90d1f3a6c2b4
    """
    from permission_system.inbox.grants import Grants

    if context.invoked_subcommand and tenants:
        raise click.UsageError("Here --tenant only narrows the list. To give a grant, use `grants add --tenant NAME`.")
    if context.invoked_subcommand:  # `grants --json add` is `grants add --json`
        context.default_map = {context.invoked_subcommand: {"as_json": as_json}}
        return
    with open_ledger(as_json) as ledger:
        grants = Grants(ledger, tenants).all()
    if as_json:
        print_json([grant.to_wire() for grant in grants])
    elif grants:
        print_table(("ID", "ALLOWS", "TENANT", "FOR", "ENDS", "BY"), map(_row, grants))
        click.secho("\nTake one back with `grants revoke ID`.", dim=True)
    else:
        click.echo("There are no grants. Allowing a call for the session or the project makes one.")


def _effects() -> Sequence[str]:
    from permission_system.policy.effects import EFFECTS

    return EFFECTS[:-1]


def _broad_offers() -> Iterable[str]:
    from permission_system.policy.grants import BROAD_OFFERS

    return map(str, BROAD_OFFERS)


@grants_command.command("add")
@click.argument("pattern", required=False)
@click.option(
    "--tool",
    default="bash",
    metavar="NAME",
    help="Give the grant for this tool instead of bash. PATTERN then matches the call's path or name.",
)
@click.option(
    "--effect",
    type=LateChoice(_effects),
    help="The most severe effect that the grant covers. Default: the effect of the command in PATTERN.",
)
@click.option(
    "--broad",
    type=LateChoice(_broad_offers),
    help="Instead of a PATTERN: allow every call in the project that has this effect.",
)
@click.option("--expires", type=duration, metavar="TIME", help="End the grant after this long, such as 30m or 7d.")
@click.option("--uses", type=click.IntRange(1), metavar="N", help="End the grant once it has allowed N calls.")
@click.option(
    "--cwd",
    default=".",
    type=click.Path(exists=True, file_okay=False),
    help="Give the grant for the project that holds this folder. Default: the current folder.",
)
@click.option(
    "--tenant",
    metavar="NAME",
    type=tenant_name,
    help="Give the grant to this tenant's sessions. Default: sessions that have no tenant.",
)
@json_option
def grants_add(
    pattern: str | None,
    tool: str,
    effect: "Effect | None",
    broad: "Effect | None",
    expires: timedelta | None,
    uses: int | None,
    cwd: str,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Give a grant for this project, without a prompt.

    PATTERN says which commands it allows, and `*` in it matches any text. Put it in quotes. A grant only answers calls
    that the policy asks about: it never allows what a rule denies.

    \b
    Examples:
      permission-system grants add 'git push *' --expires 7d
      permission-system grants add --tool edit 'docs/*'
      permission-system grants add --broad check
    """
    from permission_system import config
    from permission_system.inbox.grants import Grants
    from permission_system.ledger.models import refusing
    from permission_system.policy import Policy, find_project
    from permission_system.policy.grants import broad_terms
    from permission_system.policy.offers import terms_for_pattern
    from permission_system.policy.repository import main_checkout

    if (pattern is None) == (broad is None) or (broad and (effect or tool != "bash")):
        raise click.UsageError("Give either a pattern in quotes, such as 'npm test *', or --broad alone.")
    checkout = find_project(cwd)
    with open_ledger(as_json) as ledger:
        with refusing("invalid_request", "Nothing was granted"):
            if pattern is None:
                terms = broad_terms(broad)
            else:
                policy = Policy.discover(os.environ.get(config.POLICY_VARIABLE))
                terms = terms_for_pattern(policy, tool, pattern.strip(), effect, checkout)
        life = None if expires is None else expires.total_seconds()
        project = main_checkout(checkout)
        grant = Grants(ledger).add(
            "project", **vars(terms), project=project, tenant=tenant, by=os_user(), expires_in=life, uses=uses
        )
    print_json(grant.to_wire()) if as_json else say(f"Grant {grant.id} for {_whom(grant)}: {_allows(grant)}.")


@grants_command.command("revoke")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@json_option
def grants_revoke(ids: tuple[str, ...], as_json: bool) -> None:
    """Take grants back.

    Each ID is from the first column of `grants`. If one answer gave several grants, all of them are revoked together.
    Running agents ask again from their next call.
    """
    from permission_system.inbox.grants import Grants

    with open_ledger(as_json) as ledger:
        revoked = Grants(ledger).revoke_all(ids)
    if as_json:
        print_json([grant.to_wire() for grant in revoked])
        return
    for grant in revoked:
        what = f"'{grant.description}'" if grant.broad else f"{grant.surface} '{grant.pattern}'"
        say(f"Revoked {what} for {_whom(grant)}.")


def _row(grant: "Grant") -> tuple[str | None, ...]:
    lasts = "never" if grant.scope == "project" else "with session"
    ends = lasts if grant.expires is None else f"in {span_of(grant.expires - time.time())}"
    if grant.uses_left:
        ends = f"after {grant.uses_left:,} more" + ("" if ends == "never" else f", or {ends}")
    return grant.id, _allows(grant), grant.tenant, _holder(grant), ends, grant.by


def _allows(grant: "Grant") -> str:
    return grant.description if grant.broad else f"{grant.surface} {grant.pattern} ({grant.description})"


def _whom(grant: "Grant") -> str:
    return f"{_holder(grant)} of the tenant {grant.tenant}" if grant.tenant else _holder(grant)


def _holder(grant: "Grant") -> str:
    from permission_hookspecs.tenants import local_id

    if grant.scope == "project":
        return f"project {short_path(grant.project or '')}"
    return f"session {local_id(grant.holder)}" if grant.holder else f"all of session {local_id(grant.session_id or '')}"
