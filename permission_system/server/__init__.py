"""The HTTP API and the inbox page. `running` puts them together; importing this package loads none of it."""
