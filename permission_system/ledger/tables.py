"""The schema, and how a database is brought up to it.

Times are seconds since the epoch on the database's clock; `closed` is 0 while a row is open.
"""

from pathlib import Path

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    inspect,
    select,
    text,
)

from permission_system.errors import LedgerError

VERSION = "0001"
MIGRATIONS = Path(__file__).with_name("migrations")

metadata = MetaData()

version = Table("ledger_version", metadata, Column("version_num", Text, primary_key=True))

owners = Table(
    "hosts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("renewed", Double, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host_id", Text, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("epoch", Text, nullable=False),
    Column("about", Text, nullable=False),
    Column("starts_turns", Integer, nullable=False),
    Column("opened", Double, nullable=False),
    Column("closed", Double, nullable=False),
    Column("turn_id", Text),
    Column("turn_state", Text, nullable=False),
    Column("run", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Index("sessions_by_age", "closed"),
)

# The columns are explained at `entries.Entry`. The large ones come last, where SQLite need not read past them.
entries = Table(
    "entries",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("host_id", Text, nullable=False),
    Column("session_id", Text, nullable=False),
    Column("epoch", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("identity", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("closed", Double, nullable=False),
    Column("expires", Double),
    Column("turn_id", Text),
    Column("why", Text),
    Column("note", Text),
    Column("by", Text),
    Column("fingerprint", Text),
    Column("unread_by", Text),
    Column("result", Text),
    Column("action", Text),
    Column("body", Text),
    Column("summary", Text),
    Index("entries_by_age", "kind", "closed", "created"),
    Index("entries_by_session", "session_id", "kind", "closed", "created"),
    Index("entries_by_name", "name", "created"),
    Index(
        "entries_unread",
        "unread_by",
        sqlite_where=text("unread_by IS NOT NULL"),
        postgresql_where=text("unread_by IS NOT NULL"),
    ),
)

journal = Table(
    "journal",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("channel", Text, nullable=False),
    Column("session_id", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("payload", Text, nullable=False),
)

grants = Table(
    "grants",
    metadata,
    Column("id", Text, primary_key=True),
    Column("scope", Text, nullable=False),
    Column("target", Text, nullable=False),  # the session id or the project, as the scope says
    Column("created", Double, nullable=False),
    Column("expires", Double),
    Column("record", Text, nullable=False),
    Index("grants_by_target", "target"),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),  # agent or approver
    Column("digest", Text, nullable=False, unique=True),
    Column("created", Double, nullable=False),
)


def is_current(connection: Connection, where: str) -> bool:
    """Only reads, so that a ledger from a newer version stays as it is."""
    found = _version(connection)
    if found is not None and found > VERSION:
        raise LedgerError(
            "unavailable",
            f"The ledger at {where} was written by a newer permission-system "
            f"(schema {found}; this one reads up to {VERSION}). Upgrade permission-system to use it",
        )
    return found == VERSION


def bring_up_to_date(connection: Connection) -> None:
    """The caller holds the write lock."""
    if _version(connection) is None:
        metadata.create_all(connection, checkfirst=False)
        connection.execute(version.insert().values(version_num=VERSION))
        return
    from alembic import command, config  # slow to import, and seldom needed

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, VERSION)


def _version(connection: Connection) -> str | None:
    if not inspect(connection).has_table(version.name):
        return None
    found: str = connection.execute(select(version)).scalar_one()
    return found
