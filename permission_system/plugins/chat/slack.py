"""Slack's Web API, and Socket Mode for what people tap and write.

The socket is read with `websockets`. Slack's own socket client does not notice a connection that ends without a closing
frame, and keeps a core busy until its pings have gone unanswered for 20 seconds.
"""

import html
import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from http.client import HTTPException
from typing import Any, ClassVar
from urllib.error import URLError

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import ClientConnection, connect

from permission_system.plugins.chat.messages import ChatError, ChatMessage, Incoming, MessagePart, Messenger

# The libraries' debug lines hold tickets and whole payloads, and their errors reach us as exceptions.
_SILENT = logging.Logger("slack_sdk", logging.CRITICAL + 1)
_BAD_TOKEN = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive")
_MAY_HAVE_WORKED = ("internal_error", "fatal_error", "request_timeout")
_LINK = re.compile(r"<(?:[^<>|]*\|)?([^<>]*)>")


class Slack(Messenger):
    """A Slack app, which is spoken to in its direct messages. A reply is a message in a thread."""

    title = "Slack"
    how_to_reply = "reply in its thread"
    api_url = "https://slack.com/api"
    tokens: ClassVar[dict[str, str]] = {"Bot token (xoxb-)": r"xoxb-[\w-]+", "App-level token (xapp-)": r"xapp-[\w-]+"}

    def __init__(self, tokens: Sequence[str], api_url: str) -> None:
        bot_token, self._app_token = tokens
        # The library's own retry would post a message again after a broken connection.
        self._web = WebClient(bot_token, f"{api_url}/", timeout=15, logger=_SILENT, retry_handlers=[])
        self._socket: ClientConnection | None = None
        self._open = ExitStack()
        self._closed = False

    def identify(self) -> tuple[str, str]:
        with _as_chat_errors():
            me = self._web.auth_test()
            self._web.apps_connections_open(app_token=self._app_token)
        return f"{me['team_id']}/{me['user_id']}", f"@{me['user']} in {me['team']}"

    def receive(self) -> list[Incoming]:
        """Slack wants each envelope acknowledged within three seconds, so that is done at once."""
        if not self._socket:
            with _as_chat_errors():
                url = self._web.apps_connections_open(app_token=self._app_token)["url"]
                self._socket = self._open.enter_context(connect(url, close_timeout=1, logger=_SILENT))
        try:
            envelope = {} if self._closed else json.loads(self._socket.recv())
            if self._closed or envelope.get("type") == "disconnect":  # Slack replaces each connection after some hours
                self._disconnect()
                return []
            if "envelope_id" in envelope:
                self._socket.send(json.dumps({"envelope_id": envelope["envelope_id"]}))
        except (ConnectionClosed, ValueError):
            self._disconnect()
            raise ChatError("The connection to Slack was lost", "not_done") from None
        return list(filter(None, [_incoming(envelope.get("payload"))]))

    def send(self, conversation: str, message: ChatMessage, *, silent: bool) -> str:
        """Slack has no silent messages."""
        with _as_chat_errors():
            sent = self._web.chat_postMessage(
                channel=conversation, mrkdwn=False, unfurl_links=False, unfurl_media=False, **_content(message)
            )
        return str(sent["ts"])

    def edit(self, conversation: str, message_id: str, message: ChatMessage) -> None:
        with _as_chat_errors():
            self._web.chat_update(channel=conversation, ts=message_id, **_content(message))

    def attach(self, conversation: str, filename: str, text: str) -> None:
        with _as_chat_errors():
            self._web.files_upload_v2(channel=conversation, filename=filename, content=text, snippet_type="text")

    def acknowledge(self, tap: Incoming, remark: str | None) -> None:
        if remark:
            content = _content(ChatMessage("About that button", [MessagePart(text=remark)]))
            with _as_chat_errors():
                self._web.chat_postEphemeral(channel=tap.conversation, user=tap.user, **content)

    def close(self) -> None:
        self._closed = True
        self._open.close()

    def _disconnect(self) -> None:
        self._open.close()
        self._socket = None


@contextmanager
def _as_chat_errors() -> Iterator[None]:
    try:
        yield
    except SlackApiError as failure:
        raise _chat_error(failure.response) from None
    except (OSError, HTTPException, SlackClientError, WebSocketException) as failure:
        never_left = isinstance(failure, URLError)
        raise ChatError(f"Slack cannot be reached: {failure}"[:300], "not_done" if never_left else "unknown") from None


def _chat_error(response: Any) -> ChatError:
    status = getattr(response, "status_code", 500)
    said = str(response.get("error"))[:200]
    if status == 429:
        return ChatError("Slack's rate limit was reached", "not_done", float(response.headers.get("Retry-After", 30)))
    if said in _BAD_TOKEN:
        return ChatError(f"Slack does not accept a token ({said})", "not_done")
    if status >= 500 or said in _MAY_HAVE_WORKED:
        return ChatError(f"Slack has failed (HTTP {status})", "unknown")
    return ChatError(f"Slack refused a request: {said}", "not_done" if said == "service_unavailable" else "refused")


def _incoming(payload: Any) -> Incoming | None:
    match payload:
        case {"type": "block_actions", "user": {"id": user}, "container": place, "actions": [{"value": action} as tap]}:
            channel = place.get("channel_id", "")
            id = f"{user}/{tap.get('action_ts')}"
            return Incoming(id, user, channel, channel.startswith("D"), place.get("message_ts"), action=action)
        case {"event": {"type": "message", "user": user, "channel": channel, "ts": ts, "text": text} as event}:
            if "bot_id" not in event and event.get("subtype") in (None, "thread_broadcast"):
                is_private, text = event.get("channel_type") == "im", html.unescape(_LINK.sub(r"\1", text))
                return Incoming(f"{channel}/{ts}", user, channel, is_private, event.get("thread_ts"), text=text)
    return None


def _content(message: ChatMessage) -> dict[str, Any]:
    """Slack parses nothing in rich text. It does in `text`, the notification, so that holds only the title."""
    elements = [_element("section", _run(message.title, "bold"))]
    for part in message.parts:
        inline = [_run(part.text, "code")] if part.text and not part.block else []
        if line := ([_run(part.label + " " * len(inline))] if part.label else []) + inline:
            elements.append(_element("section", *line))
        if part.text and part.block:
            elements.append(_element("preformatted", _run(part.text)))
    blocks: list[dict[str, Any]] = [{"type": "rich_text", "elements": elements}]
    for row in message.buttons:
        buttons = [
            {"type": "button", "text": {"type": "plain_text", "text": label, "emoji": False}}
            | {"action_id": action, "value": action}
            for label, action in row
        ]
        blocks.append({"type": "actions", "elements": buttons})
    return {"text": message.title, "blocks": blocks}


def _element(kind: str, *runs: dict[str, Any]) -> dict[str, Any]:
    return {"type": f"rich_text_{kind}", "elements": runs}


def _run(text: str, style: str | None = None) -> dict[str, Any]:
    return {"type": "text", "text": text} | ({"style": {style: True}} if style else {})
