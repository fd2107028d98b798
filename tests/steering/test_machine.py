"""A client, its view and an owner in random histories with dropped events, lost replies and owner replacement."""

import secrets

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from permission_hookspecs.events import MessageAdmission
from permission_system.ledger import journal
from permission_system.ledger.models import SessionChanged
from permission_system.steering.view import Admitted, SessionView
from support.ledgers import Rig, code_of

LINK = st.sampled_from(["fine", "fine", "request lost", "reply lost"])


class Steering(RuleBasedStateMachine):
    def __init__(self, url):
        super().__init__()
        self.rig = Rig(url)
        snapshot = self.rig.steering.snapshot("s")
        self.view, self.cursor = SessionView(snapshot), snapshot.cursor
        self.moment = 0  # advances whenever a guard must stop holding
        self.guard = snapshot.session.guard, self.moment
        self.guarded_at = None  # the moment of the pending message's guard
        self.accepted, self.conversation, self.told = set(), {}, {}
        self.leased, self.turns, self.stopped = [], [], set()

    def teardown(self):
        try:
            self.replace_owner()
            self.reconnect()
            if self.view.pending:
                self.resend("fine")
            assert self.view.pending is None
            for name in self.accepted:
                ticket = self.rig.steering.ticket("s", name)
                assert ticket.state in ("admitted", "retracted", "abandoned")
                assert ticket.turn_id == self.conversation.get(name)
            self.client_is_told_only_the_truth()
        finally:
            self.rig.close()

    def show(self, updates):
        for update in updates:
            assert update.message.message_id not in self.told
            self.told[update.message.message_id] = update.turn_id if isinstance(update, Admitted) else None

    @rule()
    def take_guard(self):
        self.guard = self.rig.steering.guard("s"), self.moment

    @precondition(lambda self: not self.view.pending)
    @rule(guarded=st.booleans(), placement=st.sampled_from(["current_turn", "next_turn"]), link=LINK)
    def send(self, guarded, placement, link):
        guard, self.guarded_at = self.guard if guarded else (None, None)
        self.view.send("text", secrets.token_hex(8), guard=guard, placement=placement)
        self.resend(link)

    @precondition(lambda self: self.view.pending)
    @rule(link=LINK)
    def resend(self, link):
        name = self.view.pending.message_id
        reply = None if link == "request lost" else code_of(self.rig.steering.steer, "s", **dict(self.view.pending))
        if hasattr(reply, "state") and name not in self.accepted:
            assert self.guarded_at in (None, self.moment)
            self.accepted.add(name)
        if link == "fine" and hasattr(reply, "state"):
            self.show(self.view.sent(reply))
        else:
            self.show(self.view.send_failed(name, reply if link == "fine" else None))

    @rule(link=LINK)
    def stop(self, link):
        if not (request := self.view.stop(secrets.token_hex(8))):
            return
        reply = None if link == "request lost" else code_of(self.rig.steering.stop, "s", **dict(request))
        if getattr(reply, "turn_id", None):
            assert reply.turn_id == (request.turn_id or self.conversation[request.message_id])
            self.moment += reply.turn_id not in self.stopped
            self.stopped.add(reply.turn_id)
        if link == "fine" and hasattr(reply, "outcome"):
            self.show(self.view.stopped(request, reply))
        else:
            self.view.stop_failed(request, reply if link == "fine" else None)

    @rule(dropped=st.booleans())
    def pass_events_on(self, dropped):
        page = journal.read(self.rig.ledger, self.cursor)
        self.cursor = page.cursor
        for event in () if dropped else page.events:
            if event.channel == MessageAdmission.channel:
                self.show(self.view.on_admission(MessageAdmission(**event.payload)))
            elif event.channel == SessionChanged.channel:
                self.show(self.view.on_session(SessionChanged(**event.payload).session))

    @rule()
    def reconnect(self):
        snapshot = self.rig.steering.snapshot("s", self.view.pending and self.view.pending.message_id)
        self.show(self.view.on_snapshot(snapshot))
        assert self.view.active_turn == snapshot.session.turn_id

    @precondition(lambda self: not self.rig.turns.current)
    @rule()
    def begin_turn(self):
        self.moment += self.rig.steering.guard("s").turn_id is None
        self.turns.append(self.rig.turns.begin())

    @precondition(lambda self: self.rig.turns.current)
    @rule(step=st.sampled_from(["lease", "lease and store", "store", "nack", "change context", "end"]))
    def work(self, step):
        turn = self.rig.turns.current
        if "lease" in step:
            self.leased += turn.lease()
        if "store" in step and self.leased:
            for ticket in self.leased:
                assert ticket.message_id not in self.conversation
                self.conversation[ticket.message_id] = turn.id
            turn.ack(*self.leased)
            self.moment += 1
        elif step == "nack":
            turn.nack(*self.leased)
        elif step in ("change context", "end"):
            turn.end() if step == "end" else turn.context_changed()
            self.moment += 1
        if step not in ("lease", "change context"):
            self.leased = []

    @rule()
    def replace_owner(self):
        self.rig.replace_owner()
        self.leased = []
        self.moment += 1

    @invariant()
    def only_turns_that_were_named_are_stopped(self):
        assert all(turn.stopped == (turn.id in self.stopped) for turn in self.turns)

    @invariant()
    def each_stored_message_is_admitted_once_and_no_other(self):
        admitted = [(each.message_id, each.turn_id) for each in self.rig.events(MessageAdmission) if each.turn_id]
        assert sorted(admitted) == sorted(self.conversation.items())

    @invariant()
    def client_is_told_only_the_truth(self):
        assert all(self.conversation.get(name) == turn_id for name, turn_id in self.told.items())


def test_no_ticket_is_lost_admitted_twice_or_accepted_under_a_stale_guard_and_stop_hits_only_its_turn(url):
    run_state_machine_as_test(lambda: Steering(url), settings=settings(max_examples=25, stateful_step_count=50))
