"""Everything that reaches a user can be imported from `permission_system`, and says what it is."""

import ast
import inspect
import runpy
import subprocess
import sys
import typing

import pytest

import permission_system
from support import ROOT

PUBLIC = {name: getattr(permission_system, name) for name in permission_system.__all__}
DEFINED = {name: each for name, each in PUBLIC.items() if inspect.isclass(each) or inspect.isfunction(each)}
OUR_MODULES = [module for name, module in sys.modules.items() if name.startswith("permission_")]
EVERY_NAME = {name: each for module in OUR_MODULES for name, each in vars(module).items()}

# Users get objects of the other classes from us, so their constructors are not public.
CONSTRUCTED = {"PermissionSystem", "TerminalDialog"}

INTERNAL = runpy.run_path(ROOT / "docs/site_hooks.py")["INTERNAL"]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("permission_")


def signatures(thing):
    """The name and the type hints of a function, or of each public field, method and property of a class."""
    if inspect.isfunction(thing):
        if thing.__qualname__ not in INTERNAL:
            yield thing.__qualname__, list(typing.get_type_hints(thing, names_in(thing)).values())
        return
    for base in filter(is_ours, thing.__mro__):
        for name, hint in inspect.get_annotations(base).items():
            if name[0] != "_" and (field := f"{thing.__name__}.{name}") not in INTERNAL:
                yield field, eval(hint, names_in(base)) if isinstance(hint, str) else hint
    special = ["__call__", "__iter__", "__enter__", *["__init__"] * (thing.__name__ in CONSTRUCTED)]
    for name, member in inspect.getmembers_static(thing):
        for wrapped in ("fget", "func", "__func__"):
            member = getattr(member, wrapped, member)
        if (name[0] != "_" or name in special) and inspect.isfunction(member) and is_ours(member):
            yield from signatures(member)


def names_in(thing):
    """Names that its module imports only for type checkers are looked up in all our other modules."""
    return EVERY_NAME | PUBLIC | vars(sys.modules[thing.__module__])


def classes_in(hint):
    if isinstance(hint, list):  # also the parameters of a Callable
        return {each for part in hint for each in classes_in(part)}
    origin = typing.get_origin(hint) or getattr(hint, "__pydantic_generic_metadata__", {}).get("origin") or hint
    return classes_in(list(typing.get_args(hint))) | ({origin} if inspect.isclass(origin) else set())


def test_type_checkers_and_programs_see_the_same_names():
    stub = ast.parse((ROOT / "permission_system/__init__.pyi").read_text())
    exported = [alias.asname for node in stub.body if isinstance(node, ast.ImportFrom) for alias in node.names]
    assert sorted(exported) == sorted(PUBLIC)


def test_every_public_class_and_function_has_its_own_docstring():
    sources = {name: ast.parse(inspect.getsource(each)).body[0] for name, each in DEFINED.items()}
    assert [name for name, source in sources.items() if not ast.get_docstring(source)] == []


def test_every_class_in_a_public_signature_is_public():
    hidden = {
        f"{name} names {used.__module__}.{used.__name__}"
        for thing in DEFINED.values()
        for name, hints in signatures(thing)
        for used in classes_in(hints)
        if is_ours(used) and used not in DEFINED.values()
    }
    assert hidden == set()


def test_an_unknown_name_cannot_be_imported():
    with pytest.raises(ImportError, match="PermisionSystem"):
        from permission_system import PermisionSystem  # noqa: F401


def test_importing_the_package_loads_nothing_else():
    code = "import sys; before = set(sys.modules); import permission_system; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert loaded.split() == ["permission_system"]
