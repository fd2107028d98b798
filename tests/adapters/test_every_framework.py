"""What holds in Pydantic AI, the OpenAI Agents SDK and LangChain alike, streamed or not."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from permission_system import GuardConflict
from permission_system.testing import EventRecorder
from support import eventually
from support.frameworks import ALL, ASYNC

pytestmark = pytest.mark.anyio
every = pytest.mark.parametrize("Agent", ALL)
every_async = pytest.mark.parametrize("Agent", ASYNC)


def stop(session):
    session.stop(turn_id=session.current_turn.id)


async def forever():
    await asyncio.Event().wait()


@every
async def test_an_allowed_call_runs_and_the_model_learns_why_another_did_not(Agent, session):
    agent = Agent(session, "echo hi", "rm -rf data")
    await agent.run()
    assert agent.ran == ["echo hi"]
    assert agent.requests[1][-1] == "ran echo hi"
    assert "policy_deny" in agent.requests[2][-1] and "rm *" in agent.requests[2][-1]


@every
async def test_each_decision_names_the_models_call(Agent, session):
    events = EventRecorder(session.system)
    await Agent(session, ["echo hi", "rm -rf data"]).run()
    assert len({event.call_id for event in events.on("permissions:decision")} - {None}) == 2


@every
async def test_asks_are_answered_from_another_process(Agent, session, prompts, answer_elsewhere):
    agent = Agent(session, ["make a", "make b"])
    running = asyncio.create_task(agent.run())
    asked = {prompt.question.input["command"]: prompt for prompt in await prompts(2)}
    assert agent.ran == []
    answer_elsewhere(asked["make a"], "deny", reason="use the other target")
    answer_elsewhere(asked["make b"])
    await running
    assert agent.ran == ["make b"]
    assert "use the other target" in str(agent.requests[-1])


@every
async def test_a_gate_error_blocks(Agent, session, break_gate):
    break_gate()
    agent = Agent(session, "echo hi")
    await agent.run()
    assert agent.ran == []
    assert "gate_error" in agent.requests[-1][-1]


@every_async
async def test_a_cancelled_run_cancels_its_prompt_and_ends_its_turn(Agent, system, session, prompts):
    agent = Agent(session, "make")
    running = asyncio.create_task(agent.run())
    (prompt,) = await prompts()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await asyncio.to_thread(eventually, lambda: not session.current_turn)
    assert system.inbox.get(prompt.ref).state == "cancelled"
    assert agent.ran == []


@every
async def test_each_run_is_one_turn_even_if_it_fails(Agent, session):
    turns = []

    def note(_):
        turns.append(session.current_turn.id)

    await Agent(session, "echo a", "echo b", in_tool=note).run()
    assert session.current_turn is None
    with pytest.raises(ZeroDivisionError):
        await Agent(session, "echo c", in_tool=note, in_model=lambda number: 1 / (2 - number)).run()
    assert session.current_turn is None
    assert turns[0] == turns[1] != turns[2]


@every
async def test_a_correction_sent_mid_tool_from_another_process_arrives_once(Agent, system, session, elsewhere):
    seen = {}

    def in_tool(command):
        if command == "echo a":
            seen["guard"], seen["turn"] = session.guard(), session.current_turn.id
            guard = seen["guard"].to_wire()
            elsewhere(f"system.steering.steer({session.id!r}, 'use tabs', message_id='m', guard={guard!r})")
            assert system.steering.ticket(session.id, "m").state == "queued"

    agent = Agent(session, "echo a", "echo b", in_tool=in_tool)
    history = await agent.run()
    assert agent.requests[1] == ["go", "ran echo a", "use tabs"]
    assert history == [*agent.requests[2], "done"] == ["go", "ran echo a", "use tabs", "ran echo b", "done"]
    ticket = system.steering.ticket(session.id, "m")
    assert (ticket.state, ticket.turn_id) == ("admitted", seen["turn"])

    before = system.steering.snapshot(session.id)
    with pytest.raises(GuardConflict):
        session.steer("too late", guard=seen["guard"])
    assert system.steering.snapshot(session.id) == before


@every
async def test_a_correction_follows_a_denial(Agent, session, prompts, answer_elsewhere):
    agent = Agent(session, "make")
    running = asyncio.create_task(agent.run())
    (prompt,) = await prompts()
    session.steer("see this", attachments=["notes.md"])
    answer_elsewhere(prompt, "deny")
    await running
    assert agent.requests[1][-1] == "see this\nAttachment: notes.md"


@every
async def test_a_message_to_an_idle_session_is_in_the_next_runs_first_request(Agent, system, session):
    ticket = session.steer("first this")
    agent = Agent(session, "echo a")
    assert await agent.run() == ["go", "first this", "ran echo a", "done"]
    assert agent.requests[0] == ["go", "first this"]
    assert system.steering.ticket(session.id, ticket.message_id).turn_id == ticket.started_turn_id


@every
async def test_a_message_during_the_last_request_waits_for_the_next_run(Agent, session):
    assert await Agent(session, in_model=lambda _: session.steer("one more")).run() == ["go", "done"]
    assert session.wait_for_input(0)
    assert await Agent(session).run() == ["go", "one more", "done"]


@every
async def test_a_guard_goes_stale_with_each_message_but_outlasts_a_sibling_tool(Agent, session):
    guards, sibling_done = [], asyncio.Event()

    async def in_tool(command):
        if command == "echo quick":
            await sibling_done.wait()
            return
        guards.append(session.guard())
        sibling_done.set()
        await Agent(session, "echo nested").run()
        assert session.guard() == guards[-1]

    agent = Agent(
        session, ["echo slow", "echo quick"], in_tool=in_tool, in_model=lambda _: guards.append(session.guard())
    )
    await agent.run()
    assert len(guards) == len({guard.model_dump_json() for guard in guards}) == 3


@every
async def test_stop_cancels_a_prompt_and_ends_the_run(Agent, session, prompts, elsewhere):
    agent = Agent(session, "make", "echo later")
    running = asyncio.create_task(agent.run())
    await prompts()
    code = f"system.steering.stop({session.id!r}, turn_id={session.current_turn.id!r}, wait=20)"
    await asyncio.to_thread(elsewhere, code)
    with pytest.raises(Agent.stopped):
        await running
    assert (agent.ran, len(agent.requests)) == ([], 1)
    assert await Agent(session).run() == ["go", "done"]


@every
@pytest.mark.parametrize("during", ["in_tool", "in_model"])
async def test_stop_interrupts_the_run_and_retracts_its_messages(Agent, during, system, session):
    async def stop_here(_):
        session.steer("never mind", message_id="m")
        stop(session)
        if Agent in ASYNC:
            await forever()

    agent = Agent(session, "echo a", "echo b", **{during: stop_here})
    with pytest.raises(Agent.stopped):
        await agent.run()
    assert (agent.ran, len(agent.requests)) == (["echo a"] if during == "in_tool" else [], 1)
    assert session.current_turn is None
    assert system.steering.ticket(session.id, "m").state == "retracted"


@every
async def test_runs_join_the_programs_own_turn(Agent, session):
    with session.turn() as turn:
        await Agent(session, "echo a").run()
        session.steer("between runs")
        assert await Agent(session).run() == ["go", "between runs", "done"]
        assert session.current_turn is turn


@every
async def test_a_nested_agent_leaves_steering_to_the_outer_one(Agent, system, session):
    events = EventRecorder(system)
    inner = Agent(session, "echo inner", "rm inner", in_tool=lambda _: session.steer("for the outer agent"))
    history = await Agent(session, "echo outer", in_tool=lambda _: inner.run()).run()
    assert history == ["go", "ran echo outer", "for the outer agent", "done"]
    assert inner.ran == ["echo inner"] and "for the outer agent" not in inner.requests[-1]
    assert len(events.on("permissions:decision")) == 3


@every
async def test_stop_reaches_a_subagents_run(Agent, system, session, prompts):
    inner = Agent(session.child("helper"), "make", "echo later")
    running = asyncio.create_task(Agent(session, "echo outer", in_tool=lambda _: inner.run()).run())
    await prompts()
    stop(session)
    with pytest.raises(Agent.stopped):
        await running
    await asyncio.to_thread(eventually, lambda: not system.inbox.pending().items)
    assert inner.ran == []


@every
async def test_concurrent_runs_have_their_own_turns_and_share_grants(Agent, system, session, prompts, answer_elsewhere):
    first, second = Agent(session, "ninja"), Agent(session, "make", "make")
    first_run = asyncio.create_task(first.run())
    await prompts()
    second_run = asyncio.create_task(second.run())
    prompt = next(each for each in await prompts(2) if each.question.value == "make")
    (beside,) = [each.session_id for each in system.steering.sessions() if each.session_id != session.id]
    system.steering.steer(beside, "for the second")
    stop(session)
    with pytest.raises(Agent.stopped):
        await first_run
    answer_elsewhere(prompt, scope="session")
    assert await second_run == ["go", "ran make", "for the second", "ran make", "done"]
    assert len(system.steering.sessions()) == 1
    assert session.authorize("bash", {"command": "make"}).resolution == "session_approved"


@every_async
async def test_a_locked_ledger_does_not_hold_up_the_event_loop(Agent, system, session):
    await Agent(session).run()
    with closing(sqlite3.connect(system.ledger.backend.where, isolation_level=None)) as locker:

        def lock(_=None):
            locker.execute("BEGIN IMMEDIATE")
            asyncio.get_running_loop().call_later(0.02, locker.execute, "ROLLBACK")

        lock()
        agent = Agent(session, "echo a", in_tool=lock, in_model=lock)
        await agent.run()
        # Had the loop waited for the lock, the writes would have been put off, and the turn would still be open.
        assert system.steering.snapshot(session.id).session.turn_state == "idle"
        assert not locker.in_transaction
