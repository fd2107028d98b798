import asyncio
import json
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from permission_system import Answer, PermissionSystem, Policy
from permission_system.concurrency import in_background
from permission_system.config import forwarding_dir
from permission_system.events.audit import read_entries
from permission_system.testing import ScriptedUI
from support.gating import DECIDED, PROMPTED, HeldUI, Talker, bash, gate, policy, subagent

ALLOW_ALL = {"*": "allow"}

STUCK_PARENT = """
import json, threading
from permission_system import PermissionSystem, Policy

def ui(prompt):
    print(json.dumps(prompt.value), flush=True)
    threading.Event().wait()

session = PermissionSystem(Policy.from_dict({})).session(ui=ui)
print(json.dumps(session.child_env()), flush=True)
threading.Event().wait()
"""

# Forks after its imports, so that 200 real processes start quickly; all ask when the barrier opens.
CROWD = """
import json, multiprocessing
from permission_system import PermissionSystem, Policy

def ask(number):
    with PermissionSystem(Policy.from_dict({}), installed_plugins=False) as system, system.session() as session:
        barrier.wait()
        results.put([number, session.authorize("bash", {"command": f"make {number}"}).reason])

context = multiprocessing.get_context("fork")
barrier, results = context.Barrier(1), context.SimpleQueue()
ask("first")
barrier = context.Barrier(200)
crowd = [context.Process(target=ask, args=(number,)) for number in range(200)]
for process in crowd:
    process.start()
print(json.dumps([results.get() for _ in range(201)][1:]), flush=True)
"""


def left_behind():
    return list((forwarding_dir() / "sessions").rglob("*"))


def test_a_forwarded_prompt_matches_a_direct_one_and_only_the_parent_announces_it():
    ui = ScriptedUI(Answer.deny(), Answer.deny("not now"))
    with gate(ui, agent="worker") as (session, events), subagent(session.child_env(agent="worker")) as child:
        session.authorize(*bash("ls && git push"))
        told = child.authorize(*bash("ls && git push"))
        assert (told["resolution"], told["reason"]) == ("user_denied", "not now")
        assert told["channels"] == ["permissions:ready", DECIDED]
        direct, forwarded = (event.to_wire() for event in events.on(PROMPTED))
        assert forwarded == direct | {
            "requestId": events.on(DECIDED)[1].request_id,
            "forwarding": {"requesterAgentName": "worker", "requesterSessionId": told["session"]},
        }
        assert ui.prompts[1].input == {"command": "ls && git push"}
    assert [entry.session_id for entry in read_entries()] == [session.id, told["session"]]
    assert left_behind() == []


def test_a_subagent_in_the_same_process_has_one_decision_on_the_shared_bus():
    with gate(ScriptedUI(Answer.allow())) as (session, events):
        assert session.child("a").child("b").authorize(*bash("make")).resolution == "user_approved"
        assert [event.forwarding.requester_agent_name for event in events.on(PROMPTED)] == ["b"]
        assert len(events.on(DECIDED)) == len(list(read_entries())) == 1


def test_an_async_ui_shows_subagents_prompts_on_the_parents_loop():
    async def main():
        loop = asyncio.get_running_loop()

        async def ui(_prompt):
            return Answer.allow() if asyncio.get_running_loop() is loop else Answer.deny()

        with gate(ui) as (session, _), subagent(session.child_env()) as child:
            assert await session.child("near").authorize_async(*bash("make"))
            assert (await asyncio.to_thread(child.authorize, *bash("make")))["allowed"]

    asyncio.run(main())


def test_a_relative_home_is_pinned_for_subagents(home, monkeypatch):
    monkeypatch.chdir(home.parent)
    monkeypatch.setenv("PERMISSION_SYSTEM_HOME", home.name)
    with gate() as (session, _):
        assert session.child_env()["PERMISSION_SYSTEM_HOME"] == str(home)


def test_subagents_nest_and_every_ancestors_denies_bind():
    with gate(ScriptedUI(Answer.allow())) as (session, events):
        with subagent(session.child_env(agent="child"), {"*": "allow", "bash": {"curl *": "deny"}}) as child:
            child.say("env")
            with subagent(child.hear(), ALLOW_ALL) as grandchild:
                told = [grandchild.authorize(*bash(each))["resolution"] for each in ("ls", "rm x", "curl x", "make")]
        assert told == ["policy_allow", "policy_deny", "policy_deny", "user_approved"]
        assert [event.agent_name for event in events.on(PROMPTED)] == ["grandchild"]


