"""Loopback stand-ins for Telegram's Bot API and for Slack's Web API and Socket Mode, after their API references.

with TelegramStandIn() as chat:          # or SlackStandIn(), which is used alike
    ...                                  # set a bot up with `chat.url` and `chat.tokens`
    chat.say(ANN, "agents")
    chat.tap(ANN, chat.find(ANN, "Agents"), "Open 1")

Each refuses what its service refuses, such as a long text, and notes that in `violations`.
"""

import email
import email.policy
import html
import itertools
import json
import re
import socket
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from support import eventually

ANN, BOB, STRANGER = "1001", "1002", "6666"


@dataclass
class Shown:
    """A message as its reader sees it. `active` is the part in which the service would act on links and mentions."""

    id: str
    user: str
    text: str
    active: str
    buttons: dict  # label: data
    silent: bool = False

    @property
    def title(self):
        return self.text.partition("\n")[0]


class Rejected(Exception):
    pass


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind = self.headers.get("Content-Type", "")
        if kind.startswith("multipart/"):
            form = email.message_from_bytes(f"Content-Type: {kind}\n\n".encode() + body, policy=email.policy.HTTP)
            parts = ((each.get_param("name", header="Content-Disposition"), each) for each in form.iter_parts())
            fields = {name: each.get_payload(decode=True).decode() for name, each in parts}
        elif self.path.startswith("/upload/"):
            fields = {"content": body.decode()}
        else:
            fields = json.loads(body) if "json" in kind else dict(parse_qsl(body.decode()))
        if reply := self.server.stand_in.respond(self.path, self.headers, fields):
            status, data, headers = reply
            with suppress(OSError):
                self.send_response(status)
                for name, value in {"Content-Type": "application/json", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(data).encode())


class StandIn:
    """`faults[what]` lists what the next requests to "send", "edit", "attach" or "receive" meet with.

    A fault is 429, 409, "refused", "lost" (done, but the connection breaks before the reply) or a function, which is
    called once the request is done and before the reply.
    """

    def __enter__(self):
        self.shown, self.files, self.remarks, self.requests, self.violations = [], [], [], [], []
        self.faults = defaultdict(deque)
        self._ids = itertools.count(1)
        self._limited_until = defaultdict(float)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.stand_in = self
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def to(self, user):
        return [each for each in self.shown if each.user == user]

    def find(self, user, *words):
        """Wait for a message that holds all the words, and return the latest as it is now. Edits leave that alone."""

        def look():
            return [copy(each) for each in self.to(user) if all(word in each.text for word in words)]

        try:
            return eventually(look)[-1]
        except AssertionError:
            raise AssertionError(f"no message has {words}: {[each.text for each in self.to(user)]}") from None

    def now(self, message):
        return copy(next(each for each in self.shown if each.id == message.id))

    def edited(self, message, words):
        eventually(lambda: words in self.now(message).text or words in self.now(message).buttons)
        return self.now(message)

    def respond(self, path, headers, fields):
        method = path.rpartition("/")[2]
        what = self.METHODS.get(method)
        self.requests.append(what or method)
        if not self._is_authorized(path, headers, fields):
            return self._unauthorized()
        if time.monotonic() < self._limited_until[what]:
            self.violations.append(f"{method} before retry_after had passed")
        fault = self.faults[what].popleft() if self.faults[what] else None
        if fault == 429:
            self._limited_until[what] = time.monotonic() + 1
        if fault in (409, 429, "refused"):
            return self._failure(fault)
        try:
            reply = self._success(getattr(self, re.sub(r"\W", "_", method))(fields))
        except Rejected as rejected:
            self.violations.append(f"{method}: {rejected}")
            return self._failure("refused", str(rejected))
        if callable(fault):
            fault()
        return None if fault == "lost" else reply

    def _show(self, user, id, content, silent=False):
        self.shown.append(Shown(id, user, *content, silent))

    def _change(self, user, id, content):
        (message,) = [each for each in self.to(user) if each.id == id]
        message.text, message.active, message.buttons = content


def require(condition, otherwise):
    if not condition:
        raise Rejected(otherwise)


