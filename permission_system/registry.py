"""Finds, checks and registers plugins, and connects the ones that listen to the bus."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, NamedTuple

import pluggy

from permission_hookspecs import channels, hooks
from permission_system.background import awaited, in_background
from permission_system.errors import PermissionSystemError
from permission_system.events.bus import EventBus
from permission_system.events.masking import mask
from permission_system.settings import Settings

IMPORT_SECONDS = 2.0

log = logging.getLogger("permission_system.plugins")


class PluginError(PermissionSystemError):
    pass


class PluginStatus(NamedTuple):
    name: str
    source: str
    state: Literal["loaded", "off", "loading", "failed"]
    hooks: tuple[str, ...] = ()
    problem: str | None = None  # why it is not loaded


class Registry:
    def __init__(self, bus: EventBus, settings: Settings) -> None:
        self._bus = bus
        self._settings = settings
        self._manager = pluggy.PluginManager(hooks.PROJECT)
        self._manager.add_hookspecs(hooks)
        self._lock = threading.Lock()
        self._statuses: dict[str, PluginStatus] = {}
        self.describers: list[pluggy.HookImpl] = []

    def statuses(self) -> list[PluginStatus]:
        return sorted(self._statuses.values(), key=lambda status: status.name)

    def implementations(self, hook: str) -> list[pluggy.HookImpl]:
        caller: pluggy.HookCaller = getattr(self._manager.hook, hook)
        return caller.get_hookimpls()

    def call(self, implementation: pluggy.HookImpl, **arguments: Any) -> Any:
        """Call a plugin that takes part in a decision. Raises PluginError if it fails or takes too long."""
        name, limit = implementation.plugin_name, self._settings.plugin_timeout_ms
        running = in_background(lambda: awaited(_invoke(implementation, arguments)))
        if not wait([running], limit / 1000).done:
            raise PluginError(f"Plugin {name} gave no answer in {limit} ms")
        if error := running.exception():
            raise PluginError(f"Plugin {name} failed: {mask(repr(error))}") from error
        return running.result()

    def gather(self, hook: str) -> list[Any]:
        """All that plugins hand to the `register` argument of a hook."""
        found: list[Any] = []
        for implementation in self.implementations(hook):
            try:
                self.call(implementation, register=found.append)
            except PluginError as error:
                log.warning("%s", error)
        return found

    def add(self, plugins: Iterable[object]) -> None:
        """Register the caller's own plugins. A mistake in one is the caller's, so it raises."""
        for plugin in plugins:
            name = str(getattr(plugin, "name", None) or getattr(plugin, "__name__", type(plugin).__name__))
            if name in self._statuses:
                name = f"{name} ({len(self._statuses) + 1})"
            try:
                self._register(name, "passed in", plugin)
            except Exception as error:
                raise PluginError(f"Plugin {name} cannot be registered: {mask(str(error))}") from error

    def add_installed(self) -> None:
        """Load the entry points. One that fails is reported; one that is slow joins when it is ready."""
        loading = {}
        for entry in entry_points(group=hooks.PROJECT):
            source = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
            status = partial(PluginStatus, entry.name, source)
            if entry.name in self._statuses:
                self._statuses[f"{entry.name} {source}"] = status("failed", problem="another plugin has this name")
            elif self._section(entry.name).get("enabled") is False:
                self._statuses[entry.name] = status("off", problem="disabled in settings.json")
            else:
                self._statuses[entry.name] = status("loading", problem=f"not ready after {IMPORT_SECONDS:g} s")
                loading[in_background(self._load, entry, source)] = entry.name
        for late in wait(loading, IMPORT_SECONDS).not_done:
            log.warning("Plugin %s is still loading after %g s; starting without it", loading[late], IMPORT_SECONDS)

    def _load(self, entry: EntryPoint, source: str) -> None:
        try:
            self._register(entry.name, source, entry.load())
        except BaseException as error:
            problem = mask(f"{type(error).__name__}: {error}")
            self._statuses[entry.name] = PluginStatus(entry.name, source, "failed", problem=problem)
            log.warning("Plugin %s was not loaded: %s", entry.name, problem)

    def _register(self, name: str, source: str, plugin: object) -> None:
        plugin = plugin() if isinstance(plugin, type) else plugin
        found = _checked_hooks(name, plugin)
        for configure in found.get("plugin_configure", ()):
            if isinstance(reason := awaited(_invoke(configure, {"settings": self._section(name)})), str):
                self._statuses[name] = PluginStatus(name, source, "off", problem=reason)
                return
        with self._lock:
            self._manager.register(plugin, name)
            self.describers = self.implementations("permissions_describe_tool")
        for channel in channels.BROADCASTS:
            for implementation in found.get(channels.hook_name(channel), ()):
                self._bus.attach(name, name, channel, _handler(implementation))
        self._statuses[name] = PluginStatus(name, source, "loaded", tuple(found))

    def _section(self, name: str) -> dict[str, Any]:
        return self._settings.plugins.get(name, {})


def _checked_hooks(name: str, plugin: object) -> dict[str, list[pluggy.HookImpl]]:
    """Try the plugin on a manager of its own, so that a faulty one is never half registered."""
    trial = pluggy.PluginManager(hooks.PROJECT)
    trial.add_hookspecs(hooks)
    trial.register(plugin, name)
    trial.check_pending()
    found = {caller.name: caller.get_hookimpls() for caller in trial.get_hookcallers(plugin) or ()}
    if not found:
        raise PluginError("it implements no hook; mark each one with @hookimpl")
    for hook, implementations in found.items():
        if any(each.wrapper or each.hookwrapper for each in implementations):
            raise PluginError(f"{hook} is a wrapper, but plugins are called one by one")
    return found


def _handler(implementation: pluggy.HookImpl) -> Callable[[Any, Any], Any]:
    return lambda event, session: _invoke(implementation, {"event": event, "session": session})


def _invoke(implementation: pluggy.HookImpl, arguments: dict[str, Any]) -> Any:
    wanted = (*implementation.argnames, *implementation.kwargnames)
    return implementation.function(**{name: arguments[name] for name in wanted if name in arguments})
