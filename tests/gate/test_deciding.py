import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from permission_system import Answer, PermissionSystem, Policy, Refusal
from permission_system.concurrency import in_background
from permission_system.testing import ScriptedUI
from support.gating import DECIDED, PROMPTED, RULES, HeldUI, bash, gate, policy


def test_an_ask_is_announced_with_seven_fields_and_closed_by_its_decision():
    with gate(ScriptedUI(Answer.allow()), agent="main") as (session, events):
        decision = session.authorize(*bash("git push"))
        assert decision and decision.resolution == "user_approved"
        assert events.channels() == ["permissions:ready", "prompts:opened", PROMPTED, "prompts:closed", DECIDED]
        assert events.on("permissions:ready")[0].to_wire() == {}
        common = {"requestId": decision.request_id, "surface": "bash", "value": "git push", "agentName": "main"}
        assert events.on(PROMPTED)[0].to_wire() == common | {
            "source": "tool_call",
            "message": "Agent 'main' wants to use bash: git push",
            "forwarding": None,
        }
        decided = events.on(DECIDED)[0].to_wire()
        del decided["time"], decided["waitedMs"]
        assert decided == common | {
            "result": "allow",
            "resolution": "user_approved",
            "origin": "global",
            "matchedPattern": "*",
            "sessionId": session.id,
            "turnId": None,
            "callId": None,
            "effect": "publish",
            "decidedBy": "dialog",
            "reason": None,
            "forwarded": False,
            "metadata": {},
            "traceparent": None,
            "tracedByRequester": False,
        }


@pytest.mark.parametrize(
    ("settings", "call", "resolution"),
    [
        ({}, bash("ls"), "policy_allow"),
        ({}, bash("make && rm x"), "policy_deny"),
        ({"yoloMode": True}, bash("make"), "auto_approved"),
        ({"piInfrastructureReadPaths": ["/usr"]}, ("read", {"path": "/usr/x"}), "infrastructure_auto_allowed"),
    ],
)
def test_an_automatic_outcome_announces_no_prompt_and_opens_no_ledger(settings, call, resolution, home):
    with gate(ScriptedUI(), policy(**settings)) as (session, events):
        assert session.authorize(*call).resolution == resolution
        assert events.channels() == ["permissions:ready", DECIDED]
    assert not list(home.rglob("*.db"))


def test_with_nobody_to_ask_the_agent_is_told_what_needed_approval():
    with gate() as (session, events):
        decision = session.authorize(*bash("ls && make"))
        assert not decision and decision.resolution == "confirmation_unavailable"
        assert "'make'" in decision.reason and not events.on(PROMPTED)


def test_a_denial_carries_the_reason_of_the_person_or_the_rule():
    rules = {"bash": {"npm *": {"action": "deny", "reason": "Use pnpm"}}}
    with gate(ScriptedUI(Answer.deny("not on Fridays")), policy(rules)) as (session, _):
        denied = session.authorize(*bash("make"))
        assert (denied.resolution, denied.reason) == ("user_denied", "not on Fridays")
        assert "Use pnpm" in session.authorize(*bash("npm i")).message


@pytest.mark.parametrize("ui", [lambda _: 1 / 0, lambda _: True, lambda _: None, lambda _: "allow"])
def test_a_broken_ui_denies_and_closes_its_prompt(ui):
    with gate(ui) as (session, events):
        assert session.authorize(*bash("make")).resolution == "gate_error"
        assert len(events.on(DECIDED)) == 1 and session.system.inbox.pending().total == 0


@pytest.mark.parametrize("call", [("bash", None), (None, {}), ("bash", {"command": 5}), ("x", {"a": "\ud800"})])
def test_a_malformed_call_is_denied_and_still_has_its_decision(call):
    with gate() as (session, events):
        assert not session.authorize(*call)
        assert [event.result for event in events.on(DECIDED)] == ["deny"]


def test_an_unanswered_prompt_times_out_and_a_late_answer_is_refused():
    with gate("inbox", policy(promptTimeoutMs=100)) as (session, events):
        assert session.authorize(*bash("make")).resolution == "timed_out"
        prompt = session.find_prompt(events.on(PROMPTED)[0].request_id)
        with pytest.raises(Refusal):
            session.system.inbox.answer(prompt.identity, Answer.allow(), by="ann")


def test_an_answer_from_the_inbox_closes_the_dialog_and_names_who_gave_it():
    ui = HeldUI()
    with gate(ui) as (session, _):
        asking = in_background(session.authorize, *bash("make"))
        prompt = ui.next()
        session.system.inbox.answer(prompt.record.identity, Answer.allow(), by="ann")
        assert asking.result().decided_by == "ann" and prompt.wait_closed(0)


