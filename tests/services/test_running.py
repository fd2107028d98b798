"""Services as `serve` runs them, here in this process: leases, crashes, state and the place in the stream."""

import asyncio
import json
import queue
import threading
from contextlib import contextmanager

import pytest

from permission_system import (
    Answer,
    AskItem,
    AskQuestion,
    GuardConflict,
    PermissionSystem,
    PlanQuestion,
    ServiceRunner,
    hookimpl,
)
from permission_system.concurrency import in_background
from permission_system.ledger.services import MAX_STATE
from permission_system.server import service_events, service_runner
from permission_system.testing import ScriptedUI
from support import cli, eventually
from support.gating import bash, policy
from support.ledgers import postgres, refused

KEYS = ("ghp_" + "a" * 36, "ghp_" + "b" * 36)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(service_runner, "LOOK_EVERY", 0.02)
    monkeypatch.setattr(service_runner, "FIRST_BACK_OFF", 0.01)


def opened(run=None, url=None, name="probe", **options):
    class Plugin:
        @hookimpl
        def register_services(self, register):
            register(name, run, **options)

    return PermissionSystem(policy(), plugins=[Plugin()] if run else [], installed_plugins=False, ledger=url)


@contextmanager
def serving(run, url=None, **options):
    with opened(run, url, **options) as system, ServiceRunner(system):
        yield system


class Idle:
    """A service that hands each of its runs to the test."""

    def __init__(self):
        self.runs = queue.Queue()

    def __call__(self, service):
        self.runs.put(service)
        service.stopping.wait()

    def next(self):
        return self.runs.get(timeout=60)


@pytest.fixture
def service():
    with serving(idle := Idle()):
        yield idle.next()


def ask(system, *commands):
    with system.session(ui=ScriptedUI(*[Answer.allow()] * len(commands))) as session:
        for command in commands:
            session.authorize(*bash(command))


def asked(service, event):
    return service.prompt(event.payload.prompt_id).question.value


def status(system):
    (found,) = system.services.statuses()
    return found


def test_one_of_two_servers_runs_it_and_the_other_takes_over_with_its_state(url):
    first, second = Idle(), Idle()
    with opened(second, url) as standing_by:
        with serving(first, url):
            first.next().state["offset"] = {"next": 7}
            runner = ServiceRunner(standing_by).__enter__()
            assert second.runs.empty()
        assert second.next().state["offset"] == {"next": 7}
        runner.close()
        assert status(standing_by).state == "stopped"


def test_a_run_that_lost_its_lease_can_change_nothing_and_is_stopped(url):
    with serving(idle := Idle(), url) as system, system.session(ui="inbox") as session:
        old = idle.next()
        in_background(session.authorize, *bash("make"))
        (prompt,) = eventually(old.prompts)
        with system.ledger.write() as transaction:  # as a server does that has taken this one for dead
            transaction.run("UPDATE services SET run_id = 'another', host_id = 'dead by now'")
        for act in (
            lambda: old.state.update(late=1),
            lambda: old.answer(prompt.identity, Answer.allow(), by="ada"),
            lambda: old.steer(session.id, "late", by="ada"),
        ):
            with refused("stale_binding"):
                act()
        assert dict(idle.next().state) == {}
        assert old.stopping.is_set()


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_state_counts_each_event_once_through_a_crash_and_a_restart(url, kind):
    crashes = ["make b"]

    def handle(service, event):
        service.state["seen"] = [*service.state.get("seen", []), asked(service, event)]
        if asked(service, event) in crashes:
            raise RuntimeError(crashes.pop())

    def in_a_thread(service):
        for event in service.events("prompts:opened"):
            handle(service, event)

    async def on_a_loop(service):
        async for event in service.events("prompts:opened"):
            await asyncio.to_thread(handle, service, event)

    run = in_a_thread if kind == "sync" else on_a_loop
    with opened(url=url) as agent:
        state = agent.services.state("probe")
        ask(agent, "make before")
        with serving(run, url):
            ask(agent, "make a", "make b", "make c")
            eventually(lambda: "make c" in state.get("seen", ()))
        ask(agent, "make d")
        with serving(run, url):
            eventually(lambda: "make d" in state["seen"])
        assert state["seen"] == ["make a", "make b", "make c", "make d"]


