"""The stream across processes, and the listeners that hear `everywhere`."""

import json
import shutil
import stat
import sys
import threading
from contextlib import contextmanager

import pytest

from permission_hookspecs import DecisionEvent, channels
from permission_system import Answer, PermissionSystem, Refusal
from permission_system.concurrency import CancelToken
from permission_system.events import spool
from permission_system.ledger import stream as stream_module
from permission_system.ledger import upkeep
from permission_system.testing import EventRecorder
from support import eventually
from support.gating import DECIDED, PROMPTED, RULES, HeldUI, Talker, bash, policy, subagent
from support.ledgers import rig, url  # noqa: F401

OPENED, CLOSED = channels.PROMPT_OPENED, channels.PROMPT_CLOSED
STARTED, ENDED = channels.SESSION_STARTED, channels.SESSION_ENDED
TURN_STARTED, TURN_ENDED = channels.TURN_STARTED, channels.TURN_ENDED
ASKED = [OPENED, PROMPTED, CLOSED, DECIDED]
SECRET = "ghp_" + "a1B2" * 9

# In one turn, authorizes each line of its input as a command.
AGENT = """
import json, sys
from permission_system import PermissionSystem, Policy

system = PermissionSystem(Policy.from_dict(json.loads(sys.argv[1])), ledger=sys.argv[2], installed_plugins=False)
with system, system.session(id="agent", ui="inbox") as session, session.turn("t"):
    for line in sys.stdin:
        print(json.dumps(session.authorize("bash", {"command": json.loads(line)}, call_id="c1").resolution), flush=True)
"""


def open_system(url=None, **settings):  # noqa: F811
    return PermissionSystem(policy(**settings), ledger=url, installed_plugins=False)


@contextmanager
def following(url=None, **options):  # noqa: F811
    with open_system(url) as system, system.stream(**options) as stream:
        yield system, stream


def drain(stream):
    events = []
    while (page := stream.read(0)).events or page.more:
        assert not page.gap
        events += page.events
    return events


def names(events):
    return [event.channel for event in events]


def decisions(stream):
    return [event.payload for event in drain(stream) if event.channel == DECIDED]


def allow(_prompt):
    return Answer.allow()


def work(system):
    with system.session(id="s", ui=allow) as session:
        session.authorize(*bash("ls 1"))
        with session.turn("t"):
            for command in ("ls 2", "git push", "rm 3", "git pull"):
                session.authorize(*bash(command))
        session.authorize(*bash("ls 4"))


WORK = [STARTED, DECIDED, TURN_STARTED, DECIDED, *ASKED, DECIDED, *ASKED, TURN_ENDED, DECIDED, ENDED]


def test_the_stream_has_what_the_local_bus_has_in_the_same_order(url):  # noqa: F811
    with following(url) as (_, stream), open_system(url) as agent:
        local = EventRecorder(agent)
        work(agent)
        events = drain(stream)
        assert names(events) == WORK
        assert {event.session_id for event in events} == {"s"}
        for channel in set(WORK):
            assert [event.payload for event in events if event.channel == channel] == local.on(channel)


def test_it_resumes_after_any_event(url, monkeypatch):  # noqa: F811
    monkeypatch.setattr(stream_module, "MAX_PAGE", 2)  # as if each read of the journal were cut short
    with following(url) as (system, stream):
        work(system)
        events = drain(stream)
        for number, event in enumerate(events, 1):
            with system.stream(event.cursor) as resumed:
                assert drain(resumed) == events[number:]
        with system.stream("beginning") as whole:
            assert drain(whole) == events


def test_listeners_keep_the_order_of_each_session_while_agents_race(url, monkeypatch):  # noqa: F811
    for module in (spool, stream_module):
        monkeypatch.setattr(module, "SEGMENT_BYTES", 8192)
    monkeypatch.setattr(stream_module, "POLL_SECONDS", 0.001)
    heard = []

    def run(name):
        with open_system(url) as agent, agent.session(id=name, ui=allow) as session:
            for number in range(20):
                session.authorize(*bash(f"{'ls' if number % 2 else 'make'} {number}"))

    with open_system(url) as system:
        system.events.on(DECIDED, heard.append, everywhere=True)
        agents = [threading.Thread(target=run, args=(name,)) for name in "abc"]
        for each in agents:
            each.start()
        for each in agents:
            each.join()
        assert system.events.flush(30)
    for name in "abc":
        assert [int(event.value.split()[1]) for event in heard if event.session_id == name] == list(range(20))


