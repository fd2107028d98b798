"""The root of all migrations. A new ledger is created straight from `tables`, so none is ever upgraded to this one."""

revision = "0001"
down_revision = None
