"""Keyed calls that wait, and those of subagents."""

import asyncio
import json
import queue
import signal
import sqlite3
import sys
import threading
from concurrent.futures import Future
from contextlib import closing

import pytest

from permission_system import Answer, CancelToken, PermissionSystem, Policy
from permission_system.concurrency import in_background
from support import eventually
from support.gating import HeldUI, Talker
from support.keyed import REFUND, logged

# Authorizes the refund with the options on each line. It ends on SIGTERM as a service would.
WORKER = """
import json, signal, sys
from permission_system import PermissionSystem, Policy

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
policy = Policy.from_dict({"permission": {"*": "ask", "look": "allow"}})
with PermissionSystem(policy, installed_plugins=False) as system:
    session = system.session(**json.loads(sys.argv[1]))
    for line in sys.stdin:
        options = json.loads(line)
        if "withdraw" in options:
            print(json.dumps(session.withdraw(options["withdraw"])), flush=True)
        else:
            decision = session.authorize(options.pop("tool", "refund"), {"amount": 500}, **options)
            print(json.dumps(decision.resolution), flush=True)
"""


def worker(env=None, **options):
    return Talker([sys.executable, "-c", WORKER, json.dumps(options)], env)


def tell(process, **options):
    process.say(options)
    return process.hear()


def waiting(shop, session, **options):
    decision = in_background(lambda: session.authorize(*REFUND, key="k", **options))
    eventually(lambda: shop.inbox.pending().total)
    return decision


def test_a_prompt_outlives_sigterm_and_two_processes_race_for_its_answer(shop):
    env = {"PERMISSION_SYSTEM_LEDGER": shop.url}
    with worker(env, id="order-7", ui="inbox") as first, worker(env, id="order-7", ui="inbox") as second:
        first.say({"key": "k"})
        eventually(lambda: shop.inbox.pending().total)
        first.process.send_signal(signal.SIGTERM)
        first.process.wait(60)
        assert tell(second, key="k", wait=False) == "pending"
        third = waiting(shop, shop.session())
        second.say({"key": "k"})
        shop.answer(Answer.allow())
        assert sorted([second.hear(), third.result(60).resolution]) == ["already_used", "user_approved"]
    assert len(shop.events("prompts:opened")) == 1
    assert sorted(logged()) == ["already_used", "user_approved"]


def test_the_worker_that_opened_the_prompt_and_lost_has_a_request_id_of_its_own(local, monkeypatch):
    lost = Future()
    monkeypatch.setattr("permission_system.gate.ask_person.Dialogs.attend", lambda *_, **__: iter([[lost]]))
    loser = waiting(local, local.session())
    local.answer(Answer.allow())
    winner = local.run()
    lost.set_result(None)
    assert loser.result(60).resolution == "already_used"
    assert loser.result().request_id != winner.request_id


def test_a_signal_that_does_not_wake_the_main_thread_still_ends_its_wait(local):
    def interrupt():
        eventually(lambda: local.inbox.pending().total)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)

    session, before = local.session(), signal.signal(signal.SIGINT, signal.default_int_handler)
    local.callback(signal.signal, signal.SIGINT, before)
    in_background(interrupt)
    with pytest.raises(KeyboardInterrupt):
        session.authorize(*REFUND, key="k")
    assert session.key_state("k") == "waiting"


@pytest.mark.parametrize("ending", ["system", "session", "turn", "reopening", "token"])
def test_a_wait_that_is_cut_short_is_pending(local, ending):
    session, cancel = local.session(), CancelToken()
    turn = session.turn()
    decision = waiting(local, session, cancel=cancel)
    {
        "system": session.system.close,
        "session": session.close,
        "turn": turn.end,
        "reopening": lambda: session.system.session(id="order-7", ui="inbox"),
        "token": lambda: cancel.cancel("Enough"),
    }[ending]()
    assert (decision.result(60).resolution, decision.result().request_id) == ("pending", local.prompt().request_id)
    assert (local.published(), logged()) == ([], [])


@pytest.mark.parametrize("asker", ["session", "child", "parallel"])
def test_a_stop_ends_the_wait_and_the_prompt(local, asker):
    session = local.session()
    runner = session.parallel() if asker == "parallel" else session
    turn = runner.turn()
    agent = session.child("helper") if asker == "child" else runner
    decision = waiting(local, agent)
    agent.authorize(*REFUND, key="parked", wait=False)
    local.person.steering.stop(runner.id, turn_id=turn.id)
    assert (decision.result(60).resolution, decision.result().reason) == ("cancelled", "The user stopped this turn.")
    eventually(lambda: not local.inbox.pending().total)
    assert (local.published(), logged()) == (["cancelled"] * 2, ["cancelled"] * 2)


