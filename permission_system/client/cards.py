"""The open prompts as one interface shows them, with the answers that its user is still writing."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from permission_hookspecs import channels
from permission_system.client.client import Client
from permission_system.client.connection import Unreachable
from permission_system.client.stream import Gap
from permission_system.errors import LedgerError, Refusal
from permission_system.inbox.models import AnyAnswer, Outcome, Prompt, PromptIdentity
from permission_system.ledger.models import JournalEvent

_STALE = ("stale_binding", "stale_runtime", "stale_turn", "not_pending", "already_resolved", "unavailable")


class Cards:
    """Prompts and drafts are keyed by the whole identity, so neither passes to a successor. For one thread."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.prompts: dict[PromptIdentity, Prompt] = {}
        self.drafts: dict[PromptIdentity, Any] = {}
        self._refused: set[PromptIdentity] = set()  # a list may still hold them, and must not bring them back
        self.refresh()

    def refresh(self, session_id: str | None = None) -> None:
        """List again: everything, or one session's."""
        listed = {prompt.identity: prompt for prompt in self._client.pending(session_id=session_id)}
        for identity in {*self.prompts, *self._refused} - listed.keys():
            if session_id in (None, identity.session_id):
                self._drop(identity)
                self._refused.discard(identity)
        self.prompts |= {identity: prompt for identity, prompt in listed.items() if identity not in self._refused}

    def apply(self, event: JournalEvent | Gap) -> None:
        """Keep up with what `Client.events` yields."""
        if isinstance(event, Gap):
            self.refresh()
        elif event.channel == channels.PROMPT_CLOSED:
            self._drop(PromptIdentity.model_validate(event.payload))
        elif event.channel == channels.PROMPT_OPENED:
            prompt = self._client.prompt(event.payload["promptId"])
            if not prompt.closed and prompt.identity not in self._refused:
                self.prompts[prompt.identity] = prompt

    def answer(self, identity: PromptIdentity, answer: AnyAnswer | Mapping[str, Any]) -> Outcome:
        """A stale refusal is raised after dropping the card and listing its session once. The answer is not resent."""
        try:
            outcome = self._client.answer(identity, answer)
        except Refusal as refusal:
            if refusal.code in _STALE and not isinstance(refusal, LedgerError):
                self._drop(identity)
                self._refused.add(identity)
                with suppress(Unreachable, LedgerError):
                    self.refresh(identity.session_id)
            raise
        if outcome.state != "resolving":
            self._drop(identity)
        return outcome

    def _drop(self, identity: PromptIdentity) -> None:
        self.prompts.pop(identity, None)
        self.drafts.pop(identity, None)
