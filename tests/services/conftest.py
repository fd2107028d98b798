from support.ledgers import url  # noqa: F401
