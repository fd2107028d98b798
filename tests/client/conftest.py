import pytest

from permission_system.client import Client
from support.http_proxy import Proxy
from support.serving import owner, server

__all__ = ["owner", "server"]


@pytest.fixture
def proxy(server):
    with Proxy(server) as made:
        yield made


@pytest.fixture
def client(proxy):
    """It finds the local token by itself."""
    with Client(proxy.url) as made:
        yield made
