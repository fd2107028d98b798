"""`permission-system events`."""

import json
import signal
import subprocess

import pytest

from permission_system import Answer
from support import COMMAND, cli
from support.gating import DECIDED, bash, gate


def test_it_prints_what_is_kept_and_resumes_after_a_line():
    with gate(ui=lambda _: Answer.allow(), id="order-7") as (session, _):
        for command in ("ls é\x1b[2J", "git push", "rm x"):
            session.authorize(*bash(command))
        session.child().authorize(*bash("ls other"))
        printed = cli("events", "--channel", DECIDED, "--session", "order").stdout
    first, *others = map(json.loads, printed.splitlines())
    assert [line["payload"]["resolution"] for line in others] == ["user_approved", "policy_deny"]
    assert list(first) == ["cursor", "channel", "sessionId", "time", "payload"]
    assert printed.isascii()
    resumed = cli("events", "--channel", DECIDED, "--after", first["cursor"]).stdout
    assert list(map(json.loads, resumed.splitlines()))[:2] == others


@pytest.mark.parametrize(
    ("end", "status"),
    [(lambda it: it.stdout.close(), 0), (lambda it: it.send_signal(signal.SIGINT), -signal.SIGINT)],
    ids=["closed pipe", "Ctrl-C"],
)
def test_following_ends_quietly(end, status):
    command = [*COMMAND, "events", "--follow", "--after", "beginning"]
    with gate() as (session, _), subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as following:
        try:
            assert json.loads(following.stdout.readline())["channel"] == "sessions:started"
            session.authorize(*bash("ls x"))
            assert json.loads(following.stdout.readline())["payload"]["value"] == "ls x"
            end(following)
            assert (following.wait(60), following.stderr.read()) == (status, b"")
        finally:
            following.kill()
