"""Collects what is handed to the `register_*` hooks, by the product itself and by plugins.

Commands start faster without pluggy and pydantic, so those are imported only to look at plugins.
"""

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from permission_system import config
from permission_system.errors import PermissionSystemError
from permission_system.plugin_manager import PluginError

if TYPE_CHECKING:
    from permission_system.plugin_manager.registry import Registry

T = TypeVar("T")

_BUILT_IN = "permission_system.plugins."  # these register only services, which are collected from a system's plugins


class Registered(NamedTuple, Generic[T]):
    """What plugins have added, by name, and a sentence for each plugin whose part is missing."""

    items: dict[str, T]
    problems: list[str]


class ExtensionPoint(Generic[T]):
    """One kind of named thing that plugins can add, such as hosts. No plugin can take a name that is in use.

    `accept` is given the arguments of each call of `register`. It returns what they add, by name, or raises TypeError
    or ValueError. `module` names the module whose function of the hook's name registers what is built in.

    In each method, `plugins` is a system's `plugins`. Without it, the installed ones are used.
    """

    def __init__(self, hook: str, accept: Callable[..., Mapping[str, T]], module: str | None = None) -> None:
        self.hook = hook
        self._accept = accept
        self._module = module
        self._complete: WeakKeyDictionary[Registry, Registered[T]] = WeakKeyDictionary()

    @cached_property
    def built_in(self) -> dict[str, T]:
        """The product's own. It looks at no installed plugin."""
        items: dict[str, T] = {}
        if self._module:
            getattr(import_module(self._module), self.hook)(self._register_into(items, {}))
        return items

    def find(self, name: str, plugins: "Registry | None" = None) -> T | None:
        """Looks at plugins only if the name is not built in. Raises PluginError if a broken one might have it."""
        if name in self.built_in:
            return self.built_in[name]
        items, problems = self.added(plugins)
        if name not in items and problems:
            raise PluginError("; ".join(problems))
        return items.get(name)

    def all(self, plugins: "Registry | None" = None) -> dict[str, T]:
        """The built-in ones, then those of plugins. Raises PluginError if some might be missing."""
        items, problems = self.added(plugins)
        if problems:
            raise PluginError("; ".join(problems))
        return self.built_in | items

    def added(self, plugins: "Registry | None" = None) -> Registered[T]:
        """Only what plugins add, for a caller that can go on without the broken ones and reports them."""
        try:
            plugins = plugins or _installed(self.hook, (config.config_dir(), *sys.path))
        except PermissionSystemError as error:  # settings.json, which says whether they are enabled
            return Registered({}, [str(error)])
        if plugins is None:
            return Registered({}, [])
        registered = self._complete.get(plugins) or self._collect(plugins)
        if not registered.problems:  # otherwise try again next time: a slow plugin may have joined
            self._complete[plugins] = registered
        return registered

    def _collect(self, plugins: "Registry") -> Registered[T]:
        problems = plugins.missing(self.hook)
        found: list[tuple[str, str, T]] = []
        for implementation in plugins.implementations(self.hook):
            items: dict[str, T] = {}
            try:
                plugins.call(implementation, register=self._register_into(items, self.built_in))
                found += [(implementation.plugin_name, name, item) for name, item in items.items()]
            except PluginError as error:
                problems.append(f"{self.hook}: {error}")
                plugins.report(implementation.plugin_name, problems[-1])
        plugins.providers |= {(self.hook, name): plugin for plugin, name, _ in found}
        counts = Counter(name for _, name, _ in found)
        for name in (name for name in counts if counts[name] > 1):  # neither wins, as their order is an accident
            rivals = sorted(plugin for plugin, each, _ in found if each == name)
            problems.append(f"{self.hook}: Plugins {' and '.join(rivals)} both register {name!r}")
            for plugin in rivals:
                plugins.report(plugin, problems[-1])
        return Registered({name: item for _, name, item in found if counts[name] == 1}, problems)

    def _register_into(self, items: dict[str, T], built_in: Mapping[str, T]) -> Callable[..., None]:
        def register(*arguments: Any, **keywords: Any) -> None:
            for name, item in self._accept(*arguments, **keywords).items():
                if name in built_in or name in items:
                    raise ValueError(f"{name!r} is {'built in' if name in built_in else 'registered twice'}")
                items[name] = item

        return register


@cache
def _installed(hook: str, _environment: object) -> "Registry | None":
    """Loads only the installed plugins that might implement the hook, once for each set of folders."""
    from permission_system.plugin_manager.installed import entry_points
    from permission_system.plugin_manager.sources import might_implement

    others = (entry for entry in entry_points() if not entry.module.startswith(_BUILT_IN))
    entries = [entry for entry in others if might_implement(entry, hook)]
    if not entries:
        return None
    from permission_system.config.settings import load_settings
    from permission_system.events.bus import EventBus
    from permission_system.plugin_manager.registry import Registry

    registry = Registry(EventBus(), load_settings())
    registry.add_installed(entries)
    return registry
