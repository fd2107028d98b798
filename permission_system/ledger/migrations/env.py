"""Alembic's entry point. To change the schema: edit `tables`, add a file to `versions`, raise `sql.VERSION`."""

from alembic import context

from permission_system.ledger import tables

context.configure(connection=context.config.attributes["connection"], version_table=tables.version.name)
context.run_migrations()
