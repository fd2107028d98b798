"""The generated reference pages leave out no public name or command, and each of those says what it is."""

import ast
import inspect
import re
import runpy
from pkgutil import resolve_name
from types import SimpleNamespace

import click
import pytest

import permission_hookspecs
import permission_system
from permission_system import client
from permission_system.cli import BUILT_IN, cli
from support import ROOT

hooks = SimpleNamespace(**runpy.run_path(ROOT / "docs/site_hooks.py"))


def page(name):
    return hooks.on_page_markdown((ROOT / "docs/reference" / name).read_text())


@pytest.fixture(scope="module")
def listed():
    """Every object that has an entry, by the path that the entry shows."""
    pages = [page(file.name) for file in (ROOT / "docs/reference").glob("*.md")]
    paths = re.findall(r"^::: (\S+)$", "\n".join(pages), re.MULTILINE)
    assert len(paths) == len(set(paths))
    return {path: resolve_name(":".join(path.rsplit(".", 1))) for path in paths}


def commands(group=cli, names=BUILT_IN, above=""):
    for name in names:
        command = group.get_command(None, name)
        yield f"{above}{name}", command
        if isinstance(command, click.Group):
            yield from commands(command, command.list_commands(None), f"{name} ")


def methods(owner):
    """The public methods and properties of a class, with those that it inherits from our classes."""
    for name, member in inspect.getmembers_static(owner):
        for wrapped in ("fget", "func", "__func__"):
            member = getattr(member, wrapped, member)
        if name[0] != "_" and inspect.isfunction(member) and member.__module__.startswith("permission_"):
            yield name, member


def test_every_exported_name_is_listed(listed):
    exported = [(module, name) for module in (permission_system, client) for name in module.__all__]
    exported += [(permission_hookspecs, name) for name in vars(permission_hookspecs) if name[0].isupper()]
    assert [name for module, name in exported if getattr(module, name) not in listed.values()] == []


def test_every_name_that_the_manual_imports_is_listed(listed):
    texts = [file.read_text() for pattern in ("*.md", "examples/**/*.py") for file in (ROOT / "docs").rglob(pattern)]
    imports = {line for text in texts for line in re.findall(r"^from permission_\S+ import [\w, ]+$", text, re.M)}
    nodes = [ast.parse(line).body[0] for line in imports]
    used = {f"{node.module}:{each.name}" for node in nodes for each in node.names}
    assert [path for path in used if resolve_name(path) not in listed.values()] == []


def test_every_listed_class_function_and_method_has_a_docstring(listed):
    missing = set()
    for path, thing in listed.items():
        if (inspect.isclass(thing) or inspect.isfunction(thing)) and not thing.__doc__:
            missing.add(path)
        for name, method in methods(thing) if inspect.isclass(thing) else ():
            overridden = any(getattr(base, name, None) and getattr(base, name).__doc__ for base in thing.__mro__[1:])
            if not (method.__doc__ or overridden or {method.__qualname__, f"{thing.__name__}.{name}"} & hooks.INTERNAL):
                missing.add(f"{method.__module__}:{method.__qualname__}")
    assert not missing, "\n".join(sorted(missing))


def test_every_command_is_listed_with_its_options():
    sections = dict(re.findall(r"^### (.*?)\n(.*?)(?=^##|\Z)", page("commands.md"), re.MULTILINE | re.DOTALL))
    assert list(sections) == [name for name, _ in commands()]
    for name, command in commands():
        options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
        assert [each.opts for each in options if each.opts[-1] not in sections[name]] == []


def test_every_option_has_help():
    options = [
        (name, each) for name, command in commands() for each in command.params if isinstance(each, click.Option)
    ]
    assert [f"{name} {each.opts[-1]}" for name, each in options if not (each.help or each.hidden)] == []
