"""What steering costs: a guarded message, with and without a long history, and a turn that nobody steers."""

import statistics

from benchmarks.figures import Figure, elapsed_ms, median_ms
from permission_system.ledger import entries, fence
from permission_system.steering.client import find_ticket, ticket_id
from support.ledgers import Rig


def measure(scale):
    settled = 100_000 * scale
    with Rig(None) as rig:
        yield Figure("begin and end a turn", "library", median_ms(lambda _: rig.turns.begin().end(), range(500)), "ms")
        turn = rig.turns.begin()
        yield Figure("lease with nothing queued", "library", median_ms(lambda _: turn.lease(), range(2000)), "ms")
        fresh = guarded_steer_ms(rig, turn)
        yield Figure("accept a guarded steer", "library", fresh, "ms", at_most=1)
        copy_a_settled_ticket(rig, settled)
        name = f"accept a guarded steer after {settled:,} settled tickets"
        yield Figure(name, "library", guarded_steer_ms(rig, turn), "ms", fresh, "at first", at_most=1.5)


def guarded_steer_ms(rig, turn):
    times = []
    for _ in range(1000):
        times.append(elapsed_ms(rig.steering.steer, "s", "Use the test database", guard=rig.steering.guard("s")))
        turn.ack(*turn.lease())
    return statistics.median(times)


def copy_a_settled_ticket(rig, count):
    ticket = find_ticket(rig.ledger, "s", rig.steering.history().items[0].message_id)
    with rig.ledger.write() as transaction:
        for number in range(count):
            ticket.name = fence.new_id()
            ticket.id, ticket.closed = ticket_id("s", ticket.name), transaction.now - number / 1000
            transaction.run(entries.INSERT, **vars(ticket))
    rig.ledger.scrub()
