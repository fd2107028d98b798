"""Keyed calls: what 100,000 parked approvals add to resuming one, and to the work around it."""

import statistics
import tempfile
from contextlib import contextmanager

from benchmarks.figures import Figure, elapsed_ms
from permission_system import Answer, PermissionSystem, Policy
from permission_system.ledger import tables, upkeep
from support.postgres import Postgres, programs

FEW, MANY = 100, 100_000
RUNS = 50
REFUND = "refund", {"amount": 500}
_COUNTS_ALL = "list a page of the inbox, with its total"

# Half of the copies are in the session that is measured, and the others in one each.
_CHANGED = {
    "id": "id || '-' || n",
    "name": "name || '-' || n",
    "created": "created + n / 1e6",
    "session_id": "CASE WHEN n % 2 = 0 THEN session_id ELSE session_id || '-' || n END",
}
_COLUMNS = ", ".join(_CHANGED.get(column.name, f"entries.{column.name}") for column in tables.entries.c)
_COPY = (
    "WITH RECURSIVE numbers(n) AS (SELECT CAST(:first AS INTEGER) UNION ALL SELECT n + 1 FROM numbers WHERE n < :last) "
    f"INSERT INTO entries SELECT {_COLUMNS} FROM numbers, entries WHERE name = :name"
)


def measure(scale):
    if scale == 1:  # the sizes are those of the target
        with tempfile.TemporaryDirectory() as folder:
            yield from figures("SQLite", [f"sqlite:///{folder}/{size}.db" for size in (FEW, MANY)])
        if programs():
            with Postgres(durable=True) as server:
                yield from figures("PostgreSQL", [server.new_database(), server.new_database()])


def figures(database, urls):
    """The two ledgers take turns, so that the machine's load weighs on both alike."""
    with filled(urls[0], FEW) as few, filled(urls[1], MANY) as many:
        for what in many:
            pairs = [[elapsed_ms(steps[what], str(key)) for steps in (many, few)] for key in range(RUNS)]
            value, baseline = map(statistics.median, zip(*pairs, strict=True))
            name = f"{database}: {what}, among {MANY:,} parked"
            yield Figure(
                name, "library", value, "ms", baseline, f"among {FEW}", at_most=None if what == _COUNTS_ALL else 2
            )


@contextmanager
def filled(url, size):
    """Yields the steps to time, in their order. Each takes a key."""

    def park(key):
        asked[key] = session.authorize(*REFUND, key=key, wait=False).request_id

    def answer(key):
        system.inbox.answer(system.inbox.find(asked[key]).identity, Answer.allow(), by="bench")

    def resume(key):
        assert session.authorize(*REFUND, key=key, wait=False)

    def run_a_turn(_):
        with system.session(id="order", ui="inbox") as opened, opened.turn() as turn:
            opened.stop(turn_id=turn.id)

    with PermissionSystem(Policy.from_dict({"permission": {"*": "ask"}}), ledger=url) as system:
        session, asked = system.session(id="order", ui="inbox"), {}
        park("original")
        for first in range(1, size, 5000):  # parking each through the gate would take minutes
            with system.ledger.write() as transaction:
                transaction.run(_COPY, name=asked["original"], first=first, last=min(first + 4999, size - 1))
        system.ledger.scrub()
        yield {
            "park a call": park,
            "answer it": answer,
            "list what can be resumed": lambda _: system.inbox.resumable(),
            "resume it": resume,
            "open the session, stop a turn and close": run_a_turn,
            _COUNTS_ALL: lambda _: system.inbox.pending(),
            "sweep": lambda _: upkeep.sweep(system.ledger),
            "prune": lambda _: upkeep.prune(system.ledger),
        }
