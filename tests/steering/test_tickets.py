import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from permission_hookspecs.events import MessageAdmission
from permission_system.errors import GuardConflict
from permission_system.ledger.sessions import SessionRow
from permission_system.steering.client import Steering
from support import owners
from support.ledgers import code_of, refused


def steer(rig, message_id="m", **options):
    return rig.steering.steer("s", f"text of {message_id}", message_id=message_id, **options)


def fate(rig, message_id="m"):
    ticket = rig.steering.ticket("s", message_id)
    return ticket.state, ticket.turn_id


def admissions(rig):
    return [(event.message_id, event.state, event.turn_id) for event in rig.events(MessageAdmission)]


def names(tickets):
    return [ticket.message_id for ticket in tickets]


def test_message_to_an_idle_session_starts_the_turn_that_its_reply_names(rig):
    assert not rig.turns.wait_for_input(0)
    with ThreadPoolExecutor(1) as threads:
        woken = threads.submit(rig.turns.wait_for_input, 30)
        ticket = rig.elsewhere(Steering).steer("s", "hello", message_id="m")
        assert woken.result()
    assert ticket.disposition == "turn_started"
    with rig.turns.begin() as turn:
        turn.ack(*turn.lease())
    assert fate(rig) == ("admitted", ticket.started_turn_id) == ("admitted", turn.id)
    rig.owned.close()
    assert not rig.turns.wait_for_input()


def test_host_that_cannot_start_turns_gets_the_message_in_its_next_one(rig):
    rig.replace_owner(starts_turns=False)
    assert steer(rig).disposition == "followup"
    assert rig.steering.sessions()[0].turn_state == "idle"
    turn = rig.turns.begin("theirs")
    assert rig.turns.begin("theirs") is turn
    assert names(turn.lease()) == ["m"]


def test_valid_guard_is_accepted_from_another_process_and_disturbs_nothing(rig):
    turn, client = rig.turns.begin("A"), rig.elsewhere(Steering)
    asked = rig.ask()
    guard = client.sessions()[0].guard
    assert client.steer("s", "use the test database", message_id="m", guard=guard.to_wire()).disposition == "steering"
    assert [ticket.text for ticket in turn.lease()] == ["use the test database"]
    assert turn.lease() == []
    assert not (turn.stopped or asked.future.done())


def admit_another(rig, turn):
    steer(rig, "other")
    turn.ack(*turn.lease())


OVERTAKERS = {
    "new turn": lambda rig, turn: rig.turns.begin(),
    "new message": admit_another,
    "context change": lambda rig, turn: turn.context_changed(),
    "abort": lambda rig, turn: rig.steering.stop("s", turn_id=turn.id),
    "completion": lambda rig, turn: turn.end(),
    "abort and resume": lambda rig, turn: (rig.steering.stop("s", turn_id=turn.id), rig.turns.begin(turn.id)),
    "owner replacement": lambda rig, turn: (rig.replace_owner(), rig.turns.begin(turn.id)),
    "closing": lambda rig, turn: rig.owned.close(),
}


def test_whatever_lands_first_invalidates_the_guard_and_nothing_changes(rig):
    for overtake in OVERTAKERS.values():
        rig.replace_owner()
        turn = rig.turns.begin("A")
        guard = rig.steering.guard("s")
        overtake(rig, turn)
        before = rig.dump()
        with pytest.raises(GuardConflict):
            steer(rig, guard=guard)
        assert rig.dump() == before


def test_guard_is_compared_in_the_same_step_as_the_ticket_is_recorded(rig):
    with ThreadPoolExecutor(1) as threads:
        for number in range(30):
            turn, barrier = rig.turns.begin(), threading.Barrier(2)
            guard = rig.steering.guard("s")
            ended = threads.submit(lambda turn=turn, barrier=barrier: (barrier.wait(), turn.end()))
            barrier.wait()
            reply = code_of(steer, rig, f"m{number}", guard=guard)
            ended.result()
            if reply != "guard_conflict":  # then the turn's end came second, saw the ticket and passed it on
                assert (reply.disposition, rig.steering.sessions()[0].turn_state) == ("steering", "starting")


