"""What plugins add to a policy: presets, and programs that the catalogue does not list."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from permission_system.plugin_manager.extensions import ExtensionPoint, Registered
from permission_system.policy.effects.entries import PROGRAMS, Program, is_program_name
from permission_system.policy.files import Layer
from permission_system.policy.presets import PRESETS, Preset, preset_from
from permission_system.policy.verdict import PolicyError

if TYPE_CHECKING:
    from permission_system.plugin_manager.registry import Registry

T = TypeVar("T")


class Additions:
    """Asks a system's plugins, or else the installed ones, and only about a name that is not built in.

    A name that a broken plugin might have raises PolicyError, so that calls are refused rather than misjudged.
    """

    def __init__(self, plugins: "Registry | None" = None) -> None:
        self._plugins = plugins
        self._settled: dict[str, Registered[Any]] = {}
        self.programs: Mapping[str, Program] = {}  # Those that plugins add. Empty until one has been looked for.

    @classmethod
    def from_snapshot(cls, data: Mapping[str, Any] | None) -> "Additions":
        additions = cls()
        if data:
            programs = {name: Program(name, *each) for name, each in data["programs"].items()}
            presets = {name: preset_from(name, *each)[name] for name, each in data["presets"].items()}
            additions._settled[PROGRAMS.hook] = Registered(programs, data["program_problems"])
            additions._settled[PRESETS.hook] = Registered(presets, data["preset_problems"])
        return additions

    def snapshot(self) -> dict[str, Any]:
        """JSON for another process, which may not have these plugins."""
        programs, presets = self._added(PROGRAMS), self._added(PRESETS)
        return {
            "programs": {name: [each.family, each.entries] for name, each in programs.items.items()},
            "presets": {name: [each.layer.data] for name, each in presets.items.items()},
            "program_problems": programs.problems,
            "preset_problems": presets.problems,
        }

    def program(self, name: str) -> Program | None:
        if not is_program_name(name):  # such as a wildcard in a rule
            return None
        self.programs, problems = self._added(PROGRAMS)
        if problems and name not in self.programs:
            raise PolicyError(f"What {name[:80]!r} does cannot be looked up. {'; '.join(problems)}")
        return self.programs.get(name)

    def preset(self, name: str) -> Preset:
        if name in PRESETS.built_in:
            return PRESETS.built_in[name]
        presets, problems = self._added(PRESETS)
        if name not in presets:
            known = ", ".join([*PRESETS.built_in, *presets])
            cause = "; ".join(problems) or f"The presets are {known}. If a plugin gives it, install that plugin."
            raise PolicyError(f"There is no preset {name[:80]!r}. {cause}")
        return presets[name]

    def preset_layers(self, names: Sequence[str], extended_by: Sequence[str] = ()) -> list[Layer]:
        """Each preset once, after those that it extends."""
        layers: list[Layer] = []
        for name in names:
            if name in extended_by:
                raise PolicyError(f"The preset {name!r} extends itself: {' > '.join([*extended_by, name])}.")
            layer = self.preset(name).layer
            below = self.preset_layers(layer.extends or (), [*extended_by, name])
            layers += [each for each in [*below, layer] if each not in layers]
        return layers

    def _added(self, point: ExtensionPoint[T]) -> Registered[T]:
        added = self._settled.get(point.hook) or point.added(self._plugins)
        if not added.problems:  # otherwise ask again next time: a slow plugin may have joined
            self._settled[point.hook] = added
        return added
