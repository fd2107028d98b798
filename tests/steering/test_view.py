"""The client's view, fed by a real ledger over a link that loses whatever the test does not pass on."""

import pytest

from permission_hookspecs.events import MessageAdmission
from permission_system.ledger.clients import Follower
from permission_system.steering.view import Admitted, Output, SessionView, Unsent
from support.ledgers import code_of, refused


@pytest.fixture
def turn(rig):
    return rig.turns.begin("A")


@pytest.fixture
def view(rig, turn):
    return SessionView(rig.steering.snapshot("s"))


def send(rig, view, message_id="m", **options):
    message = view.send("hello", message_id, **options)
    assert view.sent(rig.steering.steer("s", **dict(message))) == []
    return message


def stop(rig, request):
    return rig.steering.stop("s", **dict(request))


def admit(rig, turn):
    turn.ack(*turn.lease())
    return rig.events(MessageAdmission)[-1]


def test_start_reply_binds_the_turn_and_replays_its_early_output(rig):
    view = SessionView(rig.steering.snapshot("s"))
    ticket = rig.steering.steer("s", **dict(view.send("hello", "m")))
    turn = rig.turns.begin()
    assert view.on_output(turn.id, "early") == []
    assert view.sent(ticket) == [Output(turn.id, "early")]
    assert view.active_turn == turn.id


def test_running_turn_streams_while_unknown_output_waits_for_the_exact_admission(rig, view):
    message = send(rig, view, placement="next_turn")
    assert view.on_output("A", 1) == [Output("A", 1)]
    assert view.on_output("B", 2) == view.on_output("stranger", 3) == view.on_output("B", 4) == []
    fact = admit(rig, rig.turns.begin("B"))
    assert view.on_admission(fact) == [Admitted(message, "B"), Output("B", 2), Output("B", 4)]
    assert view.on_admission(fact) == []
    assert (view.active_turn, view.pending) == ("B", None)


def test_late_and_unrelated_events_bind_and_settle_nothing(rig, turn, view):
    turn.end()
    (old_end,) = rig.steering.sessions()
    successor = rig.turns.begin("B")
    view.on_session(rig.steering.sessions()[0])
    message = send(rig, view, placement="next_turn")
    rig.steering.steer("s", "not ours", message_id="other")
    unrelated = admit(rig, successor)
    elsewhere = unrelated.model_copy(update={"session_id": "other", "message_id": "m"})
    assert view.on_session(old_end) == view.on_admission(unrelated) == view.on_admission(elsewhere) == []
    assert (view.active_turn, view.pending) == ("B", message)


def test_late_admission_does_not_revive_a_turn_that_ended(rig, turn, view):
    message = send(rig, view)
    fact = admit(rig, turn)
    turn.end()
    view.on_session(rig.steering.sessions()[0])
    assert (view.on_admission(fact), view.active_turn) == ([Admitted(message, "A")], None)


def test_lease_is_not_admission_and_the_successors_output_is_delivered(rig, turn, view):
    message = send(rig, view)
    leased = turn.lease()
    assert view.on_snapshot(rig.steering.snapshot("s", "m")) == []
    turn.nack(*leased)
    successor = rig.turns.begin("B")
    view.on_output("B", "reply")
    assert view.on_admission(admit(rig, successor)) == [Admitted(message, "B"), Output("B", "reply")]


def test_stop_takes_back_the_pending_message_first_and_the_turn_next(rig, turn, view):
    message = send(rig, view)
    request = view.stop("op1")
    assert view.stopped(request, stop(rig, request)) == [Unsent(message, "retracted")]
    assert (view.on_output("A", 1), turn.stopped) == ([Output("A", 1)], False)
    assert (stop(rig, view.stop("op2")).turn_id, turn.stopped) == ("A", True)