def test_guard_of_an_idle_session_holds_only_until_a_turn_has_run(rig):
    guard = rig.steering.guard("s")
    rig.turns.begin().end()
    with pytest.raises(GuardConflict):
        steer(rig, guard=guard)
    assert steer(rig, guard=rig.steering.guard("s")).disposition == "turn_started"


def test_unguarded_message_is_accepted_even_while_the_turn_stops(rig):
    turn = rig.turns.begin("A")
    rig.steering.stop("s", turn_id="A")
    assert steer(rig).disposition == "followup"
    assert turn.lease() == []
    turn.end()
    assert names(rig.turns.begin().lease()) == ["m"]


def test_session_that_never_steers_has_no_ticket_events_and_leases_without_the_lock(rig):
    with rig.turns.begin() as turn, rig.locked():
        assert turn.lease() == []
        turn.ack()
    assert rig.announced == rig.journal("steering:message_admission") == []


def test_retry_gets_the_original_result_and_a_changed_payload_conflicts(rig):
    turn = rig.turns.begin("A")
    guard = rig.steering.guard("s")
    first = steer(rig, guard=guard)
    turn.context_changed()
    assert steer(rig, guard=guard) == first
    for change in ({"text": "other"}, {"placement": "next_turn"}, {"attachments": ["a.png"]}):
        with refused("operation_conflict"):
            rig.steering.steer("s", **{"text": first.text, "message_id": "m"} | change)
    turn.ack(*turn.lease())
    turn.end()
    again = steer(rig, guard=guard)
    assert (again.disposition, again.state, admissions(rig)) == ("steering", "admitted", [("m", "admitted", "A")])


def test_full_queue_is_busy_but_still_answers_retries_and_keeps_its_order(rig):
    turn = rig.turns.begin()
    tickets = [steer(rig, f"m{number}") for number in range(64)]
    with refused("session_busy"):
        steer(rig, "extra")
    assert steer(rig, "m0") == tickets[0]
    assert names(turn.lease()) == names(tickets)


def test_ticket_enters_its_turn_or_the_successor_with_the_same_kind_of_fact(rig):
    with rig.turns.begin("A") as turn:
        assert steer(rig, "later", placement="next_turn").disposition == "followup"
        steer(rig, "now")
        leased = turn.lease()
        turn.ack(*leased)
        turn.ack(*leased)
        steer(rig, "left over")
    assert rig.turns.wait_for_input(0)
    with rig.turns.begin() as successor:
        successor.ack(*successor.lease())
    expected = [("now", "admitted", "A"), ("later", "admitted", successor.id), ("left over", "admitted", successor.id)]
    assert admissions(rig) == expected
    assert rig.journal("steering:message_admission") == [event.to_wire() for event in rig.announced]


@pytest.mark.parametrize("nacks", [True, False])
def test_lease_that_is_given_back_or_lapses_goes_first_to_the_successor_and_is_never_announced(rig, nacks):
    first = rig.turns.begin("A")
    steer(rig, "later", placement="next_turn")
    steer(rig)
    (leased,) = first.lease()
    assert {(each.state, each.turn_id) for each in rig.steering.snapshot("s").tickets} == {
        ("queued", None),
        ("in_flight", None),
    }
    if nacks:
        first.nack(leased)
    second = rig.turns.begin("B")
    assert names(second.lease()) == ["m", "later"]
    with refused("stale_turn"):
        first.ack(leased)
    second.ack(leased)
    assert admissions(rig) == [("m", "admitted", "B")]


def test_message_stored_while_the_database_is_down_is_not_run_again(rig):
    turn = rig.turns.begin("A")
    steer(rig)
    leased = turn.lease()
    with rig.broken("entries"):
        turn.ack(*leased)
        assert turn.lease() == []
        turn.end()
    assert rig.turns.begin("B").lease() == []
    assert admissions(rig) == [("m", "admitted", "A")]