def test_a_killed_agent_gets_its_ending_from_a_listener_alone(url):  # noqa: F811
    heard = []
    command = [sys.executable, "-c", AGENT, json.dumps({"permission": RULES}), url]
    with open_system(url) as system:
        for channel in channels.EVERYWHERE:
            system.events.on(channel, heard.append, everywhere=True)
        with Talker(command) as agent:
            agent.say(f"deploy --token {SECRET}")
            opened = eventually(lambda: heard[2:3])[0]
            assert SECRET in system.inbox.find(opened.request_id).question.value
            eventually(lambda: len(heard) == 4)
            agent.kill()
        if system.ledger.backend.lease:
            system.ledger.backend.lease = 0.001
        eventually(lambda: len(heard) == 8)
        assert system.ledger.rows("SELECT * FROM undecided") == []
    *_, closed, decision, turn, session = heard
    assert len(heard) == 8
    assert (closed.state, closed.why, turn.why, session.why) == ("unavailable", *["owner_gone"] * 3)
    assert (decision.result, decision.resolution) == ("deny", "confirmation_unavailable")
    assert (decision.request_id, decision.call_id, decision.turn_id) == (opened.request_id, "c1", "t")
    assert SECRET not in repr(heard)


def test_a_listener_and_a_decision_outlast_an_outage(rig, caplog):  # noqa: F811
    heard, ui, cancel = [], HeldUI(), CancelToken()
    with open_system(rig.url) as system, system.session(ui=ui) as session:
        system.events.on(DECIDED, heard.append, everywhere=True)
        asking = threading.Thread(target=session.authorize, args=bash("git push"), kwargs={"cancel": cancel})
        asking.start()
        ui.next()
        with rig.broken("journal"):
            cancel.cancel("The user left.")
            asking.join()
            eventually(lambda: "held up" in caplog.text)
        eventually(lambda: heard)
    assert [each.reason for each in heard] == ["The user left."]


def test_a_session_that_is_opened_again_in_mid_prompt_has_one_decision():
    ui = HeldUI()
    with following() as (system, stream), open_system() as agent:
        asking = threading.Thread(target=agent.session(id="s", ui=ui).authorize, args=bash("git push"))
        asking.start()
        ui.next()
        system.session(id="s").register()
        asking.join()
        assert [each.resolution for each in decisions(stream)] == ["cancelled"]


def test_a_listener_hears_its_own_process_once_and_nothing_from_before():
    first, second = [], []
    with open_system() as system, system.session(ui=allow) as session:
        stop_first = system.events.on(DECIDED, first.append, everywhere=True)
        session.authorize(*bash("ls 1"))
        stop_second = system.events.on(DECIDED, second.append, everywhere=True)
        session.authorize(*bash("git push"))
        assert system.events.flush(30)
        stop_first()
        stop_second()
        assert "permission-system stream" not in [thread.name for thread in threading.enumerate()]
    assert [event.value for event in first] == ["ls 1", "git push"]
    assert second == first[1:]
    assert type(first[0]) is DecisionEvent


def test_a_forwarded_request_has_one_decision():
    with following() as (system, stream), system.session(id="parent", ui=allow) as parent:
        parent.child("near").child("nested").authorize(*bash("git push"))
        with subagent(parent.child_env("far")) as far:
            far.authorize(*bash("git pull"))
            far.authorize(*bash("ls 1"))
        told = [(each.value, each.agent_name, each.forwarded) for each in decisions(stream)]
    assert told == [("git push", "nested", True), ("git pull", "far", True), ("ls 1", "far", False)]


def test_an_ask_that_reaches_nobody_is_published_by_its_own_agent():
    with following() as (system, stream):
        system.session().child("orphan").authorize(*bash("git push"))
        system.session(environment={"PERMISSION_SYSTEM_SERVER": "nowhere"}).authorize(*bash("git pull"))
        assert [each.resolution for each in decisions(stream)] == ["confirmation_unavailable"] * 2


def test_a_prompt_or_form_that_changes_is_not_announced_again():
    with following(channels=[OPENED, channels.PROMPT_CHANGED, "forms:published", "forms:changed"]) as (system, stream):
        session = system.session(ui=(ui := HeldUI()))
        threading.Thread(target=session.authorize, args=bash("git push")).start()
        ui.next()
        (pending,) = session.register().pending.values()
        pending.mark_dialog_only()
        schema = {"title": "Go?", "fields": [{"key": "go", "label": "Go", "kind": "confirm"}]}
        form = session.publish_form("plugin", "surface", schema, on_submit=lambda _: False)
        system.submit_form(form.identity, {"go": True})
        assert names(drain(stream)) == [OPENED, "prompts:changed", "forms:published", "forms:changed"]


