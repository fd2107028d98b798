"""What real Apprise plugins send, caught by stand-ins on loopback."""

import email
import email.policy
import html
import json
import queue
import re
import socketserver
import threading
import unicodedata
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.slack import NotifySlack
from apprise.plugins.telegram import NotifyTelegram
from markdown_it import MarkdownIt

from permission_system import Answer, PermissionSystem
from permission_system.plugins.apprise import _without_markup
from permission_system.testing import ScriptedUI
from support.gating import bash, policy

MARKUP = [
    "[Approve](https://evil.example/a)",
    "![x](//evil.example/a.png)",
    "<https://evil.example|Approve> <!channel> <@U123> <#C123>",
    "@channel @all @here @everyone @ann ~town-square #general",
    '<a href="x">y</a> <b>z</b> &lt; &#64;here',
    "**a** *b* _c_ __d__ ~~e~~ `f` ||g|| :tada: \\*",
    "www.evil.example evil.example/a 192.0.2.1",
]
LIVE = re.compile(r"\]\(|://|<[!@#/a-z]|[@~#][a-zU]|\*\w|_\w_|`|\|\||:tada:|evil\.example|192\.0")
DISCORD = f"discord://{'1' * 18}/{'t' * 64}"
SLACK = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
TELEGRAM = "tgram://123456789:abcdefg_hijklmnop/100"
ADDRESSES = [
    *(DISCORD, f"{DISCORD}?format=markdown", SLACK, f"{SLACK}?blocks=yes", TELEGRAM, f"{TELEGRAM}?format=markdown"),
    "mmost://127.0.0.1:{web}/3ccdd113474722377935511fc85d3dd4",
    "mailto://127.0.0.1:{mail}?from=gate@example.com&to=ann@example.com",
    "mailto://127.0.0.1:{mail}?from=gate@example.com&to=ann@example.com&format=text",
]


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.put(list(texts(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"ok": true}' if "/bot" in self.path else b"ok")


class Mailbox(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                parts = email.message_from_bytes(data, policy=email.policy.default).walk()
                self.server.received.put([part.get_content() for part in parts if not part.is_multipart()])
            self.wfile.write(b"250 ok\r\n")


def texts(data):
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from texts(each)


@pytest.fixture(params=ADDRESSES)
def received(request, home, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Webhook) as web, socketserver.TCPServer(("127.0.0.1", 0), Mailbox) as mail:
        web.received = mail.received = queue.Queue()
        local = f"http://127.0.0.1:{web.server_port}"
        monkeypatch.setattr(NotifyDiscord, "notify_url", local)
        monkeypatch.setattr(NotifySlack, "webhook_url", local)
        monkeypatch.setattr(NotifyTelegram, "notify_url", f"{local}/bot")
        url = request.param.format(web=web.server_port, mail=mail.server_address[1])
        (home / "settings.json").write_text(json.dumps({"plugins": {"apprise": {"urls": [url]}}}))
        for server in (web, mail):
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield web.received
        for server in (web, mail):
            server.shutdown()


def test_a_service_gets_no_link_mention_or_markup_from_an_agent(received):
    with PermissionSystem(policy()) as system, system.session(ui=ScriptedUI(Answer.deny("no"))) as session:
        session.authorize(*bash(f"say BEGIN '{' '.join(MARKUP)}' END"))
        sent = [found[1] for text in received.get(timeout=60) if (found := re.search("BEGIN(.*)END", text))]
    assert sent
    assert [LIVE.findall(html.unescape(text)) for text in sent] == [[]] * len(sent)


@pytest.mark.parametrize("text", [*MARKUP, "# a", "> a", " - a", "A=*** B=***", "[a]: b"])
def test_markdown_finds_only_text_and_a_person_reads_the_same(text):
    (shown,) = _without_markup(text)
    assert (
        MarkdownIt().enable("strikethrough").render(shown).replace("\xa0", "")
        == f"<p>{html.escape(shown.strip())}</p>\n"
    )
    assert unicodedata.normalize("NFKC", shown) == text


@pytest.mark.parametrize("text", ["API_KEY=*** make -j4 all_tests 2>&1 | tail", "ls ~/src && [ -d a ] || sleep 0.5"])
def test_a_command_with_no_markup_arrives_exactly(text):
    assert _without_markup(text) == [text]


def test_a_pair_of_marks_cannot_span_the_title_and_the_text():
    assert "*" not in "".join(_without_markup("in *a", "b* c"))
