"""Ctrl-C at each point of the main thread's share of an operation leaves the session usable."""

import itertools
import os
import signal
import sys

import pytest

import permission_system as ps
from permission_system import Answer
from permission_system.concurrency import in_background
from support.gating import DECIDED, HeldUI, bash, gate

PLAN = ps.PlanQuestion(plan="1. Test")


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


def interrupted_at(step, work):
    """Raises KeyboardInterrupt where a signal handler can: at the step-th start of a function or return from C."""
    steps = itertools.count()

    def profile(_frame, event, _argument):
        if event in ("call", "c_return") and next(steps) == step:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        work()
        sys.setprofile(None)
    except KeyboardInterrupt:
        pass
    return next(steps) > step


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_session_works_after_an_interrupt_at_any_step(operation):
    def ask_in_a_new_turn():
        with session.turn():
            return session.authorize("deploy", {}).resolution

    with gate(ui) as (session, _):
        OPERATIONS[operation](session)
        step = 0
        while interrupted_at(step, lambda: OPERATIONS[operation](session)):
            assert in_background(ask_in_a_new_turn).result(30) == "user_approved", step
            step += 1 + step // 100
        assert step > 10
        assert session.system.inbox.pending().total == 0


@pytest.mark.parametrize("forwarded", [False, True])
def test_ctrl_c_while_waiting_withdraws_the_prompt(forwarded):
    held = HeldUI()
    with gate(held) as (session, events), gate(environment=session.child_env()) as (child, _):
        pressing = in_background(lambda: (held.next(), os.kill(os.getpid(), signal.SIGINT))[0])
        with pytest.raises(KeyboardInterrupt):
            (child if forwarded else session).authorize(*bash("make"))
        assert pressing.result().wait_closed(30)
        assert events.wait_for(DECIDED).resolution == "cancelled"