def test_a_wait_ends_at_the_deadline(local):
    assert local.session().authorize(*REFUND, key="k", timeout=0.05).resolution == "timed_out"


def test_a_wait_ends_at_the_deadline_even_if_the_ledger_is_down(local):
    session = local.session()
    decision = in_background(lambda: session.authorize(*REFUND, key="k", timeout=1))
    eventually(lambda: local.events("prompts:opened"))
    with closing(sqlite3.connect(local.person.ledger.backend.where, timeout=60)) as connection:
        connection.executescript("ALTER TABLE journal RENAME TO hidden")
    assert decision.result(60).resolution in ("gate_error", "timed_out")


def test_a_wait_follows_the_policy_file(local, tmp_path):
    file = tmp_path / "policy.json"
    file.write_text('{"permission": {"*": "ask"}}')
    with PermissionSystem(Policy.load(file), installed_plugins=False) as system:
        decision = waiting(local, system.session(ui="inbox"))
        file.write_text('{"permission": {"*": "deny"}}')
        assert decision.result(60).resolution == "policy_deny"
    assert local.inbox.pending().total == 0


def test_the_sessions_own_ui_shows_a_prompt_that_an_earlier_process_left(local):
    local.run()
    decision = waiting(local, local.session(ui=(ui := HeldUI())))
    ui.next().answer(Answer.allow())
    assert (decision.result(60).resolution, decision.result().decided_by) == ("user_approved", "dialog")


def test_async_calls_and_the_event_that_says_when_to_resume(local):
    session, heard = local.session(), queue.Queue()
    session.system.events.on("permissions:resumable", heard.put)

    async def run():
        task = asyncio.create_task(session.authorize_async(*REFUND, key="k"))
        await asyncio.to_thread(eventually, lambda: local.inbox.pending().total)
        task.cancel()
        await asyncio.wait([task])
        assert (await session.authorize_async(*REFUND, key="k", wait=False)).resolution == "pending"
        local.answer(Answer.allow())
        return await session.authorize_async(*REFUND, key=heard.get(timeout=60).key)

    assert asyncio.run(run()).resolution == "user_approved"


def test_a_subagents_key_is_kept_by_the_session_above_it(local):
    def run(agent="helper", key="k", rules={"*": "ask"}):  # noqa: B006
        with local.session(rules) as session:
            return session.child("lead").child(agent).authorize(*REFUND, key=key, wait=False)

    first = run()
    assert run() == first
    assert (local.prompt().agent, local.prompt().identity.session_id) == ("helper", "order-7")
    local.answer(Answer.allow())
    assert run("another").resolution == "key_conflict"
    assert (run().request_id, run().resolution) == (first.request_id, "already_used")
    assert [run(key="free", rules={"*": "allow"}).resolution for _ in range(2)] == ["policy_allow", "already_used"]
    run(key="denied")
    assert [run(key="denied", rules={"*": "deny"}).resolution for _ in range(2)] == ["policy_deny"] * 2
    assert logged() == ["key_conflict", "user_approved", "already_used", "policy_allow", "already_used", "policy_deny"]
    assert local.published() == ["user_approved", "policy_allow", "policy_deny"]


def test_so_is_that_of_a_subagent_in_another_process(local):
    session = local.session({"*": "ask", "look": "allow"})
    with worker(session.child_env("helper")) as child:
        assert [tell(child, key="look", tool="look") for _ in range(2)] == ["policy_allow", "already_used"]
        assert tell(child, key="gone", wait=False) == "pending"
        assert tell(child, withdraw="gone") is True
        assert [tell(child, key="gone") for _ in range(2)] == ["cancelled"] * 2
        child.say({"key": "k"})
        eventually(lambda: local.inbox.pending().total)
        child.kill()
    session.close()
    local.answer(Answer.allow())
    assert local.session().child("helper").authorize(*REFUND, key="k").resolution == "user_approved"
    assert logged() == ["policy_allow", "already_used", "cancelled", "user_approved"]


def test_a_pi_parent_cannot_keep_a_key(local, tmp_path):
    pi = {"PI_SUBAGENT_CHILD": "1", "PI_SUBAGENT_PARENT_SESSION": "pi", "PI_CODING_AGENT_DIR": str(tmp_path)}
    decision = local.session(ui=None, environment=pi).authorize(*REFUND, key="k", wait=False)
    assert decision.resolution == "gate_error"
    assert "cannot keep" in decision.reason
