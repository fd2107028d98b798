"""The `permission-system` command."""

import os
import sys

from permission_system import NEEDS_WSL

_FIRST_COLLECTION = 200_000  # new objects; no command makes as many while it starts


def main() -> None:
    if sys.platform == "win32":
        print(NEEDS_WSL, file=sys.stderr)
        sys.exit(2)  # from a hook, this status blocks the call

    # The hook runs before every tool call, so it must not pay for importing the command line.
    if sys.argv[1:2] == ["hook"] and sys.argv[-1] not in ("-h", "--help"):
        from permission_system.hook.client import run

        run(sys.argv[2:])

    _fill_closed_streams()
    _put_off_garbage_collection()
    _skip_pydantic_plugins()
    from permission_system.cli import cli

    cli(prog_name="permission-system")


def _put_off_garbage_collection() -> None:
    """Imports leave next to no garbage, yet looking for it, during them and at exit, is a quarter of a command's time.

    A command that runs on has the usual thresholds again from its first collection.
    """
    import atexit
    import gc

    usual = gc.get_threshold()

    def restore(_phase: str, _details: object) -> None:
        gc.callbacks.remove(restore)
        gc.set_threshold(*usual)

    gc.set_threshold(_FIRST_COLLECTION)
    gc.callbacks.append(restore)
    atexit.register(gc.freeze)  # registered first, so it runs last


def _skip_pydantic_plugins() -> None:
    """pydantic would search every installed package for plugins, and import those, before it builds the first model.

    Its own switch, PYDANTIC_DISABLE_PLUGINS, still imports importlib.metadata, and would reach the programs that we
    start. So its loader is replaced by one that finds nothing. If pydantic wants more of that module, it gets the real.
    """
    from importlib import import_module
    from types import ModuleType

    name = "pydantic.plugin._loader"

    def from_real_loader(attribute: str) -> object:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if sys.modules.get(name) is loader:
            del sys.modules[name]
        return getattr(import_module(name), attribute)

    loader = ModuleType(name)
    vars(loader).update(get_plugins=tuple, __getattr__=from_real_loader)
    sys.modules.setdefault(name, loader)


def _fill_closed_streams() -> None:
    """Or the ledger would be opened on a stream's descriptor. A command that we start still finds them closed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8", errors="replace"))  # noqa: SIM115


if __name__ == "__main__":
    main()