def test_stop_on_a_queued_ticket_retracts_only_it(rig):
    turn = rig.turns.begin("A")
    steer(rig), steer(rig, "other")
    result = rig.steering.stop("s", message_id="m")
    assert (result.outcome, result.message_id, turn.stopped) == ("retracted", "m", False)
    assert names(turn.lease()) == ["other"]
    assert rig.steering.ticket("s", "m").text == "text of m"


def test_retracting_the_message_that_reserved_a_turn_leaves_the_session_idle(rig):
    steer(rig)
    rig.steering.stop("s", message_id="m")
    assert (rig.steering.sessions()[0].turn_state, rig.turns.wait_for_input(0)) == ("idle", False)
    rig.steering.stop("s", turn_id=steer(rig, "second").started_turn_id, wait=5)
    assert (fate(rig, "second"), rig.steering.sessions()[0].turn_state) == (("retracted", None), "idle")


def test_retried_stop_gets_its_original_result_even_from_a_replacement_owner(rig):
    rig.turns.begin("A")
    steer(rig)
    targets = {"retract": {"message_id": "m"}, "interrupt": {"turn_id": "A"}}
    first = [rig.steering.stop("s", operation_id=id, **target) for id, target in targets.items()]
    rig.replace_owner()
    resumed = rig.turns.begin("A")
    assert [rig.steering.stop("s", operation_id=id, wait=5, **target) for id, target in targets.items()] == first
    with refused("operation_conflict"):
        rig.steering.stop("s", operation_id="retract", turn_id="A")
    assert not resumed.stopped


def test_stop_on_a_leased_ticket_is_unknown_and_on_an_admitted_one_interrupts_exactly_its_turn(rig):
    turn = rig.turns.begin("A")
    steer(rig)
    leased = turn.lease()
    with refused("outcome_unknown"):
        rig.steering.stop("s", message_id="m", operation_id="op")
    assert not turn.stopped
    turn.ack(*leased)
    result = rig.steering.stop("s", message_id="m", operation_id="op")
    assert (result.outcome, result.turn_id, turn.stopped) == ("interrupted", "A", True)
    successor = rig.turns.begin("B")
    with refused("operation_conflict"):
        rig.steering.stop("s", message_id="m")
    assert not successor.stopped


def test_stop_does_not_follow_a_ticket_that_moves_to_the_successor(rig):
    first = rig.turns.begin("A")
    steer(rig)
    first.lease()
    with refused("outcome_unknown"):
        rig.steering.stop("s", message_id="m", operation_id="op", wait=5)
    second = rig.turns.begin("B")
    leased = second.lease()
    with refused("outcome_unknown"):
        rig.steering.stop("s", message_id="m", operation_id="op", wait=5)
    second.nack(*leased)
    assert rig.steering.stop("s", message_id="m", operation_id="op", wait=5).outcome == "retracted"
    assert not (first.stopped or second.stopped)


def test_stop_on_the_active_turn_retracts_queued_and_later_nacked_tickets_and_an_old_turn_conflicts(rig):
    epoch = rig.owned.epoch
    rig.turns.begin("old")
    turn = rig.turns.begin("A")
    steer(rig, "nacked"), steer(rig, "lapsed")
    nacked, _ = turn.lease()
    steer(rig, "queued")
    with refused("operation_conflict"):
        rig.steering.stop("s", turn_id="old")
    assert not turn.stopped
    rig.steering.stop("s", turn_id="A")
    turn.nack(nacked)
    turn.end()
    assert admissions(rig) == [(name, "retracted", None) for name in ("queued", "nacked", "lapsed")]
    rig.replace_owner()
    rig.turns.begin("A")
    with refused("operation_conflict"):
        rig.steering.stop("s", turn_id="A", origin_epoch=epoch)


