"""What pausing and resuming have in common in every framework."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from permission_system import Answer, PermissionSystem, PermissionSystemError, Policy
from permission_system.adapters import pauses
from permission_system.adapters.pauses import AlreadyResumed
from permission_system.testing import EventRecorder
from support import eventually
from support.frameworks import RULES
from support.ledgers import url  # noqa: F401
from support.paused_runs import EACH_FRAMEWORK, EVERY_WAY, LangChain, OpenAI, PydanticAI
from support.serving import answer as answer_by_http
from support.serving import only_prompt, owner, remote_environment, remote_system, server  # noqa: F401

each_framework = pytest.mark.parametrize("framework", EACH_FRAMEWORK)
every_way = pytest.mark.parametrize("framework", EVERY_WAY)
FORKS = multiprocessing.get_context("fork")  # a new process would take seconds to import the frameworks


def answer(system, answer, command=None):
    (prompt,) = [each for each in system.inbox.pending().items if command in (None, each.question.value)]
    system.inbox.answer(prompt.identity, answer, by="ada")


@every_way
def test_a_reply_with_calls_of_every_kind(framework, system, named, tmp_path):
    events = EventRecorder(system)
    agent = framework(named, tmp_path, ["echo a", "make", "rm x", "deploy"], "make")
    first = agent.run()
    assert first.is_paused
    assert agent.ran == ["echo a"]

    answer(system, Answer.allow(), "make")
    early = agent.run(first.saved)
    assert early.is_paused
    assert agent.ran == ["echo a"]

    answer(system, Answer.deny("not on a Friday"), "deploy")
    second = agent.run(early.saved)
    assert second.is_paused  # the same call again, which needs an approval of its own
    assert agent.ran == ["echo a", "make"]
    assert "not on a Friday" in str(agent.told[-1])
    assert "policy_deny" in str(agent.told[-1])

    answer(system, Answer.allow())
    assert not agent.run(second.saved).is_paused
    assert agent.ran == ["echo a", "make", "make"]
    assert len(events.on("permissions:ui_prompt")) == 3
    assert {each.why for each in events.on("turns:ended")} == {None}
    assert system.inbox.resumable().items == ()
    with pytest.raises(AlreadyResumed):
        agent.run(first.saved)
    assert len(agent.told) == 3


@every_way
def test_the_frameworks_own_approval_counts_for_nothing(framework, system, named, tmp_path):
    agent = framework(named, tmp_path, "make")
    forged = agent.run(agent.run().saved, native=True)
    assert forged.is_paused

    answer(system, Answer.deny("no"))
    assert not agent.run(forged.saved, native=True).is_paused
    assert agent.ran == []
    with pytest.raises(AlreadyResumed):
        agent.run(forged.saved)


@each_framework
def test_a_guard_goes_stale_with_the_result_of_a_resumed_call(framework, system, named, tmp_path):
    guards = []

    class Watched(framework):
        def reply(self, results):
            guards.append(named.guard())
            return super().reply(results)

    agent = Watched(named, tmp_path, "make", in_tool=lambda _: guards.append(named.guard()))
    saved = agent.run().saved
    answer(system, Answer.allow())
    agent.run(saved)
    _, in_tool, after_result = guards
    assert in_tool != after_result


@each_framework
def test_an_edit_and_a_note_outlive_the_pause(framework, system, named, tmp_path):
    agent = framework(named, tmp_path, "make")
    saved = agent.run().saved
    answer(system, Answer.allow(input={"command": "make test"}, note="mind the cache"))
    assert "mind the cache" in agent.run(saved).saved + str(agent.told)
    assert agent.ran == ["make test"]


@each_framework
def test_an_edit_that_needs_two_people_pauses_again(framework, session_with, tmp_path):
    rules = {"bash": {"*": "ask", "deploy": {"action": "ask", "approvers": 2}}}
    session = session_with(rules, id="order-7", ui="inbox")
    agent = framework(session, tmp_path, "make")
    saved = agent.run().saved
    answer(session.system, Answer.allow(input={"command": "deploy"}))
    for by in ("bob", "eve"):
        assert agent.ran == []
        saved = agent.run(saved).saved
        for prompt in session.system.inbox.pending().items:
            session.system.inbox.answer(prompt.identity, Answer.allow(), by=by)
        if session.system.inbox.resumable().items:
            break
    assert not agent.run(saved).is_paused
    assert agent.ran == ["deploy"]


@pytest.mark.parametrize("framework", [PydanticAI, OpenAI])
def test_the_frameworks_own_rejection_closes_the_prompt(framework, system, named, tmp_path):
    agent = framework(named, tmp_path, "make")
    assert not agent.run(agent.run().saved, native=False).is_paused
    assert system.inbox.pending().items == ()


@pytest.mark.parametrize("framework", [PydanticAI, OpenAI])
def test_a_run_that_fails_leaves_no_prompt(framework, system, named, tmp_path):
    def fail(_):
        eventually(lambda: system.inbox.pending().items)
        raise RuntimeError("out of order")

    with pytest.raises(Exception, match="out of order"):
        framework(named, tmp_path, ["make", "echo a"], in_tool=fail).run()
    assert system.inbox.pending().items == ()


@each_framework
def test_two_runs_with_the_same_call_ids_have_their_own_approvals(framework, system, named, tmp_path):
    agent = framework(named, tmp_path, "make")
    first = agent.run()
    answer(system, Answer.allow())
    second = agent.run()
    assert agent.run(second.saved).is_paused
    assert not agent.run(first.saved).is_paused


@each_framework
def test_a_rule_that_denies_by_now_has_the_last_word(framework, system, named, session_with, tmp_path):
    saved = framework(named, tmp_path, "make").run().saved
    answer(system, Answer.allow())
    agent = framework(session_with({"bash": "deny"}, id=named.id, ui="inbox"), tmp_path, "make")
    assert not agent.run(saved).is_paused
    assert "policy_deny" in agent.told[-1][0]


@each_framework
def test_a_fault_in_the_gate_does_not_cost_the_approval(framework, system, named, break_gate, session_with, tmp_path):
    saved = framework(named, tmp_path, "make").run().saved
    answer(system, Answer.allow())
    break_gate()
    again = framework(named, tmp_path, "make").run(saved)
    assert again.is_paused
    agent = framework(session_with(RULES["permission"], id=named.id, ui="inbox"), tmp_path, "make")
    agent.run(again.saved)
    assert agent.ran == ["make"]


@each_framework
def test_a_session_that_cannot_be_found_again_is_refused(framework, system, session, named, tmp_path):
    with pytest.raises(ValueError, match="random"):
        framework(session.child("helper"), tmp_path, "make").run()
    assert framework(session, tmp_path).told == []
    saved = framework(named, tmp_path, "make").run().saved
    with pytest.raises(PermissionSystemError, match="'other' does not know"):
        framework(system.session(id="other", ui="inbox"), tmp_path, "make").run(saved)


@pytest.mark.parametrize(("pause", "error"), [("yes", TypeError), (60, TypeError), (timedelta(0), ValueError)])
def test_a_bad_option_is_refused(named, pause, error):
    with pytest.raises(error, match="pause must be"):
        pauses.Pauses(named, pause)


def test_a_prompt_that_times_out_lets_the_run_go_on(named, tmp_path):
    agent = PydanticAI(named, tmp_path, "make", pause=timedelta(seconds=0.3))
    saved = agent.run().saved
    eventually(lambda: not agent.run(saved).is_paused)
    assert "timed_out" in agent.told[-1][0]


def test_a_subagent_pauses_under_its_parents_id(system, named, tmp_path):
    saved = PydanticAI(named.child("helper"), tmp_path, "make").run().saved
    answer(system, Answer.allow())
    agent = PydanticAI(system.session(tmp_path, id=named.id, ui="inbox").child("helper"), tmp_path, "make")
    agent.run(saved)
    assert agent.ran == ["make"]


def test_a_process_that_died_as_it_resumed_is_waited_out(system, named, tmp_path):
    agent = PydanticAI(named, tmp_path, "make")
    saved = agent.run().saved
    (prompt,) = system.inbox.pending().items
    answer(system, Answer.allow())
    assert named.reserve(prompt.key, 0.1)
    agent.run(saved)
    assert agent.ran == ["make"]


@every_way
def test_a_run_that_is_overtaken_after_it_began_goes_no_further(framework, system, named, tmp_path, monkeypatch):
    def begin_and_stall(self):
        begin(self)
        assert named.authorize("bash", {"command": "make"}, key=prompt.key)

    agent, begin = framework(named, tmp_path, "make"), pauses.Pauses.begin
    saved = agent.run().saved
    (prompt,) = system.inbox.pending().items
    answer(system, Answer.allow())
    monkeypatch.setattr(pauses.Pauses, "begin", begin_and_stall)
    with pytest.raises(AlreadyResumed):
        agent.run(saved)
    assert agent.ran == []
    assert len(agent.told) == 1


@each_framework
def test_a_late_copy_does_not_disturb_the_run_that_is_at_work(framework, system, named, session_with, tmp_path):
    in_tool, go_on = threading.Event(), threading.Event()
    agent = framework(named, tmp_path, "make", in_tool=lambda _: (in_tool.set(), go_on.wait(60)))
    saved = agent.run().saved
    answer(system, Answer.allow())
    with ThreadPoolExecutor() as pool:
        winner = pool.submit(agent.run, saved)
        assert in_tool.wait(60)
        try:
            with session_with(RULES["permission"], id=named.id, ui="inbox") as other, pytest.raises(AlreadyResumed):
                framework(other, tmp_path, "make").run(saved)
        finally:
            go_on.set()
        assert not winner.result().is_paused


@each_framework
def test_threads_that_share_the_session_resume_it_once(framework, system, named, tmp_path):
    def resume():
        barrier.wait(60)
        agent.run(saved)

    agent, barrier = framework(named, tmp_path, "make"), threading.Barrier(3)
    saved = agent.run().saved
    answer(system, Answer.allow())
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(resume) for _ in range(3)]
    assert sorted(type(each.exception()).__name__ for each in runs) == ["AlreadyResumed", "AlreadyResumed", "NoneType"]
    assert agent.ran == ["make"]


def test_a_remote_agent_pauses_at_its_server(server, owner, tmp_path, monkeypatch):  # noqa: F811
    class Interrupted(LangChain):
        def respond(self, messages):
            raise KeyboardInterrupt  # which leaves no error in the checkpoint, like a kill

    def run(saved=None, native=None, framework=LangChain):
        with remote_system() as system:
            session = system.session(tmp_path, id="order-7", environment=environment)
            return framework(session, tmp_path, "make").run(saved, native)

    environment = remote_environment(server.url, owner.token("agent")[1])
    monkeypatch.setenv("PERMISSION_SYSTEM_HOME", str(tmp_path / "home"))
    saved = run().saved
    answer_by_http(server.http, only_prompt(server))
    with pytest.raises(KeyboardInterrupt):
        run(saved, framework=Interrupted)
    with pytest.raises(AlreadyResumed, match="at work"):
        run(saved)
    assert not run(saved, native={}).is_paused
    assert LangChain(None, tmp_path).ran == ["make"]


@each_framework
def test_killed_answered_and_resumed_by_two_processes_at_once(framework, url, tmp_path):  # noqa: F811
    def opened():
        return PermissionSystem(Policy.from_dict(RULES), ledger=url, installed_plugins=False)

    def agent(system):
        session = system.session(tmp_path, id="order-7", ui="inbox")
        return framework(session, tmp_path, ["make", "deploy", "publish"], "echo after")

    def ask():
        with opened() as system:
            (tmp_path / "saved").write_text(agent(system).run().saved)
            os.kill(os.getpid(), death)

    def resume():
        with opened() as system:
            resumed = agent(system)
            barrier.wait(60)
            try:
                outcomes.put("paused" if resumed.run((tmp_path / "saved").read_text()).is_paused else "done")
            except AlreadyResumed:
                outcomes.put("already resumed")

    def in_processes(*targets):
        processes = [FORKS.Process(target=each, daemon=True) for each in targets]
        for process in processes:
            process.start()
        for process in processes:
            process.join(100)
        return [process.exitcode for process in processes]

    death = signal.SIGKILL if url.startswith("sqlite") else signal.SIGTERM
    barrier, outcomes = FORKS.Barrier(2), FORKS.SimpleQueue()
    assert in_processes(ask) == [-death]
    with opened() as system:
        answer(system, Answer.allow(), "make")
        answer(system, Answer.allow(), "deploy")
        answer(system, Answer.deny("not today"), "publish")

    assert in_processes(resume, resume) == [0, 0]
    assert {outcomes.get(), outcomes.get()} == {"done", "already resumed"}
    with opened() as system:
        assert sorted(agent(system).ran) == ["deploy", "echo after", "make"]
        assert len(agent(system).told) == 3
        assert system.inbox.pending().items == ()