@pytest.mark.parametrize(("fatal", "seen"), [({"make a"}, ["gap", "make b"]), ({"make a", "gap"}, ["make b"])])
def test_an_event_that_always_crashes_is_skipped(fatal, seen, monkeypatch):
    monkeypatch.setattr(service_events, "MOST_TRIES", 2)

    def run(service):
        for event in service.events("prompts:opened"):
            what = asked(service, event) if event.payload else json.loads(event.to_json())["channel"]
            service.state["seen"] = [*service.state.get("seen", []), what]
            assert what not in fatal

    with opened() as agent, serving(run):
        state = agent.services.state("probe")
        ask(agent, "make a", "make b")
        eventually(lambda: "make b" in state.get("seen", ()))
        assert state["seen"] == seen
        assert status(agent).crashes == 2 * len(fatal)
        assert status(agent).problem.startswith("Skipped the event")


def test_an_async_service_finishes_its_event_before_it_is_cancelled():
    steps = queue.Queue()

    async def run(service):
        try:
            async for _ in service.events("prompts:opened"):
                steps.put("begun")
                await asyncio.to_thread(service.stopping.wait)
                service.state["done"] = True
        finally:
            await asyncio.sleep(0)
            steps.put("cleaned up")

    with serving(run) as system:
        ask(system, "make")
        steps.get(timeout=60)
    assert steps.get(timeout=60) == "cleaned up"
    assert dict(system.services.state("probe")) == {"done": True}


def test_a_write_from_outside_the_loop_is_not_held_back_by_the_event_in_hand():
    idle = Idle()

    def run(service):
        for _ in service.events("prompts:opened"):
            service.state["in the loop"] = 1
            return idle(service)
        return None

    with serving(run) as system:
        ask(system, "make")
        idle.next().state["outside"] = 1
    assert list(system.services.state("probe")) == ["outside"]


def test_a_service_outlasts_dropped_connections():
    url, seen = postgres().new_database(), queue.Queue()

    def run(service):
        for event in service.events("prompts:opened"):
            postgres().drop_connections()
            seen.put(event.payload.prompt_id)

    with opened(url=url) as agent:
        with serving(run, url):
            pass
        ask(agent, "make a", "make b")
        with serving(run, url):
            assert seen.get(timeout=60) != seen.get(timeout=60)
        assert status(agent).crashes == 0


def test_crashes_back_off_and_another_process_shows_them_masked(caplog):
    def run(service):
        if status(service.system).crashes == 3:
            service.stopping.wait()
        raise ValueError(f"bad token {KEYS[0]}\x1b[2J")

    with serving(run) as system:
        eventually(lambda: (status(system).crashes, status(system).state) == (3, "running"))
        shown = cli("plugins").stdout
    assert [record.args[1] for record in caplog.records][:3] == [0.01, 0.02, 0.04]
    assert KEYS[0] not in caplog.text
    assert "service probe: running since" in shown
    assert "it has crashed 3 times\n    ValueError: bad token ***" in shown
    assert "\x1b" not in shown


def test_a_service_that_returns_is_not_run_again_by_any_server():
    runs = []
    with serving(runs.append) as system:
        eventually(lambda: status(system).state == "finished")
        with serving(runs.append):
            assert len(runs) == 1


def test_a_service_runs_only_while_it_is_wanted():
    wanted = threading.Event()
    with serving(idle := Idle(), when=wanted.is_set) as system:
        assert system.services.statuses() == []
        wanted.set()
        idle.next().report("409 from the other side")
        assert status(system).problem == "409 from the other side"
        wanted.clear()
        eventually(lambda: status(system).state == "stopped")


def test_a_service_goes_on_with_the_ledger_that_replaces_a_deleted_one(home):
    with serving(idle := Idle()) as system:
        idle.next().state["before"] = 1
        (home / "state").rename(home / "deleted")
        idle.next().state["after"] = 1
        assert list(system.services.state("probe")) == ["after"]