class TelegramStandIn(StandIn):
    name = "telegram"
    tokens = ("7000000001:AAmade-up-token-for-a-stand-in-000000",)
    METHODS = {"sendMessage": "send", "editMessageText": "edit", "sendDocument": "attach", "getUpdates": "receive"}  # noqa: RUF012

    def __enter__(self):
        self._updates, self._changed, self._poller = [], threading.Condition(), None
        return super().__enter__()

    def __exit__(self, *_):
        self.disconnect()
        super().__exit__()

    def say(self, user, text, reply_to=None, *, in_group=False):
        message = self._message(user, next(self._ids), in_group) | {"from": self._user(user), "text": text}
        if reply_to:
            message["reply_to_message"] = self._message(user, reply_to.id, in_group)
        return self.deliver({"message": message})

    def tap(self, user, message, label, *, in_group=False):
        query = {"id": str(next(self._ids)), "from": self._user(user), "chat_instance": "1"}
        query |= {"message": self._message(user, message.id, in_group), "data": message.buttons[label]}
        return self.deliver({"callback_query": query})

    def deliver(self, update):
        with self._changed:
            self._updates.append({"update_id": next(self._ids), **update})
            self._changed.notify_all()
        return update

    def disconnect(self):
        """Break the long poll that is open."""
        with self._changed:
            self._poller = None
            self._changed.notify_all()

    def respond(self, path, headers, fields):
        try:
            return super().respond(path, headers, fields)
        except ConnectionAbortedError:
            return self._failure(409) if self._poller else None

    def getMe(self, _):
        return {"id": 7000000001, "is_bot": True, "first_name": "Gate", "username": "gate_bot"}

    def getUpdates(self, fields):
        """An offset confirms the updates before it, and a second poller ends the first."""
        with self._changed:
            self._poller = me = object()
            self._changed.notify_all()
            self._updates = [each for each in self._updates if each["update_id"] >= int(fields.get("offset", 0))]
            self._changed.wait_for(lambda: self._updates or self._poller is not me, int(fields.get("timeout", 0)))
            if self._poller is not me:
                raise ConnectionAbortedError
            return self._updates[: int(fields.get("limit", 100))]

    def sendMessage(self, fields):
        id = next(self._ids)
        self._show(fields["chat_id"], str(id), self._content(fields), fields.get("disable_notification") == "true")
        return self._message(fields["chat_id"], id)

    def editMessageText(self, fields):
        require("force_reply" not in fields.get("reply_markup", ""), "inline keyboard expected")
        self._change(fields["chat_id"], fields["message_id"], self._content(fields))
        return self._message(fields["chat_id"], fields["message_id"])

    def sendDocument(self, fields):
        self.files.append((fields["chat_id"], fields["document"]))
        return self._message(fields["chat_id"], next(self._ids))

    def answerCallbackQuery(self, fields):
        require(len(fields.get("text", "")) <= 200, "MESSAGE_TOO_LONG")
        self.remarks.extend(filter(None, [fields.get("text")]))
        return True

    def _content(self, fields):
        units = bytearray(fields["text"].encode("utf-16-le"))
        entities = json.loads(fields.get("entities", "[]"))
        require(0 < len(units) // 2 <= 4096, "message is too long")
        require(len(entities) <= 100 and "parse_mode" not in fields, "formatting would be dropped or parsed")
        require(json.loads(fields["link_preview_options"])["is_disabled"], "links would be previewed")
        for each in entities:
            start, end = 2 * each["offset"], 2 * (each["offset"] + each["length"])
            require(start < end <= len(units), "can't parse entities")
            if each["type"] in ("code", "pre"):
                units[start:end] = b" \0" * each["length"]
        rows = json.loads(fields.get("reply_markup", "{}")).get("inline_keyboard", [])
        buttons = {each["text"]: each["callback_data"] for row in rows for each in row}
        require(all(0 < len(data.encode()) <= 64 for data in buttons.values()), "BUTTON_DATA_INVALID")
        require(len(buttons) <= 100 and all(len(row) <= 8 for row in rows), "reply markup is too long")
        return fields["text"], units.decode("utf-16-le"), buttons

    def _user(self, user):
        return {"id": int(user), "is_bot": False, "first_name": "Ann"}

    def _message(self, user, id, in_group=False):
        chat = {"id": -500, "type": "group", "title": "Team"} if in_group else {"id": int(user), "type": "private"}
        return {"message_id": int(id), "date": int(time.time()), "chat": chat}

    def _is_authorized(self, path, headers, fields):
        return path.startswith(f"/bot{self.tokens[0]}/")

    def _unauthorized(self):
        return 401, {"ok": False, "error_code": 401, "description": "Unauthorized"}, {}

    def _success(self, result):
        return 200, {"ok": True, "result": result}, {}

    def _failure(self, fault, why="not allowed"):
        status, more = {
            429: (429, {"description": "Too Many Requests: retry after 1", "parameters": {"retry_after": 1}}),
            409: (409, {"description": "Conflict: terminated by other getUpdates request"}),
            "refused": (400, {"description": f"Bad Request: {why}"}),
        }[fault]
        return status, {"ok": False, "error_code": status, **more}, {}


class SlackStandIn(StandIn):
    name = "slack"
    tokens = ("xoxb-made-up-bot-token", "xapp-1-made-up-app-token")
    METHODS = {  # noqa: RUF012
        "chat.postMessage": "send",
        "chat.update": "edit",
        "files.getUploadURLExternal": "attach",
        "apps.connections.open": "receive",
    }

    def __enter__(self):
        self._socket, self._upload, self._acknowledged = None, None, set()
        self._sockets = serve(self._on_connection, "127.0.0.1", 0, close_timeout=0.05, ping_interval=None)
        threading.Thread(target=self._sockets.serve_forever, daemon=True).start()
        return super().__enter__()

    def __exit__(self, *_):
        self.disconnect()
        self._sockets.shutdown()
        super().__exit__()

    def say(self, user, text, reply_to=None, *, in_group=False):
        text = re.sub(r"https?://\S+", r"<\g<0>>", html.escape(text, quote=False))
        event = {"type": "message", "user": user, "text": text, "ts": self._ts()}
        event |= {"channel": "C1" if in_group else f"D{user}", "channel_type": "channel" if in_group else "im"}
        event |= {"thread_ts": reply_to.id} if reply_to else {}
        return self.deliver({"type": "events_api", "payload": {"type": "event_callback", "event": event}})

    def tap(self, user, message, label, *, in_group=False):
        container = {"type": "message", "message_ts": message.id, "channel_id": "C1" if in_group else f"D{user}"}
        action = {"type": "button", "action_id": "a", "value": message.buttons[label], "action_ts": self._ts()}
        payload = {"type": "block_actions", "user": {"id": user}, "container": container, "actions": [action]}
        return self.deliver({"type": "interactive", "payload": payload})

    def deliver(self, envelope):
        """Offer it to the newest connection, and again to each later one, until it is acknowledged."""
        id, tried = str(next(self._ids)), []

        def is_acknowledged():
            if (newest := self._socket) and newest not in tried:
                tried.append(newest)
                with suppress(ConnectionClosed):
                    newest.send(json.dumps({"envelope_id": id, "accepts_response_payload": False, **envelope}))
            return id in self._acknowledged

        eventually(is_acknowledged)
        return envelope

    def disconnect(self):
        """End the connection with no closing frame."""
        if connection := self._socket:
            self._socket = None
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)

    def ask_to_reconnect(self):
        """As Slack does every few hours."""
        connection, self._socket = eventually(lambda: self._socket), None
        connection.send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))

    def _on_connection(self, connection):
        with suppress(ConnectionClosed):
            connection.send(json.dumps({"type": "hello", "num_connections": 1}))
            self._socket = connection
            for text in connection:
                self._acknowledged.add(json.loads(text)["envelope_id"])

    def auth_test(self, _):
        return {"team": "Acme", "team_id": "T1", "user": "gate", "user_id": "U0", "bot_id": "B0"}

    def apps_connections_open(self, _):
        return {"url": f"ws://127.0.0.1:{self._sockets.socket.getsockname()[1]}/link/?ticket={next(self._ids)}"}

    def chat_postMessage(self, fields):
        require(fields["unfurl_links"] is False and fields["unfurl_media"] is False, "links would be previewed")
        self._show(fields["channel"][1:], ts := self._ts(), self._content(fields))
        return {"channel": fields["channel"], "ts": ts}

    def chat_update(self, fields):
        self._change(fields["channel"][1:], fields["ts"], self._content(fields))
        return {}

    def chat_postEphemeral(self, fields):
        self.remarks.append(self._content(fields)[0].partition("\n")[2])
        return {}

    def files_getUploadURLExternal(self, _):
        return {"upload_url": f"{self.url}/upload/file", "file_id": "F1"}

    def file(self, fields):
        self._upload = fields["content"]
        return {}

    def files_completeUploadExternal(self, fields):
        self.files.append((fields["channel_id"][1:], self._upload))
        return {"files": [{"id": "F1"}]}

    def _content(self, fields):
        lines, buttons = [], {}
        require(len(fields["blocks"]) <= 50 and len(fields["text"]) <= 4000, "msg_too_long")
        for block in fields["blocks"]:
            require(block["elements"] and block["type"] in ("rich_text", "actions"), "invalid_blocks")
            if block["type"] == "actions":
                require(len({each["action_id"] for each in block["elements"]}) == len(block["elements"]) <= 25, "ids")
                require(all(each["text"]["type"] == "plain_text" for each in block["elements"]), "invalid_blocks")
                buttons |= {each["text"]["text"]: each["value"] for each in block["elements"]}
                continue
            for element in block["elements"]:
                require(all(run["type"] == "text" and run["text"] for run in element["elements"]), "invalid_blocks")
                lines.append("".join(run["text"] for run in element["elements"]))
        require(all(0 < len(label) <= 75 for label in buttons), "invalid_blocks")
        require(len("".join(lines)) <= 4000, "msg_blocks_too_long")
        return "\n".join(lines), fields["text"], buttons

    def _ts(self):
        return f"1800000000.{next(self._ids):06}"

    def _is_authorized(self, path, headers, fields):
        token = headers.get("Authorization", "").removeprefix("Bearer ")
        return path.startswith("/upload/") or token == self.tokens[path.endswith("apps.connections.open")]

    def _unauthorized(self):
        return 200, {"ok": False, "error": "invalid_auth"}, {}

    def _success(self, result):
        return 200, {"ok": True, **result}, {}

    def _failure(self, fault, why="missing_scope"):
        if fault == 429:
            return 429, {"ok": False, "error": "ratelimited"}, {"Retry-After": "1"}
        return 200, {"ok": False, "error": why}, {}
