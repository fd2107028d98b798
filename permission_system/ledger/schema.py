"""Creates, checks and upgrades the schema."""

from pathlib import Path

from sqlalchemy import Connection, inspect, select

from permission_system.errors import LedgerError
from permission_system.ledger import tables

VERSION = "0001"
MIGRATIONS = Path(__file__).with_name("migrations")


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
        tables.metadata.create_all(connection, checkfirst=False)
        connection.execute(tables.version.insert().values(version_num=VERSION))
        return
    from alembic import command, config  # slow to import, and seldom needed

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, VERSION)


def _version(connection: Connection) -> str | None:
    if not inspect(connection).has_table(tables.version.name):
        return None
    found: str = connection.execute(select(tables.version)).scalar_one()
    return found
