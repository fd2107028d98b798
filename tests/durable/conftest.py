import pytest

from support.keyed import Shop, shop  # noqa: F401
from support.ledgers import url  # noqa: F401


@pytest.fixture
def local():
    """For what does not depend on the database: the user's own ledger, which other processes find too."""
    with Shop(None) as made:
        yield made