def test_stops_reply_settles_only_its_own_ticket_when_the_event_is_lost(rig, view):
    message = send(rig, view)
    request = view.stop("op1")
    result = stop(rig, request)
    assert view.on_snapshot(rig.steering.snapshot("s")) == []
    assert view.pending == message
    assert view.stopped(request, result) == [Unsent(message, "retracted")]
    second = send(rig, view, "m2")
    assert (view.stopped(request, result), view.pending) == ([], second)
    assert stop(rig, view.stop("op2")).message_id == "m2"


def test_failed_stop_keeps_the_ticket_and_is_retried_under_the_same_id(rig, view):
    message = send(rig, view)
    request = view.stop("op1")
    assert view.stop("duplicate") is None
    with rig.broken("journal"):
        view.stop_failed(request, code_of(stop, rig, request))
    assert (view.pending, view.stop("op2")) == (message, request)
    stop(rig, request)
    view.stop_failed(request, None)  # committed, but the reply is lost
    rig.replace_owner()
    view.on_snapshot(rig.steering.snapshot("s"))
    assert view.stop("op3") == request
    assert view.stopped(request, stop(rig, request)) == [Unsent(message, "retracted")]


def test_older_stop_failing_late_leaves_the_marker_with_the_newer(rig, view):
    send(rig, view)
    older = view.stop("op1")
    stop(rig, older)
    view.on_admission(rig.events(MessageAdmission)[0])
    newer = view.stop("op2")
    view.stop_failed(older, None)
    assert (view.stopping, newer.turn_id, view.stop("op3")) == (newer, "A", None)


def test_attachments_are_consumed_only_on_admission_and_only_those_sent(rig, turn, view):
    view.stage("a.png")
    busy = view.send("hello", "m0")
    assert view.send_failed("m0", "session_busy") == [Unsent(busy, "session_busy")]
    retracted, request = send(rig, view, "m1"), view.stop("op")
    assert view.stopped(request, stop(rig, request)) == [Unsent(retracted, "retracted")]
    assert send(rig, view, "m2").attachments == ("a.png",)
    view.stage("b.png")
    assert view.staged == ["a.png", "b.png"]
    view.on_admission(admit(rig, turn))
    assert view.staged == ["b.png"]


def test_ownership_is_recovered_from_the_record_after_the_reply_and_every_event_were_lost(rig, turn, view):
    message = view.send("hello", "m")
    rig.steering.steer("s", **dict(message))
    assert (view.send_failed("m", None), view.pending) == ([], message)
    admit(rig, turn)
    rig.turns.begin("B")
    assert view.on_snapshot(rig.steering.snapshot("s", "m")) == [Admitted(message, "A")]
    assert view.active_turn == "B"


def test_message_lost_on_its_way_to_a_replaced_owner_is_definitely_unsent(rig, view):
    message = view.send("hello", "m")
    rig.replace_owner()
    assert view.on_snapshot(rig.steering.snapshot("s", "m")) == []
    code = code_of(rig.steering.steer, "s", **dict(view.pending))
    assert view.send_failed("m", code) == [Unsent(message, "not_found")]


def test_nothing_falls_between_a_snapshot_and_a_later_subscription(rig, turn):
    snapshot = rig.steering.snapshot("s")
    turn.end()
    with Follower(rig.ledger, snapshot.cursor) as follower:
        ended, changed = follower.read(0).events
        assert (ended.channel, changed.payload["session"]["turnState"]) == ("turns:ended", "idle")
    with rig.broken("sessions"), refused("unavailable"):
        rig.steering.snapshot("s")


def test_client_closed_in_mid_send_reports_and_consumes_nothing(rig, turn, view):
    view.stage("a.png")
    message = view.send("hello", "m")
    view.close()
    rig.steering.steer("s", **dict(message))
    fact = admit(rig, turn)
    assert view.sent(rig.steering.ticket("s", "m")) == view.on_admission(fact) == view.on_output("A", 1) == []
    assert (view.staged, view.stop("op")) == (["a.png"], None)
    with refused("unavailable"):
        view.send("again", "m2")