def test_prompts_queue_and_each_is_announced_when_its_turn_comes():
    ui = HeldUI()
    with gate(ui) as (session, events):
        first = in_background(session.authorize, *bash("make a"))
        shown = ui.next()
        second = in_background(session.authorize, *bash("make b"))
        events.wait_for("prompts:opened", 2)
        assert [event.value for event in events.on(PROMPTED)] == ["make a"]
        shown.answer(Answer.deny())
        ui.next().answer(Answer.allow())
        assert (first.result().allowed, second.result().allowed) == (False, True)
        assert [event.value for event in events.on(PROMPTED)] == ["make a", "make b"]


def test_a_queued_prompt_that_a_new_grant_covers_is_never_shown():
    ui = HeldUI()
    with gate(ui) as (session, events):
        in_background(session.authorize, *bash("git push a"))
        shown = ui.next()
        second = in_background(session.authorize, *bash("git push b"))
        events.wait_for("prompts:opened", 2)
        shown.answer(Answer.allow("session"))
        assert second.result().resolution == "session_approved"
        assert len(events.on(PROMPTED)) == 1


def test_many_threads_each_get_the_answer_to_their_own_call():
    barrier = threading.Barrier(40)

    def call(number):
        barrier.wait()
        return session.authorize(*bash(f"make {number}")).reason

    with gate(lambda prompt: Answer.deny(prompt.value)) as (session, events), ThreadPoolExecutor(40) as pool:
        assert list(pool.map(call, range(40))) == [f"make {number}" for number in range(40)]
        assert len({event.request_id for event in events.on(DECIDED)}) == len(events.on(DECIDED)) == 40


def test_many_tasks_share_an_async_ui_that_runs_on_their_loop():
    async def main():
        loop = asyncio.get_running_loop()

        async def ui(prompt):
            return Answer.deny(f"{prompt.value} {asyncio.get_running_loop() is loop}")

        with gate(ui) as (session, _):
            return await asyncio.gather(*(session.authorize_async(*bash(f"make {n}")) for n in range(20)))

    assert [decision.reason for decision in asyncio.run(main())] == [f"make {n} True" for n in range(20)]


def test_an_async_ui_is_cancelled_when_the_inbox_answers_first():
    async def main():
        shown, closed = asyncio.Queue(), asyncio.Event()

        async def ui(prompt):
            shown.put_nowait(prompt)
            try:
                await asyncio.Event().wait()
            finally:
                closed.set()

        with gate(ui) as (session, _):
            asking = asyncio.create_task(session.authorize_async(*bash("make")))
            session.system.inbox.answer((await shown.get()).record.identity, Answer.allow(), by="ann")
            await closed.wait()
            return await asking

    assert asyncio.run(main()).decided_by == "ann"


def test_waiting_tasks_hold_no_threads_and_a_session_can_be_closed_from_their_loop():
    async def main():
        tasks = []
        for number in range(1, 101):
            tasks.append(asyncio.create_task(session.authorize_async(*bash("make"))))
            await asyncio.to_thread(events.wait_for, PROMPTED, number)
        assert threading.active_count() < threads + 50
        session.close()
        assert len(events.on(DECIDED)) == 100
        return await asyncio.gather(*tasks)

    threads = threading.active_count()
    with gate("inbox") as (session, events):
        assert {decision.resolution for decision in asyncio.run(main())} == {"cancelled"}


def test_cancelling_a_task_cancels_its_prompt():
    async def main():
        task = asyncio.create_task(session.authorize_async(*bash("make")))
        await asyncio.to_thread(events.wait_for, PROMPTED)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    with gate("inbox") as (session, events):
        asyncio.run(main())
        assert events.wait_for(DECIDED).resolution == "cancelled"
        assert session.system.inbox.pending().total == 0


def test_closing_a_session_cancels_what_waits_and_denies_what_follows():
    with gate(HeldUI()) as (session, events):
        asking = in_background(session.authorize, *bash("make"))
        events.wait_for(PROMPTED)
        session.close()
        assert asking.result().resolution == session.authorize(*bash("ls")).resolution == "cancelled"


def test_ending_a_turn_cancels_its_prompts_and_a_stopped_turn_runs_nothing_more():
    with gate("inbox") as (session, events):
        with session.turn():
            asking = in_background(session.child("helper").authorize, *bash("make"))
            events.wait_for(PROMPTED)
        assert asking.result().resolution == "cancelled"
        with session.turn() as turn:
            session.stop(turn_id=turn.id)
            assert session.authorize(*bash("ls")).resolution == "cancelled"
            assert events.on(DECIDED)[-1].value == "ls"
        assert session.authorize(*bash("ls"))


