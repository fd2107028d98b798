"""The few things that SQLite and PostgreSQL do differently: locking, the clock, wake-ups and liveness."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

Row = tuple[Any, ...]

READERS = 4  # reads that one process runs at a time; its one writer takes a further connection
FOLLOWERS = "followers"  # the name that notifies everyone who follows the journal; other names are owners' ids
OBSERVERS = "observers"  # to listen under: it is notified with the followers, but is not taken for an inbox
LOCK_WITHIN = 0.5  # seconds after its beginning, past which an optimistic transaction fails


class Read(NamedTuple):
    """A query for rows of one table, which an optimistic transaction is going to make."""

    statement: str
    values: Mapping[str, Any]
    may_grow: bool = False  # whether the transaction is still right if the query has gained rows


class Found(NamedTuple):
    """What a read returned with no lock held."""

    read: Read
    rows: list[Row]
    versions: list[str]  # one for each row, which any change to the row changes


class Conflict(Exception):
    """An optimistic transaction was undone, and is to be made again under the lock."""


class Listener(Protocol):
    """Receives the notifications that commits in any process send to one name."""

    def wait(self, seconds: float | None) -> bool:
        """True if there may be news. One thread waits at a time."""

    def wake(self) -> None: ...

    def restore(self) -> None:
        """Be reachable again, if what others notify was deleted. Any thread may call it."""

    def close(self) -> None: ...


class DatabaseConnection(Protocol):
    """The driver's connection, with methods that take the statements of `sql`. One thread uses it at a time."""

    @property
    def broken(self) -> bool: ...

    @property
    def is_deferred(self) -> bool:
        """Whether it is in an optimistic transaction that has yet to take the lock and check what it has read."""

    def rows(self, statement: str, values: Mapping[str, Any] = {}) -> list[Row]: ...

    def run(self, statement: str, values: Mapping[str, Any] = {}) -> None:
        """It may be sent only with the next `rows` or `count`, which then raises its error."""

    def count(self, statement: str, values: Mapping[str, Any] = {}) -> int:
        """Run it now, and return how many rows it changed."""

    def roll_back(self) -> None: ...

    def close(self) -> None: ...


class Backend(Protocol):
    dialect: str  # as SQLAlchemy calls it
    error: type[Exception]  # what the driver raises
    find_table: str  # a query that has a row if the table `:name` exists
    where: str  # fit to show: it holds no password
    is_distant: bool  # whether statements cost round trips; only then are transactions optimistic
    loses_replies: bool  # whether a commit that failed may have gone through
    lease: float | None  # how long an owner counts as alive after renewing, if that is how liveness is known

    def connect(self) -> DatabaseConnection: ...

    def prepare(self, connection: Any) -> None:
        """Change the database's lasting settings. Called only once its version is known to be ours."""

    def files(self) -> list[tuple[int, int] | None]:
        """The device and inode of each file that a process would open now, the database first. None if missing."""

    def prefetch(self, connection: Any, reads: Sequence[Read]) -> list[Found]:
        """Make the reads of an optimistic transaction in one round trip."""

    def begin(self, connection: Any, found: Sequence[Found] | None = None, durable: bool = False) -> float:
        """Take the one write lock, and return the time. A `durable` transaction is on the disk when it commits.

        With `found` it is optimistic: the first statement that must be sent takes the lock, and may raise `Conflict`.
        """

    def commit(self, connection: Any, to_notify: Collection[str]) -> float | None:
        """Returns when the lock was taken, if that may be later than `begin` said."""

    def now(self) -> float: ...

    def listen(self, name: str) -> Listener: ...

    def has_followers(self) -> bool:
        """Whether an inbox or a server may be following the journal."""

    def is_alive(self, owner_id: str, renewed: float) -> bool: ...

    def scrub(self, connection: Any) -> bool:
        """Remove the copies of erased content that the database still keeps, where that is cheap. False if busy."""

    def close_untouched(self, connection: DatabaseConnection) -> None:
        """Close the connection to a database that is not ours to change."""