def test_a_subagent_cannot_escape_its_parents_agent_block_by_another_name():
    given = policy(ALLOW_ALL, agents={"reviewer": {"permission": {"write": "deny"}}})
    with gate(given=given, agent="reviewer") as (session, _), subagent(session.child_env("free"), ALLOW_ALL) as child:
        assert child.authorize("write", {"path": "a"})["resolution"] == "policy_deny"
        assert session.child("free").denied_tools(["write"]) == ["write"]


def test_the_parent_never_allows_by_rule_what_the_subagents_own_rules_ask_about():
    with gate(ScriptedUI(Answer.allow("session")), policy(ALLOW_ALL)) as (session, _):
        env = session.child_env(agent="worker")
        with subagent(env) as first, subagent(env) as second:
            told = [child.authorize(*bash("git push"))["resolution"] for child in (first, first, second)]
    assert told == ["user_approved_for_session", "session_approved", "confirmation_unavailable"]


def test_edits_to_the_parents_policy_bind_at_once_and_an_unreadable_one_denies(tmp_path):
    (file := tmp_path / "policy.json").write_text(json.dumps({"permission": ALLOW_ALL}))
    with gate(given=Policy.load(file)) as (session, _), subagent(session.child_env(), ALLOW_ALL) as child:
        assert child.authorize(*bash("make"))["allowed"]
        file.write_text('{"permission": {"*": "deny"}}')
        assert child.authorize(*bash("make"))["resolution"] == "policy_deny"
        file.unlink()
        assert child.authorize(*bash("make"))["resolution"] == "gate_error"


@pytest.mark.parametrize("content", ["", "[]", "[[{}, 1, 2]]"])
def test_a_subagent_denies_everything_if_it_cannot_read_what_its_parent_published(content):
    with gate() as (session, _):
        env = session.child_env()
        (forwarding_dir() / "sessions" / session.id / "policy").write_text(content)
        with gate(given=policy(ALLOW_ALL), environment=env) as (child, _):
            assert child.authorize(*bash("ls")).resolution == "gate_error"


def test_a_killed_parent_leaves_its_subagent_refused_and_no_files():
    with Talker([sys.executable, "-c", STUCK_PARENT]) as parent, gate(environment=parent.hear()) as (child, _):
        asking = in_background(child.authorize, *bash("make"))
        assert parent.hear() == "make"
        parent.kill()
        assert asking.result().resolution == child.authorize(*bash("make")).resolution == "confirmation_unavailable"
    assert left_behind() == []


def test_a_killed_subagents_prompt_is_withdrawn_and_leaves_no_files():
    ui = HeldUI()
    with gate(ui) as (session, events), subagent(session.child_env()) as child:
        child.begin(*bash("make"))
        prompt = ui.next()
        child.kill()
        assert prompt.wait_closed(30) and events.wait_for(DECIDED).resolution == "cancelled"
    assert left_behind() == []


def test_a_subagent_waits_no_longer_than_its_limit_and_takes_its_prompt_back():
    with gate(HeldUI()) as (session, events):
        with gate(given=policy(forwardingTimeoutMs=600), environment=session.child_env()) as (child, _):
            assert child.authorize(*bash("make")).resolution == "timed_out"
        assert events.wait_for(DECIDED).resolution == "cancelled"


def test_ending_a_subagents_turn_withdraws_its_forwarded_prompt():
    with gate("inbox") as (session, events), gate(environment=session.child_env()) as (child, _):
        with child.turn():
            asking = in_background(child.authorize, *bash("make"))
            events.wait_for(PROMPTED)
        assert asking.result(30).resolution == events.wait_for(DECIDED).resolution == "cancelled"


def test_two_hundred_subagents_asking_at_once_are_each_answered_exactly_once():
    with gate(lambda prompt: Answer.deny(prompt.value)) as (session, events):
        with Talker([sys.executable, "-c", CROWD], session.child_env()) as crowd:
            assert sorted(crowd.hear()) == [[number, f"make {number}"] for number in range(200)]
        for channel in (PROMPTED, DECIDED):
            assert list(Counter(event.value for event in events.on(channel)).values()) == [1] * 201
    assert left_behind() == []


def test_a_session_opened_again_takes_over_its_subagents():
    with gate(lambda _: Answer.deny("old"), id="s") as (old, _), gate(lambda _: Answer.deny("new"), id="s") as (new, _):
        env, barrier = new.child_env(), threading.Barrier(2)

        def ask(_):
            with PermissionSystem(policy()) as system, system.session(environment=env) as child:
                barrier.wait()
                return child.authorize(*bash("make")).reason

        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(ask, range(2))) == ["new", "new"]
            old.close()
            assert list(pool.map(ask, range(2))) == ["new", "new"]
