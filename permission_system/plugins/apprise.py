"""Sends notifications to any Apprise address: the desktop, ntfy, Slack, Telegram and many more."""

import os
import re
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from permission_hookspecs.hooks import hookimpl
from permission_system.errors import needs_extra
from permission_system.events.masking import mask, shortened
from permission_system.plugin_manager import PluginError
from permission_system.plugins.notifier import Notifier
from permission_system.session import Session
from permission_system.text import one_line

if TYPE_CHECKING:
    from apprise import Apprise

LONGEST_TEXT = 400

# Chat services act on these even in what Apprise calls plain text, and they share no way of escaping them.
_MARKUP = re.compile(
    r"""  <(?=[^\s<]) | &(?=\#?\w+;) | \\(?=[^\w\s]|_)        # HTML, Slack's <!channel>, and escapes
        | @(?=\S) | (?<!\S)[\#~](?=\w) | :(?=[\w+-]+:)       # mentions, channels and emoji
        | \](?=[(\[:]) | :(?=//)                             # links
        | (?<=[\w-])\.(?=[^\W\d_]{2}|\d+\.\d+\.\d)           # bare host names, which become links too
        | ^[>\#+*-] | ^\ (?=\ *[>\#+*-])                     # quotations, headings and lists""",
    re.VERBOSE | re.MULTILINE,
)
# These act only in pairs: emphasis, code, striking out and spoilers.
_PAIRED_MARKUP = [re.compile(each) for each in (r"\*+", r"__+|(?<![^\W_])_|_(?![^\W_])", "`+", "~+", r"\|\|+")]
_TO_FULL_WIDTH = {code: code + 0xFEE0 for code in range(ord("!"), ord("~") + 1)}
_LOOK_ALIKES = _TO_FULL_WIDTH | {ord("."): ord("\N{ONE DOT LEADER}"), ord(" "): ord("\N{NO-BREAK SPACE}")}


class AppriseNotifier(Notifier):
    _urls: list[str]
    _opened: "list[Apprise] | None" = None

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
        title, text = _without_markup(f"{title} in {mask(os.path.basename(session.project))}", text)
        body = f"{text}\n{session.system.settings.inbox_link(prompt.ref if prompt else None)}"
        # An address is a secret, so a failure names only its place and scheme.
        failed = [
            f"address {number} ({url.partition(':')[0][:12]}) {'did not take it' if len(target) else 'is not valid'}"
            for number, (url, target) in enumerate(zip(self._urls, self._targets(), strict=True), 1)
            if not target.notify(body=body, title=title, body_format="text")
        ]
        if failed:
            raise PluginError("; ".join(failed))

    def _targets(self) -> "list[Apprise]":
        """Not a property: pluggy 1.6 reads those when it registers a plugin."""
        from apprise import Apprise

        self._opened = self._opened or [Apprise(url) for url in self._urls]
        return self._opened


def _without_markup(*lines: str) -> list[str]:
    """Each on one line, with look-alikes in place of the characters that a service would act on."""
    text = "\n".join(one_line(shortened(line, LONGEST_TEXT)) for line in lines)
    paired = [marks for marks in _PAIRED_MARKUP if len(marks.findall(text)) > 1]
    for pattern in (_MARKUP, *paired):
        text = pattern.sub(lambda found: found[0].translate(_LOOK_ALIKES), text)
    return text.split("\n")
