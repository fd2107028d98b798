"""What statements need to know of the schema. `tables` defines it, but loads SQLAlchemy, which is slow to import.

A statement is plain SQL that both databases understand, with `:name` for what varies. Define it at module level, where
a test checks it against the schema. Name its columns, so that it still works when a newer version adds one.
"""

VERSION = "0002"

# The conditions of partial indexes. SQLite uses one only for a query that repeats its condition word for word.
IS_OWNED = "closed = 0 AND host_id <> 'durable'"
IS_PARKED = "state IN ('waiting', 'approved', 'refused')"
IS_WITHDRAWABLE = "state IN ('waiting', 'approved')"
IS_RESUMABLE = "state IN ('approved', 'refused')"


def insert(table: str, columns: str) -> str:
    """Each of the columns, which are given as `a, b`, gets the parameter of its name."""
    return f"INSERT INTO {table} ({columns}) VALUES (:{columns.replace(', ', ', :')})"


def update(table: str, columns: str, where: str = "id = :id") -> str:
    return f"UPDATE {table} SET {', '.join(f'{name} = :{name}' for name in columns.split(', '))} WHERE {where}"
