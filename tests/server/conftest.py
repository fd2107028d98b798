from support.serving import owner, server

__all__ = ["owner", "server"]
