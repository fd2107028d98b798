"""Ctrl-C at each point of the main thread's share of an operation leaves the session usable."""

import signal
import sys

import pytest

import permission_system as ps
from permission_system import Answer
from permission_system.concurrency import in_background
from support import eventually
from support.gating import DECIDED, HeldUI, Talker, gate
from support.interrupts import interrupt_at

PLAN = ps.PlanQuestion(plan="1. Test")

# Waits for an answer, and stays alive after Ctrl-C: so it is the interrupt that closes the prompt, not the exit.
WAITER = """
import json, signal, sys
from permission_system import PermissionSystem, Policy
from permission_system.testing import EventRecorder

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
with PermissionSystem(Policy.from_dict({"permission": {"*": "ask"}}), installed_plugins=False) as system:
    events = EventRecorder(system)
    with system.session(ui=sys.argv[1] or None) as session:
        try:
            session.authorize("deploy", {})
        except KeyboardInterrupt:
            print(json.dumps(events.wait_for("permissions:decision").resolution), flush=True)
            sys.stdin.read()
"""


def ui(prompt):
    return Answer.allow() if prompt.question.kind == "approval" else ps.PlanAnswer(action="exit_plan")


def one_turn(session):
    with session.turn() as turn:
        session.stop(turn_id=turn.id)


OPERATIONS = {
    "ask": lambda session: session.authorize("deploy", {}),
    "rule": lambda session: session.authorize("read", {"path": "a"}),
    "question": lambda session: session.prompt(PLAN),
    "form": lambda session: session.publish_form("plugin", "main", [{"key": "a"}], on_submit=print),
    "turn": one_turn,
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_session_works_after_an_interrupt_at_any_step(operation):
    def ask_in_a_new_turn():
        with session.turn():
            return session.authorize("deploy", {}).resolution

    with gate(ui) as (session, _):
        OPERATIONS[operation](session)
        step = 0
        while interrupt_at(step, lambda: OPERATIONS[operation](session), []):
            assert in_background(ask_in_a_new_turn).result(30) == "user_approved", step
            step += 1 + step // 100
        assert step > 10
        assert session.system.inbox.pending().total == 0


def test_ctrl_c_while_waiting_withdraws_the_prompt():
    with gate() as (session, _), Talker([sys.executable, "-c", WAITER, "inbox"]) as agent:
        (prompt,) = eventually(lambda: session.system.inbox.pending().items)
        agent.process.send_signal(signal.SIGINT)
        assert agent.hear() == "cancelled"
        assert session.system.inbox.get(prompt.identity.prompt_id).closed


def test_ctrl_c_in_a_subagent_withdraws_the_prompt_of_its_parent():
    held = HeldUI()
    with gate(held) as (session, events), Talker([sys.executable, "-c", WAITER, ""], session.child_env()) as child:
        prompt = held.next()
        child.process.send_signal(signal.SIGINT)
        assert child.hear() == "cancelled"
        assert prompt.wait_closed(30)
        assert events.wait_for(DECIDED).resolution == "cancelled"