def test_input_changed_during_the_wait_is_not_what_was_approved():
    input = {"command": "make"}

    def ui(_prompt):
        input["command"] = "rm -rf x"
        return Answer.allow()

    with gate(ui) as (session, _):
        assert session.authorize("bash", input).resolution == "gate_error"


def test_a_link_moved_during_the_wait_is_asked_about_again(tmp_path):
    link = tmp_path / "link"
    link.symlink_to("first")
    seen = []

    def ui(prompt):
        seen.append(prompt.asks[0].value.rpartition("/")[2])
        link.unlink()
        link.symlink_to("second")
        return Answer.allow() if len(seen) == 1 else Answer.deny()

    with gate(ui, cwd=tmp_path) as (session, _):
        assert not session.authorize("write", {"path": "link"})
    assert seen == ["first", "second"]


@pytest.mark.parametrize(("action", "resolution"), [("deny", "policy_deny"), ("allow", "policy_allow")])
def test_a_policy_edit_settles_a_pending_prompt(tmp_path, action, resolution):
    file = tmp_path / "policy.json"
    file.write_text("{}")
    with gate("inbox", Policy.load(file)) as (session, events):
        asking = in_background(session.authorize, *bash("make"))
        events.wait_for(PROMPTED)
        (draft := tmp_path / "draft").write_text(json.dumps({"permission": {"bash": action}}))
        draft.replace(file)
        assert asking.result().resolution == resolution


def test_a_policy_edit_reopens_a_prompt_under_a_new_identity_and_the_same_request_id(tmp_path):
    file = tmp_path / "policy.json"
    file.write_text("{}")
    with gate("inbox", Policy.load(file)) as (session, events):
        inbox = session.system.inbox
        asking = in_background(session.authorize, *bash("make"))
        old = session.find_prompt(events.wait_for(PROMPTED).request_id)
        (draft := tmp_path / "draft").write_text(json.dumps({"permission": RULES}))
        draft.replace(file)
        with pytest.raises(Refusal, match="stale_runtime"):
            inbox.answer(old.identity, Answer.allow(), by="ann")
        assert events.wait_for(PROMPTED, 2).request_id == old.request_id
        inbox.answer(session.find_prompt(old.request_id).identity, Answer.allow(), by="ann")
        assert asking.result().allowed and len(events.on(DECIDED)) == 1


def test_a_broken_policy_refuses_calls_with_its_error_until_mended(home):
    with PermissionSystem() as system, system.session() as session:
        (home / "policy.json").write_text('{"permission": ')
        refused = session.authorize(*bash("ls"))
        assert refused.resolution == "gate_error" and "policy.json" in refused.reason
        (home / "policy.json").write_text('{"permission": {"bash": "allow"}}')
        assert session.authorize(*bash("ls"))


def test_skills_have_their_own_sources(tmp_path):
    rules = {"read": "allow", "skill": {"*": "ask", "deploy": "deny"}}
    skills = {"review": tmp_path / "review", "deploy": tmp_path / "deploy"}
    with gate(lambda _: Answer.allow(), policy(rules), cwd=tmp_path, skills=skills) as (session, events):
        assert session.authorize_skill("review") and session.authorize("read", {"path": "review/SKILL.md"})
        assert session.authorize("read", {"path": "review/../deploy/SKILL.md"}).resolution == "policy_deny"
        assert session.authorize("read", {"path": "deployment.md"}).resolution == "policy_allow"
        assert [(event.source, event.surface, event.value) for event in events.on(PROMPTED)] == [
            ("skill_input", "skill", "review"),
            ("skill_read", "skill", "review/SKILL.md"),
        ]


def test_a_host_can_ask_which_tools_to_hide():
    with gate(given=policy({"write": "deny", "bash": {"*": "deny", "git *": "allow"}})) as (session, _):
        assert session.denied_tools(["Write", "bash", "read"]) == ["Write"]


def test_the_person_sees_the_secret_and_nothing_else_does(home):
    ui = ScriptedUI(Answer.allow("session"))
    with gate(ui) as (session, events):
        assert session.authorize(*bash("API_TOKEN=hunter2 deploy --password hunter2"))
        assert "hunter2" in ui.prompts[0].input["command"]
        assert not [
            event for channel in set(events.channels()) for event in events.on(channel) if "hunter2" in repr(event)
        ]
    assert not [path for path in home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
