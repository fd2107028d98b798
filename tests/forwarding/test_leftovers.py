"""Killed processes, forks and deleted folders leave no input behind, and no subagent unbound."""

import json
import os
import shutil
import signal
import sys

import pytest

from permission_forwarding.folder import Folder, remove_abandoned
from permission_system import Answer
from permission_system.config import forwarding_dir
from support import cli
from support.gating import HeldUI, Talker, bash, gate, subagent

PARENT = """
import json, threading
from permission_system import PermissionSystem, Policy

def ui(prompt):
    print(json.dumps("shown"), flush=True)
    threading.Event().wait()

print(json.dumps(PermissionSystem(Policy.from_dict({})).session(ui=ui).child_env()), flush=True)
threading.Event().wait()
"""

# The original and its fork each answer with their own name. The fork closes everything when it is told to.
FORKING_PARENT = """
import json, os, sys
from permission_system import Answer, PermissionSystem, Policy

name = "original"
system = PermissionSystem(Policy.from_dict({}), installed_plugins=False)
ui = lambda prompt: Answer.allow("session") if prompt.value == "git push" else Answer.deny(name)
session = system.session(ui=ui, id="s")
print(json.dumps(session.child_env()), flush=True)
input()
if not os.fork():
    name = "fork"
    print(json.dumps(session.child_env()), flush=True)
    input()
    system.close()
    sys.exit()
print(json.dumps(os.wait()[1]), flush=True)
sys.stdin.read()
system.close()
"""


def holding(text):
    return [path for path in forwarding_dir().rglob("*") if path.is_file() and text in path.read_text()]


def kill_both_while_asking(command):
    with Talker([sys.executable, "-c", PARENT]) as parent, subagent(parent.hear()) as child:
        child.begin(*bash(command))
        parent.hear()
        parent.process.send_signal(signal.SIGSTOP)  # so that neither clears up after the other
        child.kill()
        parent.kill()


def test_a_secret_is_gone_from_the_request_by_the_time_it_is_shown():
    kill_both_while_asking("API_KEY=MadeUp make")
    assert holding("MadeUp") == []


def test_any_other_input_goes_when_the_prompt_does():
    kill_both_while_asking("make private-plans")
    cli("inbox", "--json")
    assert list(forwarding_dir().glob("sessions/*")) == []


def test_an_emptied_request_is_still_answered():
    with gate(lambda _: Answer.allow()) as (session, _), gate(environment=session.child_env()) as (child, _):
        assert child.authorize(*bash("API_KEY=MadeUp make")).allowed


@pytest.mark.parametrize("name", ["r1.json", "r1.json.tmp", "r1.json.7.7.tmp"])
def test_what_a_killed_subagent_left_with_a_parent_that_had_ended_is_removed(name):
    folder = Folder.of(forwarding_dir(), "ended")
    folder.requests.mkdir(parents=True)
    folder.responses.mkdir()
    os.mkfifo(folder.requester_bell("r1"))
    (folder.requests / name).write_text(json.dumps({"message": "make"}))
    remove_abandoned(forwarding_dir())
    assert not folder.path.exists()


def test_a_fork_has_its_own_subagents_and_leaves_the_originals_mailbox_and_grants():
    with Talker([sys.executable, "-c", FORKING_PARENT]) as parent, gate(environment=parent.hear()) as (early, _):
        assert early.authorize(*bash("git push")).allowed
        parent.say("fork")
        with gate(environment=parent.hear()) as (late, _):
            assert [each.authorize(*bash("make")).reason for each in (early, late)] == ["original", "fork"]
        parent.say("close")
        assert parent.hear() == 0
        assert early.authorize(*bash("make")).reason == "original"
        assert early.authorize(*bash("git push")).resolution == "session_approved"


def test_a_deleted_folder_refuses_subagents_until_the_parent_starts_another():
    with gate(HeldUI()) as (session, _), gate(environment=session.child_env()) as (child, _):
        assert child.authorize(*bash("ls")).allowed
        shutil.rmtree(forwarding_dir())
        assert child.authorize(*bash("ls")).resolution == "confirmation_unavailable"
        session.child_env()
        assert child.authorize(*bash("ls")).allowed
