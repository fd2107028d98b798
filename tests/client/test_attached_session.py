import threading

import pytest

from permission_system.client import Admitted, AttachedSession, Unreachable, Unsent
from permission_system.concurrency import in_background
from permission_system.ledger import journal
from support import eventually
from support.http_proxy import lose_reply, lose_request
from support.ledgers import refused

STEER, STOP, SNAPSHOT = (f"/api/sessions/{name}" for name in ("steer", "stop", "snapshot"))


@pytest.fixture
def turn(owner):
    return owner.turns.begin("a")


@pytest.fixture
def attached(client, owner, turn):
    with AttachedSession(client, owner.id) as made:
        yield made


def fate(attached):
    found = attached.fate(30)
    return found.message.text, found.turn_id if isinstance(found, Admitted) else found.cause


class Held:
    """Keeps a request at the proxy until it is released, then does `action`."""

    def __init__(self, action):
        self.arrived, self.release, self._action = threading.Event(), threading.Event(), action

    def __call__(self, exchange):
        self.arrived.set()
        self.release.wait(30)
        self._action(exchange)


def test_a_guarded_message_is_followed_into_its_turn_and_the_old_guard_is_then_refused(attached, client, owner, turn):
    guard = attached.view.session.guard
    ticket = attached.send("Use staging", guard=guard)
    assert (ticket.disposition, ticket.by, attached.fate(0)) == ("steering", "local", None)
    turn.ack(*turn.lease())
    assert fate(attached) == ("Use staging", "a")
    assert [client.ticket(owner.id, ticket.message_id)] == list(client.tickets(session_id=owner.id))
    turn.end()
    with refused("guard_conflict"):
        attached.send("Too late", guard=guard)
    assert fate(attached) == ("Too late", "guard_conflict")
    eventually(lambda: attached.view.active_turn is None)


@pytest.mark.parametrize("loss", [lose_request, lose_reply])
def test_a_message_sent_again_after_a_loss_runs_once(attached, proxy, turn, loss):
    proxy.rules[STEER] = [loss]
    with pytest.raises(Unreachable):
        attached.send("Once")
    attached.resend()
    assert [ticket.text for ticket in turn.lease()] == ["Once"]


def test_stops_reply_settles_the_message_when_its_event_is_lost(attached, proxy, turn):
    proxy.block_events()
    for text in ("First", "Second"):
        attached.send(text)
        assert attached.stop().outcome == "retracted"
        assert fate(attached) == (text, "retracted")
    assert (attached.stop().turn_id, turn.lease(), turn.stopped) == ("a", [], True)


def test_a_failed_stop_keeps_the_message_and_can_be_retried(attached, proxy):
    attached.send("Keep me")
    proxy.rules[STOP] = [lose_request]
    with pytest.raises(Unreachable):
        attached.stop()
    assert (attached.view.pending.text, attached.fate(0)) == ("Keep me", None)
    assert attached.stop().outcome == "retracted"


def test_an_older_stop_that_fails_late_leaves_the_newer_one_in_progress(attached, proxy, turn):
    older, newer = Held(lose_request), Held(lambda exchange: exchange.forward())
    proxy.rules[STOP] = [older, newer]
    attached.send("Admitted meanwhile")
    first = in_background(attached.stop)
    older.arrived.wait(30)
    turn.ack(*turn.lease())
    fate(attached)
    second = in_background(attached.stop)
    newer.arrived.wait(30)
    older.release.set()
    assert isinstance(first.exception(), Unreachable)
    assert attached.stop() is None
    newer.release.set()
    assert second.result().turn_id == "a"
    assert sum(STOP in request for request in proxy.seen) == 2


def test_a_retraction_whose_reply_was_lost_is_recalled_from_a_replacement_owner(attached, proxy, owner):
    attached.send("Never mind")
    proxy.block_events()
    proxy.rules[STOP] = [lose_reply]
    with pytest.raises(Unreachable):
        attached.stop()
    owner.replace_owner()
    successor = owner.turns.begin("b")
    assert attached.stop().outcome == "retracted"
    assert fate(attached) == ("Never mind", "retracted")
    assert (successor.lease(), successor.stopped) == ([], False)


def test_attachments_are_consumed_only_by_admission(attached, turn):
    attached.stage("a.png")
    attached.send("Look")
    attached.stop()
    assert isinstance(attached.fate(30), Unsent) and attached.view.staged == ["a.png"]
    attached.send("Look again")
    attached.stage("b.png")
    (ticket,) = turn.lease()
    assert (ticket.attachments, attached.view.staged) == (("a.png",), ["a.png", "b.png"])
    turn.ack(ticket)
    assert (fate(attached), attached.view.staged) == (("Look again", "a"), ["b.png"])


@pytest.mark.parametrize("pruned", [False, True])
def test_ownership_is_recovered_after_missing_the_whole_lease(attached, proxy, owner, turn, pruned):
    attached.send("For whoever takes it")
    proxy.block_events()
    turn.nack(*turn.lease())
    turn.end()
    with owner.turns.begin() as successor:
        successor.ack(*successor.lease())
    assert attached.view.pending
    if pruned:
        gap = b'event: gap\ndata: {"cursor":%d}\n\n' % journal.head(owner.ledger)
        proxy.rules["/api/events"] = [lambda exchange: exchange.reply(200, gap)]
        proxy.rules[SNAPSHOT] = [lose_request]
    proxy.blocked.clear()
    assert fate(attached) == ("For whoever takes it", successor.id)


def test_a_drop_between_lookup_and_subscription_retries_both(client, proxy, owner):
    proxy.rules["/api/events"] = [lambda _: owner.turns.begin("meanwhile")]
    with AttachedSession(client, owner.id) as attached:
        assert attached.view.active_turn == "meanwhile"
        assert [request.partition("?")[0] for request in proxy.seen] == [f"GET {SNAPSHOT}", "GET /api/events"] * 2


def test_a_failed_first_snapshot_is_reported(client, proxy, owner):
    with refused("not_found"):
        AttachedSession(client, "unknown")
    proxy.blocked.add(SNAPSHOT)
    with pytest.raises(Unreachable):
        AttachedSession(client, owner.id)


def test_closing_mid_send_reports_nothing_consumes_nothing_and_unsubscribes(attached, proxy, turn):
    (follower,) = [each for each in threading.enumerate() if getattr(each, "_target", None) == attached._follow]
    held = Held(lambda exchange: exchange.forward())
    proxy.rules[STEER] = [held]
    attached.stage("a.png")
    sending = in_background(attached.send, "Bye")
    held.arrived.wait(30)
    attached.close()
    held.release.set()
    assert sending.exception().code == "outcome_unknown"
    turn.ack(*turn.lease())
    follower.join(30)
    assert (attached.fate(), attached.view.staged, follower.is_alive()) == (None, ["a.png"], False)
