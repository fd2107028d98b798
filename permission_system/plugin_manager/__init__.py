"""Loads plugins and calls their hooks.

`registry` holds the plugins of one system. `extensions` collects the hosts, commands, effects, presets and importers
that they register, and is quick to import. `sources` tells what a plugin might implement without importing it.
"""

from permission_system.errors import PermissionSystemError


class PluginError(PermissionSystemError):
    """A plugin cannot be loaded, has registered something wrong, or has failed. The message names it."""
