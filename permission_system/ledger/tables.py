"""The schema, and how a database is brought up to it. Only a ledger that is new or outdated imports this module.

Times are seconds since the epoch on the database's clock; `closed` is 0 while a row is open.
"""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import cast

import sqlalchemy as sa

from permission_system.ledger import sql
from permission_system.ledger.backend import Backend, DatabaseConnection

MIGRATIONS = Path(__file__).with_name("migrations")


def _partial_index(name: str, where: str, *columns: str) -> sa.Index:
    return sa.Index(name, *columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


metadata = sa.MetaData()

version = sa.Table("ledger_version", metadata, sa.Column("version_num", sa.Text, primary_key=True))

owners = sa.Table(
    "hosts",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("renewed", sa.Double, nullable=False),
)

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("host_id", sa.Text, nullable=False),
    sa.Column("generation", sa.Integer, nullable=False),
    sa.Column("epoch", sa.Text, nullable=False),
    sa.Column("about", sa.Text, nullable=False),
    sa.Column("starts_turns", sa.Integer, nullable=False),
    sa.Column("opened", sa.Double, nullable=False),
    sa.Column("closed", sa.Double, nullable=False),
    sa.Column("turn_id", sa.Text),
    sa.Column("turn_state", sa.Text, nullable=False),
    sa.Column("run", sa.BigInteger, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Index("sessions_by_age", "closed"),
)

# The columns are explained at `entries.Entry`. The large ones come last, where SQLite need not read past them.
entries = sa.Table(
    "entries",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("host_id", sa.Text, nullable=False),
    sa.Column("session_id", sa.Text, nullable=False),
    sa.Column("epoch", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("identity", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("closed", sa.Double, nullable=False),
    sa.Column("expires", sa.Double),
    sa.Column("turn_id", sa.Text),
    sa.Column("why", sa.Text),
    sa.Column("note", sa.Text),
    sa.Column("by", sa.Text),
    sa.Column("fingerprint", sa.Text),
    sa.Column("unread_by", sa.Text),
    sa.Column("result", sa.Text),
    sa.Column("action", sa.Text),
    sa.Column("body", sa.Text),
    sa.Column("summary", sa.Text),
    sa.Column("tenant", sa.Text),
    sa.Index("entries_by_age", "kind", "closed", "created"),
    sa.Index("entries_by_session", "session_id", "kind", "closed", "created"),
    sa.Index("entries_by_name", "name", "created"),
    _partial_index("entries_unread", "unread_by IS NOT NULL", "unread_by"),
    _partial_index("entries_by_tenant", "tenant IS NOT NULL", "tenant", "kind", "closed", "created", "id"),
    _partial_index("entries_owned", sql.IS_OWNED, "epoch"),
    _partial_index("calls_by_deadline", sql.IS_PARKED, "expires"),
    _partial_index("calls_by_turn", sql.IS_WITHDRAWABLE, "session_id", "turn_id"),
    _partial_index("calls_resumable", sql.IS_RESUMABLE, "created", "id"),
)

journal = sa.Table(
    "journal",
    metadata,
    sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False),
    sa.Column("channel", sa.Text, nullable=False),
    sa.Column("session_id", sa.Text, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("payload", sa.Text, nullable=False),
)

grants = sa.Table(
    "grants",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("scope", sa.Text, nullable=False),
    sa.Column("target", sa.Text, nullable=False),  # the session id or the project, as the scope says
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("expires", sa.Double),
    sa.Column("record", sa.Text, nullable=False),
    sa.Column("tenant", sa.Text),
    sa.Index("grants_by_target", "target"),
    sa.Index("grants_by_tenant", "tenant"),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("role", sa.Text, nullable=False),  # agent or approver
    sa.Column("digest", sa.Text, nullable=False, unique=True),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("tenants", sa.Text),  # the names that it is limited to, as JSON
)

services = sa.Table(
    "services",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("host_id", sa.Text, nullable=False),  # the owner that holds the lease, for as long as it is alive
    sa.Column("run_id", sa.Text, nullable=False),  # names the one run of the service that may write
    sa.Column("process", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("since", sa.Double, nullable=False),
    sa.Column("crashes", sa.Integer, nullable=False),
    sa.Column("problem", sa.Text),
    sa.Column("position", sa.Text),  # the event stream's cursor after the last event that it handled
)

service_state = sa.Table(
    "service_state",
    metadata,
    sa.Column("service", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)

sign_ins = sa.Table(
    "sign_ins",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("token_digest", sa.Text, nullable=False),  # of the token that a browser signed in with
    sa.Column("created", sa.Double, nullable=False),
)

# Asked calls whose decision is not in the journal yet. `fallback` is the event to publish if their program dies.
undecided = sa.Table(
    "undecided",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("epoch", sa.Text, nullable=False),
    sa.Column("fallback", sa.Text, nullable=False),
    sa.Index("undecided_by_epoch", "epoch"),
)

# The notifications that some process has taken on, so that no other sends them too.
announcements = sa.Table(
    "announcements",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("sent", sa.Integer, nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
    sa.Index("announcements_by_age", "expires"),
)


def engine(backend: Backend) -> sa.Engine:
    return sa.create_engine(
        f"{backend.dialect}://", creator=backend.connect, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool
    )


def bring_up_to_date(backend: Backend, read_version: Callable[[DatabaseConnection], str | None]) -> None:
    """Create or migrate it in one transaction, unless another process gets there first. A failure is the driver's."""
    try:
        with engine(backend).connect() as connection:
            driver = cast(DatabaseConnection, connection.connection.driver_connection)
            if read_version(driver):
                import_module("alembic.command")  # before the lock, which PostgreSQL takes back from a slow holder
            connection.begin()  # or Alembic would take the transaction for its own, and end it
            backend.begin(driver)
            found = read_version(driver)
            if found is None:
                metadata.create_all(connection, checkfirst=False)
                connection.execute(version.insert().values(version_num=sql.VERSION))
            elif found != sql.VERSION:
                _migrate(connection)
            backend.commit(driver, ())
    except sa.exc.DBAPIError as error:
        raise error.orig or error from None


def _migrate(connection: sa.Connection) -> None:
    from alembic import command, config  # slow to import, and seldom needed

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, sql.VERSION)