@pytest.mark.parametrize(("name", "run", "cause"), [("a b", print, "takes a name"), ("a", 1, "must be functions")])
def test_a_wrong_registration_is_reported(name, run, cause):
    with serving(run, name=name) as system:
        assert cause in system.plugins.statuses()[0].problem


def test_state_has_a_limit_and_takes_only_json(url):
    with opened(url=url) as system:
        state = system.services.state("probe")
        state["big"] = "x" * (MAX_STATE - 5)
        for key, value in [("a", 1), ("big", {1, 2}), ("big", float("nan")), ("", 1), ("\0", 1), (1, 1)]:
            with refused("invalid_request"):
                state[key] = value
        assert len(state.pop("big")) == MAX_STATE - 5
        state.update({"é": ["\0\ud800", None], "none": None})
        assert dict(state.items()) == {"é": ["\0\ud800", None], "none": None}
        assert "\0" not in state
        assert dict(system.services.state("other")) == {}


def test_a_call_is_shown_masked_but_whole_and_the_answer_names_the_person(service):
    command = f"API_TOKEN={KEYS[0]} make {'x' * 40_000} deploy"
    with service.system.session(ui="inbox") as session:
        decision = in_background(session.authorize, *bash(command))
        (prompt,) = eventually(service.prompts)
        assert KEYS[0] not in prompt.model_dump_json()
        assert prompt.question.input == {"command": command.replace(KEYS[0], "***")}
        assert prompt.hides_secrets
        assert service.prompt(prompt.ref, exact=True).question.value == command
        service.answer(prompt.identity, Answer.allow(), by="ada")
        assert decision.result(60).decided_by == "ada"


@pytest.mark.parametrize("change", [{"content": "new"}, {"old_string": "old", "new_string": "new"}])
def test_a_diff_is_shown_with_nothing_from_the_file(service, tmp_path, change):
    (file := tmp_path / "notes.txt").write_text("correct horse\nold\n")
    with service.system.session(tmp_path, ui="inbox") as session:
        in_background(session.authorize, "write" if "content" in change else "edit", {"path": str(file), **change})
        (prompt,) = eventually(service.prompts)
        assert "correct horse" in service.prompt(prompt.ref, exact=True).model_dump_json()
        assert "correct horse" not in prompt.model_dump_json()
        assert prompt.question.changes
        assert not prompt.hides_secrets


def test_a_masked_option_is_answered_as_the_exact_one(service):
    item = AskItem(id=f"Replace {KEYS[0]}?", text="Which?", options=["*** (3)", *KEYS])
    with service.system.session(ui="inbox") as session:
        answer = in_background(session.prompt, AskQuestion(questions=[item]))
        (prompt,) = eventually(service.prompts)
        assert "ghp_" not in json.dumps(prompt.to_wire())
        (shown,) = prompt.question.questions
        service.answer(prompt.identity.to_wire(), {"answers": {shown.id: [shown.options[2]]}}, by="ada")
        assert answer.result(60).answers == {item.id: (KEYS[1],)}


def test_a_prompt_without_secrets_is_shown_as_it_is(service):
    with service.system.session(ui="inbox") as session:
        in_background(session.authorize, *bash("git push && make > out.txt"))
        in_background(session.prompt, PlanQuestion(plan="1. Build\n" * 10_000))
        eventually(lambda: len(service.prompts()) == 2)
        assert service.prompts() == service.prompts(exact=True)


def test_it_submits_steers_and_stops_for_a_named_person(service):
    with service.system.session(ui="inbox") as session:
        session.publish_form("deploy", "where", [{"key": "region"}])
        (form,) = service.forms()
        with refused("invalid_request", "person's name"):
            service.submit(form.identity, {"region": "eu"}, by=None)
        assert service.submit(form.identity, {"region": "eu"}, by="ada").accepted
        turn = session.turn("A")
        (seen,) = service.sessions()
        ticket = service.steer(session.id, f"use {KEYS[0]}", guard=seen.guard, by="ada")
        assert (ticket.by, ticket.text) == ("ada", "use ***")
        assert service.stop(session.id, turn_id=turn.id, by="ada").outcome == "interrupted"
        with pytest.raises(GuardConflict):
            service.steer(session.id, "late", guard=seen.guard, by="ada")
