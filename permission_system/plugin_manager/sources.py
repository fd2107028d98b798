"""Reads the source of an installed plugin, without importing it, to tell whether it might implement a hook.

That takes a function of the hook's name, so a plugin whose source never has the name does not. Its source is its
module, and the modules that it takes its class, its base classes or `*` from. What cannot be followed might.
"""

import ast
import re
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from itertools import pairwise

from permission_system.plugin_manager.installed import EntryPoint

_MAKES_NAMES = re.compile(r"\b(setattr|exec|globals|__dir__)\(")
_TAKES_NAMES = re.compile(r"import\s+\*|\bclass\s+\w+\s*\(\s*\w")


def might_implement(entry: EntryPoint, hook: str) -> bool:
    """A misspelt name was meant to count, so any two neighbouring words of it do, with or without `_` and `s`."""
    words = [word.removesuffix("s") for word in hook.split("_")]
    pattern = "|".join(f"{first}s?_?{second}" for first, second in pairwise(words))
    try:
        return _might_have(re.compile(pattern, re.IGNORECASE), entry.module, entry.attr)
    except Exception:  # no source, or imports that go round in a circle
        return True


def _might_have(hook: re.Pattern[str], module: str, name: str | None) -> bool:
    """Whether the module, or what it calls `name`, might have the hook as an attribute."""
    if module.partition(".")[0] in sys.stdlib_module_names:
        return False
    spec = _find(module)
    source: str = spec.loader.get_source(module)  # type: ignore[union-attr]
    if hook.search(source) or _MAKES_NAMES.search(source):
        return True
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return "hookimpl" not in source or bool(_TAKES_NAMES.search(source))
    imported = list(_imports(tree, spec.parent or ""))
    if name is None:
        return any(_might_have(hook, origin, None) for bound, origin, _ in imported if bound == "*")

    def might_have(name: str) -> bool:
        first, _, rest = name.partition(".")
        found = [might_have(_dotted(each)) for node in _definitions(tree, first) for each in _made_from(node)]
        for bound, origin, original in imported:
            if bound == first and rest:  # as in `module.Class`
                found.append(_might_have(hook, ".".join(filter(None, (origin, original))), rest))
            elif bound == first:
                found.append(_might_have(hook, origin, original))
        return any(found) if found else not (first == "object" or any(_definitions(tree, first)))

    return might_have(name)


def _find(module: str) -> ModuleSpec:
    """Unlike `find_spec`, it imports none of the packages above the module."""
    package = module.rpartition(".")[0]
    spec = PathFinder.find_spec(module, _find(package).submodule_search_locations) if package else find_spec(module)
    if spec is None:
        raise ModuleNotFoundError(module)
    return spec


def _imports(tree: ast.Module, package: str) -> Iterator[tuple[str, str, str | None]]:
    """Each name that an import binds, the module that it comes from, and its name there."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((each.asname or each.name, origin, each.name) for each in node.names)
        elif isinstance(node, ast.Import):
            yield from ((each.asname or each.name, each.name, None) for each in node.names)


def _definitions(tree: ast.Module, name: str) -> Iterator[ast.ClassDef | ast.Assign]:
    for node in ast.walk(tree):
        if (isinstance(node, ast.ClassDef) and node.name == name) or (
            isinstance(node, ast.Assign) and name in map(ast.unparse, node.targets)
        ):
            yield node


def _made_from(definition: ast.ClassDef | ast.Assign) -> list[ast.expr]:
    return [definition.value] if isinstance(definition, ast.Assign) else definition.bases


def _dotted(expression: ast.expr) -> str:
    """`Base` for `Base`, `Base()` and `Base[int]`."""
    return re.split(r"[(\[]", ast.unparse(expression))[0]
