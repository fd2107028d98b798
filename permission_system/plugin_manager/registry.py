"""Finds, checks and registers plugins, and connects the ones that listen to the bus."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import pluggy

from permission_hookspecs import channels, hooks
from permission_system import config
from permission_system.concurrency import TimedWork, awaited
from permission_system.concurrency.forks import after_fork, before_fork
from permission_system.config.settings import Settings
from permission_system.events.bus import EventBus
from permission_system.events.masking import mask
from permission_system.plugin_manager import PluginError
from permission_system.plugin_manager.installed import EntryPoint, entry_points
from permission_system.plugin_manager.sources import might_implement

IMPORT_SECONDS = 2.0  # how long start-up waits; decisions wait longer, for the plugins that they need
CLOSE_SECONDS = 3.0  # how long closing waits for `plugin_close`, of all plugins together
# A plugin that might have one of these is loaded even if another has its name.
_NEVER_SKIPPED = ("permissions_describe_tool", *(name for name in dir(hooks) if name.startswith("register_")))

log = logging.getLogger("permission_system.plugins")


class PluginStatus(NamedTuple):
    """Whether one plugin has loaded, as `permission-system plugins` lists it."""

    name: str
    source: str
    state: Literal["loaded", "off", "loading", "failed"]
    hooks: tuple[str, ...] = ()
    problem: str | None = None  # why it is not loaded, or what it has got wrong


class _StandIn:
    """Holds the place in decisions of an installed plugin that is not loaded, so that it is not skipped.

    `Registry.call` never calls these hooks: it waits for the plugin and calls that, or raises.
    """

    def __init__(self, entry: EntryPoint, loading: TimedWork[None]) -> None:
        self.entry = entry
        self.loading = loading
        self.is_overdue = False  # a decision has waited for it in vain, so later ones need not

    @hooks.hookimpl
    def permissions_authorize(self) -> None:
        """Any plugin may be an authorizer: that counts only if `authorizerChain` names it."""


class _DescriberStandIn(_StandIn):
    """For a plugin that might describe tools, which every call then has to wait for."""

    @hooks.hookimpl
    def permissions_describe_tool(self) -> None: ...


class Registry:
    """The plugins of one `PermissionSystem`, which has it as `plugins`.

    Hooks that only listen are attached to the bus. The others are called one by one through `call`, with a time limit,
    because pluggy's own call would stop at the first exception and wait for ever.
    """

    def __init__(self, bus: EventBus, settings: Settings) -> None:
        self._bus = bus
        self._settings = settings
        self._manager = pluggy.PluginManager(hooks.PROJECT)
        self._manager.add_hookspecs(hooks)
        self._make_lock()
        self._statuses: dict[str, PluginStatus] = {}
        self._closed = False
        self.providers: dict[tuple[str, str], str] = {}  # the plugin behind each hook's registered names
        self.describers: list[pluggy.HookImpl] = []
        before_fork(self._wait_for_describers)
        after_fork(self._make_lock)

    def statuses(self) -> list[PluginStatus]:
        return sorted(self._statuses.values(), key=lambda status: status.name)

    def implementations(self, hook: str) -> list[pluggy.HookImpl]:
        caller: pluggy.HookCaller = getattr(self._manager.hook, hook)
        with self._lock:
            return caller.get_hookimpls()

    def call(self, implementation: pluggy.HookImpl, **arguments: Any) -> Any:
        """Call one plugin's hook. Raises PluginError if it fails or takes too long."""
        name, limit = implementation.plugin_name, self._settings.plugin_timeout_ms
        if isinstance(implementation.plugin, _StandIn):
            self._wait_for(name, implementation.plugin)
            hook = implementation.function.__name__
            found = [each for each in self.implementations(hook) if each.plugin_name == name]
            return self.call(found[0], **arguments) if found else None
        running = TimedWork(lambda: awaited(_invoke(implementation, arguments)))
        if not running.wait(limit / 1000):
            raise PluginError(f"Plugin {name} gave no answer in {limit} ms")
        if running.error:
            raise PluginError(f"Plugin {name} failed: {described(running.error)}") from running.error
        return running.result

    def gather(self, hook: str) -> list[Any]:
        """All that plugins hand to `register`, for a hook whose failure can only leave something out of reach."""
        found: list[Any] = []
        for implementation in self.implementations(hook):
            try:
                self.call(implementation, register=found.append)
            except PluginError as error:
                log.warning("%s", error)
        return found

    def missing(self, hook: str) -> list[str]:
        """Wait for the installed plugins that might implement the hook, and say which did not load, and why."""
        problems = []
        with self._lock:
            plugins = self._manager.list_name_plugin()
        for name, plugin in plugins:
            if isinstance(plugin, _StandIn) and might_implement(plugin.entry, hook):
                try:
                    self._wait_for(name, plugin, f"may implement {hook}")
                except PluginError as error:
                    problems.append(str(error))
        return problems

    def report(self, name: str, problem: str) -> None:
        """Show in a loaded plugin's status that one of its hooks has failed. The others still count."""
        with self._lock:
            self._statuses[name] = self._statuses[name]._replace(problem=problem)

    def add(self, plugins: Iterable[object]) -> None:
        """Register the caller's own plugins. A mistake in one is the caller's, so it raises."""
        for plugin in plugins:
            name = str(getattr(plugin, "name", None) or getattr(plugin, "__name__", type(plugin).__name__))
            if name in self._statuses:
                name = f"{name} ({len(self._statuses) + 1})"
            try:
                if hasattr(getattr(plugin, "register_hosts", None), f"{hooks.PROJECT}_impl"):
                    raise PluginError("register_hosts needs an installed plugin: a host's hook runs in another process")
                self._register(name, "passed in", plugin, section=name)
            except Exception as error:
                raise PluginError(f"Plugin {name} cannot be registered: {mask(str(error))}") from error

    def add_installed(self, only: Iterable[EntryPoint] | None = None) -> None:
        """Load the entry points. One that fails is reported, and one that is slow joins when it is ready.

        Until then, a decision that it might take part in fails or waits. A caller that names `only` some entry
        points reports on them itself, with `missing`.
        """
        warn = log.warning if only is None else log.debug
        started = []
        for entry in entry_points() if only is None else only:
            name, source = entry.name, entry.source
            is_off = self._section(name).get("enabled") is False
            if name in self._statuses:
                name = f"{entry.name} {source}"
                if is_off or not any(might_implement(entry, hook) for hook in _NEVER_SKIPPED):
                    problem = "another plugin has this name"
                    self._statuses[name] = PluginStatus(entry.name, source, "failed", problem=problem)
                    continue
            if is_off:
                self._statuses[name] = PluginStatus(name, source, "off", problem="disabled in settings.json")
            else:
                problem = f"not ready after {IMPORT_SECONDS:g} s"
                self._statuses[name] = PluginStatus(name, source, "loading", problem=problem)
                started.append((name, entry, TimedWork(partial(self._load, name, source, entry, warn))))
        deadline = time.monotonic() + IMPORT_SECONDS
        for name, entry, loading in started:
            if not loading.wait(deadline - time.monotonic()):
                warn("Plugin %s is still loading after %g s, and joins when it is ready", name, IMPORT_SECONDS)
            self._stand_in_if_absent(name, entry, loading)

    def close(self) -> None:
        """Call each plugin's `plugin_close`, once and side by side. One that fails or takes too long is logged."""
        with self._lock:
            was_closed, self._closed = self._closed, True
        closing = []
        for implementation in () if was_closed else self.implementations("plugin_close"):
            work = partial(_close, implementation)
            try:
                closing.append((implementation.plugin_name, TimedWork(work)))
            except RuntimeError:  # Python 3.12 starts no thread in an `atexit` function
                work()
        deadline = time.monotonic() + CLOSE_SECONDS
        for name, running in closing:
            if not running.wait(deadline - time.monotonic()):
                log.warning("Plugin %s is still closing after %g s", name, CLOSE_SECONDS)

    def _load(self, name: str, source: str, entry: EntryPoint, warn: Callable[..., None]) -> None:
        try:
            self._register(name, source, entry.load(), section=entry.name)
        except BaseException as error:
            problem = described(error)
            self._statuses[name] = PluginStatus(name, source, "failed", problem=problem)
            warn("Plugin %s was not loaded: %s", name, problem)

    def _stand_in_if_absent(self, name: str, entry: EntryPoint, loading: TimedWork[None]) -> None:
        if self._is_absent(name):
            kind = _DescriberStandIn if might_implement(entry, "permissions_describe_tool") else _StandIn
            with self._lock:
                if self._is_absent(name):
                    self._put(name, kind(entry, loading))

    def _is_absent(self, name: str) -> bool:
        """It has neither loaded nor turned itself off."""
        return self._statuses[name].state in ("loading", "failed")

    def _wait_for(self, name: str, stand_in: _StandIn, role: str = "may take part in decisions") -> None:
        """Raises PluginError unless the plugin has loaded, or has turned itself off."""
        limit = self._settings.plugin_timeout_ms
        stand_in.is_overdue = not stand_in.loading.wait(0 if stand_in.is_overdue else limit / 1000)
        if self._is_absent(name):
            status = self._statuses[name]
            cause = f"it is still loading after {limit} ms" if status.state == "loading" else status.problem
            raise PluginError(
                f"Plugin {name} {role}, but is not loaded ({cause}). Repair or uninstall "
                f'{status.source}, or put "plugins": {{"{stand_in.entry.name}": {{"enabled": false}}}} in '
                f"{config.settings_file()}"
            )

    def _wait_for_describers(self) -> None:
        """A forked child has no thread that could finish loading them."""
        for describer in self.describers:
            if isinstance(describer.plugin, _StandIn):
                with suppress(PluginError):
                    self._wait_for(describer.plugin_name, describer.plugin)

    def _register(self, name: str, source: str, plugin: object, section: str) -> None:
        plugin = plugin() if isinstance(plugin, type) else plugin
        if other := self._manager.get_name(plugin):  # such as a module that is installed, and passed in too
            self._turn_off(name, source, f"it is already loaded as {other}")
            return
        found = _checked_hooks(name, plugin)
        for configure in found.get("plugin_configure", ()):
            if isinstance(reason := awaited(_invoke(configure, {"settings": self._section(section)})), str):
                self._turn_off(name, source, reason)
                return
        with self._lock:
            self._put(name, plugin)
            for channel in channels.BROADCASTS:
                for implementation in found.get(channels.hook_name(channel), ()):
                    self._bus.attach(name, name, channel, _handler(implementation))
            self._statuses[name] = PluginStatus(name, source, "loaded", tuple(found))

    def _turn_off(self, name: str, source: str, reason: str) -> None:
        with self._lock:
            self._put(name, None)
            self._statuses[name] = PluginStatus(name, source, "off", problem=reason)

    def _put(self, name: str, plugin: object | None) -> None:
        """In place of its stand-in, if it has one. The caller holds the lock."""
        if self._manager.has_plugin(name):
            self._manager.unregister(name=name)
        if plugin is not None:
            self._manager.register(plugin, name)
        self.describers = self._manager.hook.permissions_describe_tool.get_hookimpls()

    def _make_lock(self) -> None:
        self._lock = threading.Lock()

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


def _close(implementation: pluggy.HookImpl) -> None:
    try:
        awaited(_invoke(implementation, {}))
    except Exception as error:
        log.warning("Plugin %s failed to close: %s", implementation.plugin_name, described(error))


def described(error: BaseException) -> str:
    """A plugin's error in words that are fit to show and to store."""
    return mask(f"{type(error).__name__}: {error}")


def _handler(implementation: pluggy.HookImpl) -> Callable[[Any, Any], Any]:
    return lambda event, session: _invoke(implementation, {"event": event, "session": session})


def _invoke(implementation: pluggy.HookImpl, arguments: dict[str, Any]) -> Any:
    wanted = (*implementation.argnames, *implementation.kwargnames)
    return implementation.function(**{name: arguments[name] for name in wanted if name in arguments})
