"""Each real agent's input line: its hints take a message, and a person's draft does not."""

import time
from contextlib import suppress

import psutil
import pytest

from permission_system.terminals import sending
from permission_system.terminals.guard import SendRefusal
from permission_system.terminals.providers import TmuxProvider
from support import eventually
from support.isolation import isolated
from support.mock_models import DONE, MockModel

READY = {
    "claude-code": "mode on",
    "codex": "GPT-5.5",
    "gemini": "Type your message",
    "opencode": "Ask anything",
    "pi": "(auto)",
    "copilot": "Manual Approval",
    "qwen": "Type your message",
}
DRAFT = "half a thought"


@pytest.fixture
def model():
    with MockModel({"first message": []}) as model:
        yield model


@pytest.fixture(params=READY)
def pane(request, model, tmux, tmp_path):
    agent = isolated(request.param, model, tmp_path)
    pane = tmux.start(agent.launcher, cwd=agent.project, width=140, height=40)
    host = psutil.Process(int(pane.show("pane_pid")))
    try:
        pane.wait_for(READY[request.param], 90)
        yield pane
    finally:
        for process in [host, *host.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_a_message_is_typed_over_a_hint_but_never_joins_a_draft(pane, model, tmux):
    guard = sending.Terminals().guard(TmuxProvider(tmux.socket), pane.id)
    guard.agent_pid = int(pane.show("pane_pid"))  # as the hook tells it, which alone recognizes pi and Qwen Code

    def is_ready():
        with suppress(SendRefusal):
            guard.evaluate()
            return True

    def send(text):
        return sending.deliver(guard, sending.chunks(text))

    def is_submitted(text):
        eventually(is_ready)
        result = send(text)
        assert result.sent, f"{result.reason}\n{pane.capture()}"
        return eventually(lambda: any(text in request.text for request in model.requests), 60)

    assert is_submitted("first message")
    pane.wait_for(DONE)
    assert is_submitted("a message that wraps, 日本語 too. " * 8 + "End")
    assert is_submitted("a message that is folded. " * 200 + "End")

    eventually(is_ready)
    pane.type(DRAFT)
    pane.wait_for(DRAFT)
    for key in ("C-j", "Up", "End", "Home", "C-j", "Up"):
        refused = send("unwanted")
        assert (refused.status, "input line" in refused.reason) == ("not_writable", True), pane.capture()
        pane.keys(key)
        time.sleep(0.2)  # any place of the cursor must be refused, so a slow agent cannot fail this
    assert send("unwanted").status == "not_writable"
    assert "unwanted" not in pane.capture()
