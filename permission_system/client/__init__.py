"""The typed client of `permission-system serve`."""

from permission_system.errors import needs_extra

with needs_extra("client"):
    from permission_system.client.attached import AttachedSession, Cards
    from permission_system.client.client import Client
    from permission_system.client.connection import EventStream, Gap, Unreachable
    from permission_system.server.wire import TurnedAway
    from permission_system.steering.view import Admitted, Unsent

__all__ = [
    "Admitted",
    "AttachedSession",
    "Cards",
    "Client",
    "EventStream",
    "Gap",
    "TurnedAway",
    "Unreachable",
    "Unsent",
]
