"""A prompt, a form or an answer in a few words. The text is not yet made safe for a terminal."""

from permission_system.events.masking import shortened
from permission_system.inbox import models
from permission_system.inbox.form_models import Form, Submission
from permission_system.ledger.states import ENDINGS
from permission_system.policy.effects import in_plain_words
from permission_system.text import as_json_text

UNCONFIRMED = "Sent, but not yet confirmed: an answer in the agent's own dialog may have come first"

_LONGEST_ARGUMENTS = 200
_ACTIONS = {
    "start_execution": "Plan accepted",
    "revise_plan": "Plan sent back",
    "exit_plan": "Plan dropped",
    "continue": "Told to continue",
    "continue_task": "Told to continue the task",
    "revise": "Told to revise",
    "accept": "Accepted",
    "decline": "Declined",
    "cancel": "Cancelled",
}
_SUBMISSIONS = {
    "accepted": "Submitted",
    "submitting": "Submitted, and the plugin has not replied yet",
    "declined": "The plugin declined it",
    "failed": "The plugin failed",
}


def ref_of(item: models.Prompt | Form) -> str:
    return item.identity.form_instance_id if isinstance(item, Form) else item.ref


def kind_of(item: models.Prompt | Form) -> str:
    return "form" if isinstance(item, Form) else item.kind


def subject(item: models.Prompt | Form) -> str:
    if isinstance(item, Form):
        return item.title or item.message or f"{item.identity.plugin_id}: {item.identity.surface_id}"
    match item.question:
        case models.ApprovalQuestion(tool=tool, value=value, input=input) if input and value == tool.lower():
            return with_arguments(tool, input)
        case models.ApprovalQuestion(surface=surface, value=value, message=message):
            return ": ".join(dict.fromkeys(filter(None, (surface, value)))) or message
        case models.AskQuestion(questions=items):
            return items[0].text
        case models.PlanQuestion(plan=plan):
            return plan.strip().partition("\n")[0]
        case models.RecoveryQuestion(tool=tool, diagnosis=diagnosis):
            return f"{tool} failed: {diagnosis}"
        case models.McpQuestion(server=server, message=message):
            return f"{server}: {message}"


def with_arguments(tool: str, input: object) -> str:
    """A call that has no command or path to be known by, such as a refund."""
    return f"{tool}: {shortened(as_json_text(input), _LONGEST_ARGUMENTS)}"


def effect(item: models.Prompt | Form) -> str | None:
    """What a call that waits for approval does, if that is known."""
    if isinstance(item, Form) or item.question.kind != "approval" or item.question.effect is None:
        return None
    return in_plain_words(item.question.effect)


def answered(answer: models.AnyAnswer) -> str:
    match answer:
        case models.Answer(action="deny"):
            return "Denied"
        case models.Answer(input=dict()):
            return "Allowed as edited"
        case models.Answer(uses=int(uses)) if uses > 1:
            return f"Allowed {uses:,} times in the {'whole ' * answer.whole_session}{answer.scope}"
        case models.Answer(scope="once"):
            return "Allowed once"
        case models.Answer():
            return f"Allowed for the {'whole ' * answer.whole_session}{answer.scope}"
        case models.AskAnswer():
            return "Answered"
        case _:
            return _ACTIONS[answer.action]


def approvals(prompt: models.Prompt) -> str | None:
    """Who has approved so far, if a rule wants several people."""
    if prompt.question.kind != "approval" or prompt.question.approvers == 1:
        return None
    given = "; ".join(f"{each.by} ({each.note})" if each.note else each.by for each in prompt.approvals)
    return f"{prompt.question.approvers} people must allow it. So far: {given or 'nobody'}"


def sent(prompt: models.Prompt, answer: models.AnyAnswer) -> str:
    """What a person has done with an answer, when its outcome is not known or not final."""
    if answer.rejects or approvals(prompt) is None:
        return answered(answer)
    return (
        "Edited, which voids any other approval"
        if getattr(answer, "input", None)
        else "Approved. It runs once enough people have"
    )


def submitted(result: Submission) -> str:
    return _SUBMISSIONS[result.state] + (f": {result.message}" if result.message else "")


def ending(outcome: models.Outcome) -> str:
    """For a prompt that was settled somewhere else, or by nobody."""
    if outcome.why:
        return f"Closed: {ENDINGS[outcome.why]}"
    what = f" ({answered(outcome.answer).lower()})" if outcome.answer else ""
    return f"Answered elsewhere{f' by {outcome.by}' if outcome.by else ''}{what}"
