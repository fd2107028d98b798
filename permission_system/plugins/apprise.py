"""Sends notifications to any Apprise address: the desktop, ntfy, Slack, Telegram and many more."""

import os
import re
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from permission_hookspecs.hooks import hookimpl
from permission_system.errors import needs_extra
from permission_system.events.masking import mask
from permission_system.plugins.notifier import Notifier
from permission_system.registry import PluginError
from permission_system.session import Session
from permission_system.text import one_line

if TYPE_CHECKING:
    from apprise import Apprise

LONGEST_TEXT = 400

# Chat services act on these even in plain text: <!channel>, <@user>, <https://target|label>, @everyone.
_MARKUP = re.compile(r"<(?=[!@#]|\w+:)|@(?=everyone|here)")
_LOOK_ALIKES = {"<": "\N{FULLWIDTH LESS-THAN SIGN}", "@": "\N{FULLWIDTH COMMERCIAL AT}"}


class AppriseNotifier(Notifier):
    _urls: list[str]

    @hookimpl
    def plugin_configure(self, settings: dict[str, Any]) -> str | None:
        if unknown := settings.keys() - {"urls", "enabled"}:
            raise PluginError(f'unknown setting "{min(unknown)}"; the addresses go in "urls"')
        self._urls = settings.get("urls", [])
        if not isinstance(self._urls, list) or not all(isinstance(url, str) for url in self._urls):
            raise PluginError('"urls" must be a list of Apprise addresses')
        if not self._urls:
            return 'set "plugins": {"apprise": {"urls": [...]}} in settings.json'
        with needs_extra("notify"):
            if not find_spec("apprise"):  # importing it is slow, so that waits for the first notification
                raise ModuleNotFoundError(name="apprise")
        return None

    def notify(self, title: str, text: str, session: Session, request_id: str | None) -> None:
        prompt = session.find_prompt(request_id) if request_id else None
        title = _as_text(f"{title} in {mask(os.path.basename(session.project))}")
        body = f"{_as_text(text)}\n{session.system.settings.inbox_link(prompt.ref if prompt else None)}"
        # An address is a secret, so a failure names only its place and scheme.
        failed = [
            f"address {number} ({url.partition(':')[0][:12]}) {'did not take it' if len(target) else 'is not valid'}"
            for number, (url, target) in enumerate(zip(self._urls, self._targets, strict=True), 1)
            if not target.notify(body=body, title=title, body_format="text")
        ]
        if failed:
            raise PluginError("; ".join(failed))

    @cached_property
    def _targets(self) -> "list[Apprise]":
        from apprise import Apprise

        return [Apprise(url) for url in self._urls]


def _as_text(text: str) -> str:
    cut = text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
    return _MARKUP.sub(lambda found: _LOOK_ALIKES[found[0]], one_line(cut))
