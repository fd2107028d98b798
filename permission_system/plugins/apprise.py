"""Sends notifications to any Apprise address: the desktop, ntfy, Slack, Telegram and many more."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from permission_hookspecs import UiPromptEvent, channels
from permission_hookspecs.events import FormPublished
from permission_hookspecs.hooks import hookimpl
from permission_hookspecs.lifecycle import TurnEnded
from permission_system.errors import LedgerError, needs_extra
from permission_system.events.masking import mask, shortened
from permission_system.gate.context import SystemServices
from permission_system.plugin_manager import PluginError
from permission_system.plugins.notifier import Notifier, Waiting
from permission_system.session import Session
from permission_system.text import end_of, lazy_pattern, one_line

if TYPE_CHECKING:
    from apprise import Apprise

    from permission_system.inbox import models
    from permission_system.server.service_context import Service

FRESH_SECONDS = 60.0  # what is over and older than this is no news to `serve`, which may have been down
_WEEK = 7 * 24 * 3600.0
LONGEST_TEXT = 400

# Chat services act on these even in what Apprise calls plain text, and they share no way of escaping them.
_MARKUP = lazy_pattern(
    r"""  <(?=[^\s<]) | &(?=\#?\w+;) | \\(?=[^\w\s]|_)        # HTML, Slack's <!channel>, and escapes
        | @(?=\S) | (?<!\S)[\#~](?=\w) | :(?=[\w+-]+:)       # mentions, channels and emoji
        | \](?=[(\[:]) | :(?=//)                             # links
        | (?<=[\w-])\.(?=[^\W\d_]{2}|\d+\.\d+\.\d)           # bare host names, which become links too
        | ^[>\#+*-] | ^\ (?=\ *[>\#+*-])                     # quotations, headings and lists""",
    re.VERBOSE | re.MULTILINE,
)
# These act only in pairs: emphasis, code, striking out and spoilers.
_PAIRED_MARKUP = [lazy_pattern(each) for each in (r"\*+", r"__+|(?<![^\W_])_|_(?![^\W_])", "`+", "~+", r"\|\|+")]
_TO_FULL_WIDTH = {code: code + 0xFEE0 for code in range(ord("!"), ord("~") + 1)}
_LOOK_ALIKES = _TO_FULL_WIDTH | {ord("."): ord("\N{ONE DOT LEADER}"), ord(" "): ord("\N{NO-BREAK SPACE}")}


class AppriseNotice(NamedTuple):
    """One notification, masked."""

    id: str | None  # the same in every process; None if only this one knows of it
    title: str
    text: str
    ref: str | None = None  # of the prompt that it links to
    is_open: bool = False  # somebody still waits
    remember_seconds: float = _WEEK


class AppriseNotifier(Notifier):
    """Announces the events of its own process and, as a service, those of all. The ledger says who sends which."""

    _urls: list[str]
    _announces_turns: bool
    _opened: "list[Apprise] | None" = None

    @hookimpl
    def plugin_configure(self, settings: dict[str, Any]) -> str | None:
        if unknown := settings.keys() - {"urls", "finishedTurns", "enabled"}:
            raise PluginError(f'unknown setting "{min(unknown)}"; the settings are "urls" and "finishedTurns"')
        self._urls = settings.get("urls", [])
        if not isinstance(self._urls, list) or not all(isinstance(url, str) for url in self._urls):
            raise PluginError('"urls" must be a list of Apprise addresses')
        self._announces_turns = settings.get("finishedTurns", False)
        if not isinstance(self._announces_turns, bool):
            raise PluginError('"finishedTurns" must be true or false')
        if not self._urls:
            return 'set "plugins": {"apprise": {"urls": [...]}} in settings.json'
        with needs_extra("notify"):
            if not find_spec("apprise"):  # importing it is slow, so that waits for the first notification
                raise ModuleNotFoundError(name="apprise")
        return None

    @hookimpl
    def turns_ended(self, event: TurnEnded, session: Session | None) -> None:
        if session:
            self.notify(event, session)

    def notify(self, event: Waiting | TurnEnded, session: Session) -> None:
        if notice := self._notice(session.system, event, session.id, session.agent):
            self._send(session.system, notice, session.project)

    @hookimpl
    def register_services(self, register: Callable[..., None]) -> None:
        register("apprise", self._serve)

    def _serve(self, service: "Service") -> None:
        system = service.system
        for event in service.events(
            channels.UI_PROMPT, channels.PROMPT_OPENED, channels.FORM_PUBLISHED, channels.TURN_ENDED
        ):
            if not isinstance(event.payload, Waiting | TurnEnded):
                continue
            # The prompt of a keyed call needs no session in the ledger.
            prompt = system.inbox.find(event.payload.request_id) if isinstance(event.payload, UiPromptEvent) else None
            if not (source := service.session(event.session_id) or prompt):
                continue
            notice = self._notice(system, event.payload, event.session_id, source.agent)
            if notice and notice.id and (notice.is_open or system.ledger.backend.now() - event.time < FRESH_SECONDS):
                problem = None
                try:
                    self._send(system, notice, source.project)
                except PluginError as error:
                    problem = str(error)
                with suppress(LedgerError):  # after a crash the event would come again
                    service.report(problem)

    def _notice(
        self, system: SystemServices, event: Waiting | TurnEnded, session_id: str, agent: str | None
    ) -> AppriseNotice | None:
        from permission_system.inbox.shown import shown_prompt

        if isinstance(event, TurnEnded):
            if event.why or not self._announces_turns:
                return None
            text = f"{mask(agent or 'The agent')} has finished its turn."
            if event.last_message:
                text += f" It said: {end_of(event.last_message, LONGEST_TEXT - 100)}"
            # Not for long, because a later turn may have the same id.
            return AppriseNotice(
                f"{event.session_id} {event.turn_id}", "Finished", text, None, False, 2 * FRESH_SECONDS
            )
        if isinstance(event, FormPublished):
            form = system.forms.get(event.form_instance_id)
            text = f"From the plugin {mask(event.plugin_id)}."
            return AppriseNotice(
                event.form_instance_id, "A form is waiting", text, is_open=bool(form and form.state == "open")
            )
        if isinstance(event, UiPromptEvent):
            prompt, words = system.inbox.find(event.request_id), ("Permission required", event.message)
        # An approval waits for its `ui_prompt`, but one that only a host's own dialog can answer may have none.
        elif (prompt := system.inbox.get(event.prompt_id)) and (prompt.kind != "approval" or prompt.dialog_only):
            words = _in_words(shown_prompt(prompt).question)
        else:
            return None
        ref = prompt.ref if prompt else None
        return AppriseNotice(ref, *words, ref, is_open=bool(prompt and not prompt.closed))

    def _send(self, system: SystemServices, notice: AppriseNotice, project: str | None) -> None:
        from permission_system.ledger.announcements import announce_once
        from permission_system.ledger.fence import digest

        where = f" in {mask(os.path.basename(project))}" if project else ""
        title, text = _without_markup(notice.title + where, notice.text)
        body = f"{text}\n{system.settings.inbox_link(notice.ref)}"

        def send(target: "Apprise") -> bool:
            return bool(target.notify(body=body, title=title, body_format="text"))

        failed = []
        for number, (url, target) in enumerate(zip(self._urls, self._targets(), strict=True), 1):
            # Once for each address: those who share a ledger may each have their own.
            id, work = digest(notice.id, url), partial(send, target)
            if not (announce_once(system.ledger, id, work, notice.remember_seconds) if notice.id else work()):
                # An address is a secret, so a failure names only its place and scheme.
                fault = "did not take it" if len(target) else "is not valid"
                failed.append(f"address {number} ({url.partition(':')[0][:12]}) {fault}")
        if failed:
            raise PluginError("; ".join(failed))

    def _targets(self) -> "list[Apprise]":
        """Not a property: pluggy 1.6 reads those when it registers a plugin."""
        from apprise import Apprise

        self._opened = self._opened or [Apprise(url) for url in self._urls]
        return self._opened


def _in_words(question: "models.Question") -> tuple[str, str]:
    from permission_system.inbox import models

    match question:
        case models.AskQuestion():
            return "An agent has a question", " ".join(item.text for item in question.questions)
        case models.PlanQuestion():
            return "A plan needs your review", question.plan.strip().partition("\n")[0].lstrip("# ")
        case models.RecoveryQuestion():
            return "An agent needs help after a failure", f"{question.tool}: {question.diagnosis}"
        case models.McpQuestion():
            return "An MCP server needs your input", f"{question.server}: {question.message}"
    return "Permission required", question.message or question.tool


def _without_markup(*lines: str) -> list[str]:
    """Each on one line, with look-alikes in place of the characters that a service would act on."""
    text = "\n".join(one_line(shortened(line, LONGEST_TEXT)) for line in lines)
    paired = [marks for marks in _PAIRED_MARKUP if len(marks.findall(text)) > 1]
    for pattern in (_MARKUP, *paired):
        text = pattern.sub(lambda found: found[0].translate(_LOOK_ALIKES), text)
    return text.split("\n")
