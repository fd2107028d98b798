"""Built-in plugins. They load through entry points, like anyone else's."""
