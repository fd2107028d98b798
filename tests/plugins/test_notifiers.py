import json
import os
import pty
import queue
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from permission_system import (
    AskItem,
    AskQuestion,
    McpQuestion,
    PermissionSystem,
    PlanQuestion,
    RecoveryQuestion,
    ServiceRunner,
)
from permission_system.concurrency import in_background
from permission_system.inbox.prompts import open_prompt
from permission_system.ledger.announcements import announce_once
from permission_system.ledger.database import Ledger
from support import COMMAND, cli
from support.gating import bash, policy
from support.ledgers import PUSH


@pytest.fixture
def received(home):
    messages = queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        urls = [f"json://127.0.0.1:{server.server_port}"]
        settings = {"inboxUrl": "https://inbox.example/", "plugins": {"apprise": {"urls": urls}}}
        (home / "settings.json").write_text(json.dumps(settings))
        yield messages
        server.shutdown()


def test_a_notification_is_masked_inert_and_links_to_its_prompt(received, tmp_path):
    with PermissionSystem(policy()) as system, system.session(tmp_path, ui="inbox") as session:
        session.authorize(*bash("ls"))
        in_background(session.authorize, *bash("API_KEY=hunter2 say '<!channel> @everyone'"))
        message = received.get(timeout=60)
        (prompt,) = system.inbox.pending().items
        assert message["title"] == f"Permission required in {tmp_path.name}"
        assert message["message"].splitlines() == [
            "The agent wants to use bash: API_KEY=*** say '\uff1c!channel> \uff20everyone'",
            f"https://inbox.example/#prompt={prompt.ref}",
        ]
        in_background(session.prompt, PlanQuestion(plan="secret plan"))
        assert received.get(timeout=60)["title"].startswith("A plan needs your review")


def test_a_finished_turn_is_announced_with_the_end_of_its_last_message(received, home):
    settings = json.loads((home / "settings.json").read_text())
    settings["plugins"]["apprise"]["finishedTurns"] = True
    (home / "settings.json").write_text(json.dumps(settings))
    with PermissionSystem(policy()) as system, system.session(ui="inbox") as session:
        session.turn().end("Done. " * 10**5 + "I set API_KEY=hunter2\n\nShall I tell @everyone?")
        said, _link = received.get(timeout=60)["message"].splitlines()
    assert said.endswith("Done. I set API_KEY=*** Shall I tell \uff20everyone?")


def test_the_test_option_sends_a_sample(received):
    result = cli("plugins", "--test")
    assert result.returncode == 0 and "Sent a sample to apprise" in result.stderr
    assert "This is a test" in received.get_nowait()["message"]


def test_a_bad_address_is_reported_without_showing_it(home):
    (home / "settings.json").write_text('{"plugins": {"apprise": {"urls": ["nope://hunter2"]}}}')
    result = cli("plugins", "--test")
    assert result.returncode == 1 and "address 1 (nope) is not valid" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr


def test_the_bell_rings_in_a_terminal(home):
    (home / "settings.json").write_text('{"plugins": {"bell": {"enabled": true}}}')
    master, terminal = pty.openpty()
    opener = ["sh", "-c", 'exec 3<>"$0"; exec "$@"', os.ttyname(terminal)]  # makes it the controlling terminal
    subprocess.run([*opener, *COMMAND, "plugins", "--test"], start_new_session=True, check=True, capture_output=True)
    assert os.read(master, 10) == b"\a"
    assert "this process has no terminal" in cli("plugins").stdout


def test_the_example_plugin_copes_with_missing_null_and_new_fields():
    describe = pytest.importorskip("example_notifier", reason="docs/examples/notifier is not installed").describe
    assert describe({"value": None, "new": 1}) == "'an agent' asks for 'permission': 'something'"


def titles(received, count):
    return sorted(received.get(timeout=60)["title"].rpartition(" in ")[0] for _ in range(count))


def test_with_a_server_everything_is_announced_once_whether_or_not_its_agent_has_the_plugin(received, home):
    settings = json.loads((home / "settings.json").read_text())
    settings["plugins"]["apprise"]["finishedTurns"] = True
    (home / "settings.json").write_text(json.dumps(settings))
    questions = [
        AskQuestion(questions=[AskItem(id="a", text="Which?")]),
        PlanQuestion(plan="Build"),
        RecoveryQuestion(tool="bash", diagnosis="No network", next_action="Retry"),
        McpQuestion(server="files", message="Sign in"),
    ]
    with PermissionSystem(policy()) as server, ServiceRunner(server):
        for has_plugin in (True, False):
            with (
                PermissionSystem(policy(), installed_plugins=has_plugin) as agent,
                agent.session(ui="inbox") as session,
            ):
                session.turn().end()
                session.publish_form("deploy", "where", [{"key": "region"}])
                in_background(session.authorize, *bash("make"))
                open_prompt(session.register(), PUSH, timeout=None, dialog_only=True)
                for question in questions:
                    in_background(session.prompt, question)
                assert titles(received, 8) == [
                    "A form is waiting",
                    "A plan needs your review",
                    "An MCP server needs your input",
                    "An agent has a question",
                    "An agent needs help after a failure",
                    "Finished",
                    *["Permission required"] * 2,
                ]
    assert received.empty()


def test_a_second_sender_waits_for_the_first_and_steps_in_only_if_that_fails(url):
    with Ledger(url) as ledger:
        for works in (True, False):
            sent, second = [], []

            def first(sent=sent, second=second, works=works):
                second.append(in_background(announce_once, ledger, str(works), lambda: not sent.append(1), 60))
                return works

            announce_once(ledger, str(works), first, 60)
            assert second[0].result(60)
            assert len(sent) == (0 if works else 1)