def test_stop_from_another_process_tells_the_owner_and_can_await_the_teardown(rig):
    turn, told, client = rig.turns.begin("A"), threading.Event(), rig.elsewhere(Steering)
    turn.on_stop(told.set)
    with refused("outcome_unknown", "not ended yet"):
        client.stop("s", turn_id="A", operation_id="op", wait=0.01)
    assert told.wait(10)
    with ThreadPoolExecutor(1) as threads:
        result = threads.submit(client.stop, "s", turn_id="A", operation_id="op", wait=30)
        successor = rig.turns.begin("B")
        assert result.result().turn_id == "A"
    assert not successor.stopped


@pytest.mark.parametrize("noticed_by", ["replacement", "retry"])
def test_tickets_of_a_killed_owner_each_get_one_lasting_fate_and_never_run(rig, noticed_by):
    process, epoch = rig.spawn(owners.hold_tickets)
    rig.kill(process)
    if noticed_by == "retry":
        assert rig.steering.steer("s", "second", message_id="leased").state == "abandoned"
    for _ in range(2):
        rig.replace_owner()
        assert rig.turns.begin().lease() == []
        fates = [fate(rig, name) for name in ("admitted", "leased", "queued")]
        assert fates == [("admitted", "A"), ("abandoned", None), ("abandoned", None)]
    assert len(rig.journal("steering:message_admission")) == 3
    assert rig.steering.ticket("s", "queued").text == "third TOKEN=abc123"
    assert rig.steering.steer("s", "second", message_id="leased", origin_epoch=epoch).state == "abandoned"
    with refused("not_found"):
        steer(rig, "never sent", origin_epoch=epoch)
    with refused("not_found"):
        rig.steering.ticket("s", "never sent")


def test_superseded_owner_can_write_nothing(rig):
    old_session, old_turns, turn = rig.owned, rig.turns, rig.turns.begin("A")
    steer(rig)
    leased = turn.lease()
    rig.replace_owner()
    rig.turns.begin("A")
    steer(rig, "new")
    before = rig.dump()
    for late in (lambda: turn.ack(*leased), lambda: turn.nack(*leased), turn.lease, turn.context_changed):
        with refused("stale_binding"):
            late()
    with refused("stale_binding"):
        old_turns.begin()
    turn.end()
    old_session.close()
    old_session.owner.close()
    assert rig.dump() == before


def test_admitted_text_is_kept_only_masked(rig):
    turn = rig.turns.begin()
    rig.steering.steer("s", "use token=hunter2")
    (ticket,) = turn.lease()
    turn.ack(ticket)
    assert (ticket.text, rig.steering.history().items[0].text) == ("use token=hunter2", "use token=***")
    assert "hunter2" not in repr(rig.dump())


def test_bad_requests_get_clear_errors(rig):
    before = rig.dump()
    for options, code, cause in [
        ({"text": "x" * 64_001}, "invalid_request", "at most 64000"),
        ({"text": " "}, "invalid_request", "empty"),
        ({"text": "\ud800"}, "invalid_request", "text"),
        ({"attachments": ["a"] * 17}, "invalid_request", "at most 16"),
        ({"attachments": "a.png"}, "invalid_request", "attachments"),
        ({"placement": "soon"}, "invalid_request", "placement"),
        ({"message_id": ""}, "invalid_request", "message id"),
        ({"guard": {"turnId": "A"}}, "invalid_request", "guard"),
        ({"by": "a\nb"}, "invalid_request", "name"),
        ({"session_id": "nobody"}, "not_found", "no session 'nobody'"),
    ]:
        with refused(code, cause):
            rig.steering.steer(**{"session_id": "s", "text": "hello"} | options)
    with refused("invalid_request", "one target"):
        rig.steering.stop("s")
    with refused("not_found"):
        rig.steering.stop("s", message_id="m")
    assert rig.dump() == before


@pytest.mark.parametrize(("state", "later"), [("idle", "running"), ("running", "starting"), ("stopping", "running")])
def test_turn_makes_no_move_that_its_table_lacks(state, later):
    session = SessionRow("s", "owner", 1, "epoch", "{}", 1, 0.0, turn_state=state)
    with refused("stale_turn"):
        session.move_turn(later, "A")
    assert session.turn_state == state
