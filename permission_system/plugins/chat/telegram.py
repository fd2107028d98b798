"""Telegram's Bot API, by long polling."""

import asyncio
import logging
import re
import threading
import warnings
from collections.abc import Coroutine, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from datetime import timedelta
from typing import Any, ClassVar, TypeVar

import httpx
import telegram
from telegram import error
from telegram.request import HTTPXRequest

from permission_system.plugins.chat.messages import ChatError, ChatMessage, Incoming, Messenger, size

T = TypeVar("T")

_POLL_SECONDS = 25
_TOKEN = r"\d+:[\w-]{20,}"
_NO_PREVIEW = telegram.LinkPreviewOptions(is_disabled=True)
_NEVER_LEFT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


def _without_token(text: str) -> str:
    return re.sub(_TOKEN, "***", text)


def _hide_token(record: logging.LogRecord) -> bool:
    if (hidden := _without_token(text := record.getMessage())) != text:
        record.msg, record.args = hidden, ()
    return True


for _logger in ("httpx", "telegram.Bot"):  # both log addresses, and Telegram's hold the token
    logging.getLogger(_logger).addFilter(_hide_token)
warnings.filterwarnings("ignore", "Deprecated since version .*`retry_after`")  # both of its types are read below


class Telegram(Messenger):
    """A bot made with BotFather. The library is async, so its calls run on an event loop of their own."""

    title = "Telegram"
    how_to_reply = "reply to it"
    api_url = "https://api.telegram.org"
    tokens: ClassVar[dict[str, str]] = {"Bot token": _TOKEN}

    def __init__(self, tokens: Sequence[str], api_url: str) -> None:
        self._http = HTTPXRequest(connection_pool_size=4, read_timeout=15, media_write_timeout=60)
        self._bot = telegram.Bot(tokens[0], f"{api_url}/bot", f"{api_url}/file/bot", self._http, self._http)
        self._offset: int | None = None
        self._loop = asyncio.new_event_loop()
        self._closed = False
        self._lock = threading.Lock()  # nothing may be handed to a loop that is closing
        self._thread = threading.Thread(target=self._loop.run_forever, name="permission-system telegram", daemon=True)
        self._thread.start()

    def identify(self) -> tuple[str, str]:
        me = self._call(self._bot.get_me())
        return str(me.id), f"@{me.username}"

    def receive(self) -> list[Incoming]:
        kinds = ["message", "callback_query"]
        updates = self._call(self._bot.get_updates(self._offset, 50, _POLL_SECONDS, kinds))
        # After an empty reply none is unconfirmed, and after an idle week Telegram's ids start anywhere.
        self._offset = updates[-1].update_id + 1 if updates else None
        return list(filter(None, map(_incoming, updates)))

    def send(self, conversation: str, message: ChatMessage, *, silent: bool) -> str:
        markup = telegram.ForceReply() if message.wants_reply else _keyboard(message)
        sending = self._bot.send_message(
            conversation, reply_markup=markup, disable_notification=silent, **_text(message)
        )
        return str(self._call(sending).message_id)

    def edit(self, conversation: str, message_id: str, message: ChatMessage) -> None:
        place: dict[str, Any] = {"chat_id": conversation, "message_id": int(message_id)}
        try:
            self._call(self._bot.edit_message_text(reply_markup=_keyboard(message), **place, **_text(message)))
        except ChatError as failure:
            if "not modified" not in str(failure):
                raise

    def attach(self, conversation: str, filename: str, text: str) -> None:
        self._call(self._bot.send_document(conversation, text.encode(), filename=filename, disable_notification=True))

    def acknowledge(self, tap: Incoming, remark: str | None) -> None:
        self._call(self._bot.answer_callback_query(tap.id, remark, show_alert=bool(remark)))

    def close(self) -> None:
        async def end_requests() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._http.shutdown()

        with self._lock:
            if self._closed:
                return
            self._closed = True
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(end_requests(), self._loop).result(2)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, request: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._closed:
                request.close()
                raise ChatError("The connection to Telegram is closed", "not_done")
            running = asyncio.run_coroutine_threadsafe(request, self._loop)
        try:
            return running.result()
        except CancelledError:
            raise ChatError("The connection to Telegram was closed", "unknown") from None
        except error.TelegramError as failure:
            raise _chat_error(failure) from None


def _chat_error(failure: error.TelegramError) -> ChatError:
    said = _without_token(failure.message)[:300]
    match failure:
        case error.RetryAfter(retry_after=pause):
            seconds = pause.total_seconds() if isinstance(pause, timedelta) else pause
            return ChatError("Telegram's rate limit was reached", "not_done", seconds)
        case error.InvalidToken():
            return ChatError("Telegram does not accept the bot's token", "not_done")
        case error.Conflict():
            return ChatError(f"Another program polls this bot, or it has a webhook ({said})", "not_done")
        case error.BadRequest() | error.Forbidden():
            return ChatError(f"Telegram refused a request: {said}", "refused")
    never_left = isinstance(failure.__cause__, _NEVER_LEFT)
    return ChatError(f"Telegram cannot be reached: {said}", "not_done" if never_left else "unknown")


def _incoming(update: telegram.Update) -> Incoming | None:
    user, chat = update.effective_user, update.effective_chat
    if not user or user.is_bot or not chat:
        return None
    sender = str(user.id), str(chat.id), chat.type == chat.PRIVATE
    if (tap := update.callback_query) and tap.message and tap.data:
        return Incoming(tap.id, *sender, str(tap.message.message_id), action=tap.data)
    if (message := update.message) and message.text:
        replied = str(message.reply_to_message.message_id) if message.reply_to_message else None
        return Incoming(f"{chat.id}/{message.message_id}", *sender, replied, text=message.text)
    return None


def _text(message: ChatMessage) -> dict[str, Any]:
    """No markup is parsed. Telegram finds links, mentions and commands in plain text too, but not in code."""
    text, entities = message.title, [telegram.MessageEntity("bold", 0, size(message.title))]
    for part in message.parts:
        text += f"\n{part.label}"
        if part.text:
            text += ("\n" if part.block else " ") * bool(part.label)
            entities.append(telegram.MessageEntity("pre" if part.block else "code", size(text), size(part.text)))
            text += part.text
    return {"text": text, "entities": entities, "link_preview_options": _NO_PREVIEW}


def _keyboard(message: ChatMessage) -> telegram.InlineKeyboardMarkup | None:
    rows = [[telegram.InlineKeyboardButton(it.label, callback_data=it.action) for it in row] for row in message.buttons]
    return telegram.InlineKeyboardMarkup(rows) if rows else None
