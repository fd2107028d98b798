"""A permission gate and event bus for AI agents.

The public names are listed in `__init__.pyi`. Each loads on first use, because the hook imports this package before
every tool call.
"""

import sys

NEEDS_WSL = (
    "permission-system does not run on native Windows. Install it, and your agents, inside WSL (`wsl --install`)."
)


def __getattr__(name: str) -> object:
    modules = _modules_by_name()
    if name == "__all__":
        return sorted(modules)
    if name not in modules:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if sys.platform == "win32":
        raise ImportError(NEEDS_WSL)
    return globals().setdefault(name, getattr(__import__(modules[name], fromlist=[name]), name))


def __dir__() -> list[str]:
    return sorted(_modules_by_name())


def _modules_by_name() -> dict[str, str]:
    """From the stub's lines, which read `from MODULE import NAME as NAME`."""
    stub = __spec__.loader.get_data(f"{__path__[0]}/__init__.pyi").decode()  # the loader also reads zip files
    return {words[3]: words[1] for words in map(str.split, stub.splitlines()) if words[:1] == ["from"]}