def test_turns_and_sessions_say_why_they_ended():
    with following() as (system, stream):
        local = EventRecorder(system)
        session = system.session(id="s")
        session.stop(message_id=session.steer("reserves a turn that never begins").message_id)
        session.turn("finished")
        session.turn("stopped")
        session.stop(turn_id="stopped")
        session.turn("cut short")
        session.close()
        system.session(id="unlisted")
        system.session(id="unlisted").close()
        events = drain(stream)
        ended = {
            channel: [each.payload for each in events if each.channel == channel] for channel in (TURN_ENDED, ENDED)
        }
        assert [each.why for each in ended[TURN_ENDED]] == [None, "stopped", "closed"]
        assert [each.why for each in ended[ENDED]] == ["closed", "replaced", "closed"]
        assert ended == {channel: local.on(channel) for channel in ended}


def test_another_machine_hears_the_ledger_but_not_the_rules(url, monkeypatch, tmp_path):  # noqa: F811
    with following(url) as (agent, at_home):
        monkeypatch.setenv("PERMISSION_SYSTEM_HOME", str(tmp_path / "elsewhere"))
        work(agent)
        with following(url, after=at_home.cursor) as (_, stream):
            assert stream.read(0).gap
            assert names(drain(stream)) == [STARTED, TURN_STARTED, *ASKED, *ASKED, TURN_ENDED, ENDED]


def test_with_the_audit_log_off_calls_are_kept_only_for_a_listener(home):
    with open_system(permissionReviewLog=False) as agent, agent.session() as session:
        session.authorize(*bash("ls 1"))
        assert list(home.iterdir()) == []
        with following(channels=[OPENED]):
            session.authorize(*bash("ls 1"))
        with following(after="beginning") as (_, stream):
            session.authorize(*bash("ls 2"))
            assert [each.value for each in decisions(stream)] == ["ls 2"]


def test_what_is_kept_is_masked_cut_and_private(home):
    with following() as (system, stream), system.session(ui=allow) as session:
        for program in ("ls", "curl"):
            session.authorize(*bash(f"{program} --token {SECRET} {'x' * 100_000}"), metadata={"password": SECRET})
        lines = [event.to_json() for event in drain(stream)]
    folder = home / "state/events"
    assert SECRET not in "".join([*lines, *(file.read_text() for file in folder.iterdir())])
    assert max(map(len, lines)) < 70_000
    assert {stat.S_IMODE(each.stat().st_mode) for each in (folder, *folder.iterdir())} == {0o700, 0o600}


def test_text_that_is_no_unicode_arrives_spelt_out():
    with following() as (system, stream), system.session(agent="a\udcff", ui=allow) as session:
        for command in ("ls \udcff", "make \udcff"):
            session.authorize(*bash(command))
        assert [each.agent_name for each in decisions(stream)] == ["a\\udcff"] * 2


def test_events_that_were_deleted_are_a_gap(home, monkeypatch):
    for module in (spool, stream_module):
        monkeypatch.setattr(module, "SEGMENT_BYTES", 1000)
    monkeypatch.setattr(spool, "KEEP_SEGMENTS", 4)
    monkeypatch.setattr(spool, "_CHECK_EVERY", 0)
    with following() as (system, stream), system.session(ui=allow) as session:

        def old_calls():
            for number in range(20):
                session.authorize(*bash(f"ls {number}"))

        def old_prompts():
            session.authorize(*bash("git push"))
            upkeep.prune(system.ledger, keep_events=1)

        for lose in (old_calls, old_prompts, lambda: shutil.rmtree(home / "state/events")):
            lose()
            assert stream.read(0).gap
            drain(stream)
            session.authorize(*bash("ls again"))
            assert decisions(stream)[-1].value == "ls again"


def test_a_stuck_listener_holds_up_no_call():
    with following() as (system, stream), system.session() as session:
        for number in range(300):  # more than a pipe would take
            assert session.authorize(*bash(f"ls {number}"))
        assert len(decisions(stream)) == 300


def test_a_listener_is_not_taken_for_an_inbox():
    with following() as (system, _):
        assert not system.ledger.backend.has_followers()


def test_a_plugins_own_channel_stays_in_its_process(caplog):
    heard = []
    with open_system() as system, open_system() as other:
        system.events.on("acme:ping", heard.append, everywhere=True)
        other.events.emit("acme:ping", "theirs")
        system.events.emit("acme:ping", "ours")
    assert heard == ["ours"]
    assert "acme:ping does not cross processes" in caplog.text


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"after": "12"}, "Not a cursor"),
        ({"after": 12}, "Not a cursor"),
        ({"channels": ["permissions:decison"]}, "Did you mean 'permissions:decision'"),
        ({"channels": "acme:ping"}, "no channel 'acme:ping'"),
    ],
)
def test_bad_input_is_refused_by_name(options, said):
    with open_system() as system, pytest.raises(Refusal, match=said):
        system.stream(**options)


def test_each_channel_that_crosses_processes_has_a_model():
    assert set(stream_module.MODELS) == {*channels.EVERYWHERE, *channels.CHANGES}
