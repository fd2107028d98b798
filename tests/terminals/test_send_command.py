import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import cli
from support.stand_in import StandIn, pasted

PLUGIN = """
from permission_system import hookimpl
from permission_system.terminals.providers import TmuxProvider

class Elsewhere(TmuxProvider):
    name = "elsewhere"

@hookimpl
def terminal_providers(register):
    register(Elsewhere({socket!r}))

@hookimpl
def terminal_agent_names(register):
    register("pilot")
"""


def test_sends_from_several_processes_arrive_one_after_another(tmux, agent):
    pane = tmux.start(*agent.argv)
    assert agent.pid
    named = ["send", "--tmux", pane.id, "--socket", tmux.socket]
    inside_tmux = {**os.environ, "TMUX": f"{tmux.socket},1,0"}
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(cli, "send", "--tmux", pane.id, "one", env=inside_tmux)
        second = pool.submit(cli, *named, "--json", input="\ufefftwo\r\nlines\r\n")
    assert (first.result().returncode, first.result().stdout) == (0, "sent\n")
    assert json.loads(second.result().stdout)["status"] == "sent"
    one, two = pasted("one"), pasted("two↵lines")
    assert agent.received() in (one + two, two + one)


def test_a_refusal_says_why_and_fails(tmux, agent):
    pane = tmux.start(*agent.argv)
    agent.show("\nPermission required\n[y] allow once")
    pane.wait_for("allow once")
    done = cli("send", "--tmux", pane.id, "--socket", tmux.socket, "y")
    assert (done.returncode, done.stdout, agent.received()) == (1, "", b"")
    assert done.stderr.startswith("permission: The terminal shows a dialog")


@pytest.mark.parametrize(
    ("arguments", "text", "words"),
    [
        (["--tmux", "%7"], "hello", "There is no tmux pane '%7'"),
        (["--tmux", "%0"], "é" * 600_000, "over the limit of 1,048,576 bytes"),
        ([], "hello", "Name one terminal"),
    ],
    ids=["pane", "size", "usage"],
)
def test_a_bad_request_gets_a_clear_error(tmux, arguments, text, words):
    tmux.start("cat")
    done = cli("send", "--socket", tmux.socket, *arguments, input=text)
    assert done.returncode != 0
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_an_installed_plugin_adds_a_provider_and_an_agent_name(tmux, tmp_path):
    (tmp_path / "pilot_plugin.py").write_text(PLUGIN.format(socket=str(tmux.socket)))
    metadata = tmp_path / "pilot_plugin-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: pilot-plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[permission_system]\npilot = pilot_plugin\n")
    agent = StandIn(tmp_path / "bin", "pilot")
    pane = tmux.start(*agent.argv)
    assert agent.pid
    done = cli("send", "--to", "elsewhere", pane.id, "hello", env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert done.stdout == "sent\n", done.stderr
    agent.wait_for(pasted("hello"))
