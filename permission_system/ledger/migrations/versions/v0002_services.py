"""Adds the tables of services, announcements, sign-ins and undecided calls, the indexes of keyed calls, and tenants.

It only adds, so that a process of the version before, which has the ledger open, can go on.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "services",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("host_id", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("process", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("problem", sa.Text),
        sa.Column("position", sa.Text),
    )
    op.create_table(
        "service_state",
        sa.Column("service", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.create_table(
        "announcements",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("sent", sa.Integer, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
    )
    op.create_index("announcements_by_age", "announcements", ["expires"])
    op.create_table(
        "sign_ins",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("token_digest", sa.Text, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
    )
    op.create_table(
        "undecided",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("epoch", sa.Text, nullable=False),
        sa.Column("fallback", sa.Text, nullable=False),
    )
    op.create_index("undecided_by_epoch", "undecided", ["epoch"])
    for table, column in (("entries", "tenant"), ("grants", "tenant"), ("tokens", "tenants")):
        op.add_column(table, sa.Column(column, sa.Text))
    op.create_index("grants_by_tenant", "grants", ["tenant"])
    for name, where, columns in (
        ("entries_by_tenant", "tenant IS NOT NULL", ["tenant", "kind", "closed", "created", "id"]),
        ("entries_owned", "closed = 0 AND host_id <> 'durable'", ["epoch"]),
        ("calls_by_deadline", "state IN ('waiting', 'approved', 'refused')", ["expires"]),
        ("calls_by_turn", "state IN ('waiting', 'approved')", ["session_id", "turn_id"]),
        ("calls_resumable", "state IN ('approved', 'refused')", ["created", "id"]),
    ):
        op.create_index(name, "entries", columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))
