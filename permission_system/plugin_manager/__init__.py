"""Loads plugins and calls their hooks.

`registry` holds the plugins of one system. `extensions` collects the hosts, commands, effects, presets and importers
that they register, and is quick to import. `sources` tells what a plugin might implement without importing it.
"""

from permission_system.errors import PermissionSystemError


class PluginError(PermissionSystemError):
    """Raised when a plugin cannot be loaded, registers something wrong, or fails. The message names the plugin."""
