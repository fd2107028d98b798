"""Everything that waits for a person: prompts and forms, each known by a ref."""

from permission_hookspecs.tenants import Tenants
from permission_system.console import wording
from permission_system.errors import Refusal
from permission_system.inbox.form_models import Form
from permission_system.inbox.forms import Forms
from permission_system.inbox.models import Outcome, Prompt
from permission_system.inbox.prompts import Inbox
from permission_system.ledger import entries, fence
from permission_system.ledger.clients import wait_until
from permission_system.ledger.database import Ledger
from permission_system.ledger.models import every_item
from permission_system.ledger.states import FORM, PROMPT

Waiting = Prompt | Form

_CONFIRMING_SECONDS = 2


def prompts(ledger: Ledger, tenants: Tenants = None) -> list[Prompt]:
    return [prompt for prompt in every_item(Inbox(ledger, tenants).pending) if is_pending(prompt)]


def forms(ledger: Ledger, tenants: Tenants = None) -> list[Form]:
    return [form for form in every_item(Forms(ledger, tenants).pending) if is_pending(form)]


def everything(ledger: Ledger, tenants: Tenants = None) -> list[Waiting]:
    """The oldest first."""
    found: list[Waiting] = [*prompts(ledger, tenants), *forms(ledger, tenants)]
    return sorted(found, key=lambda item: item.created)


def get(ledger: Ledger, ref: str, tenants: Tenants = None) -> Waiting | None:
    return Inbox(ledger, tenants).get(ref) or Forms(ledger, tenants).get(ref)


def find(ledger: Ledger, ref: str, tenants: Tenants = None) -> Waiting:
    if item := get(ledger, ref, tenants):
        return item
    raise Refusal("not_pending", f"There is no prompt or form {ref[:100]!r}. `inbox --list` shows what waits")


def is_pending(item: Waiting) -> bool:
    return item.state in ("pending", "open")


def require_pending(ledger: Ledger, item: Waiting) -> None:
    """The ledger lets a repeated answer share the first one's result. A person should be told that theirs came late."""
    kind, id = (FORM, item.identity.form_instance_id) if isinstance(item, Form) else (PROMPT, item.ref)
    if not is_pending(item) and (entry := entries.get(ledger, kind, id)):
        refusal = fence.too_late(entry)
        answer = item.outcome.answer if isinstance(item, Prompt) and item.outcome else None
        raise Refusal(refusal.code, refusal.message + (f" ({wording.answered(answer).lower()})" if answer else ""))


def confirmed(ledger: Ledger, prompt: Prompt, outcome: Outcome, by: str) -> Outcome:
    """Give the agent a moment to follow the answer that was just given `by` someone. Refuses if it went another way."""
    if outcome.state == "pending" or (outcome.state != "resolving" and _is_by(outcome, by)):
        return outcome
    inbox = Inbox(ledger)
    wait_until(ledger, lambda: bool((inbox.get(prompt.ref) or prompt).closed), _CONFIRMING_SECONDS)
    now = inbox.get(prompt.ref) or prompt
    if now.outcome and not _is_by(now.outcome, by):
        require_pending(ledger, now)
    return now.outcome or outcome


def _is_by(outcome: Outcome, name: str) -> bool:
    """Alone, or as one of several approvers."""
    return name in (outcome.by, *(outcome.by or "").split(", "))
