from support.ledgers import rig, url  # noqa: F401
