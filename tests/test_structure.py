"""What keeps the source readable, beyond the layers that import-linter checks."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from permission_system import PermissionSystem, Policy
from permission_system.cli import BUILT_IN
from permission_system.concurrency import in_background
from support import ROOT, cli, eventually

PACKAGES = [ROOT / "permission_system", *ROOT.glob("*/permission_hookspecs"), *ROOT.glob("*/permission_forwarding")]
MODULES = {
    ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        file.read_text()
    )
    for package in PACKAGES
    for file in package.rglob("*.py")
}


def imported_by(tree):
    """Also inside functions, and for annotations only."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inside = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in inside)


def test_no_module_imports_itself_through_others():
    imports = {name: set(imported_by(tree)) & MODULES.keys() for name, tree in MODULES.items()}
    assert set(TopologicalSorter(imports).static_order()) == MODULES.keys()


def test_a_class_name_has_one_meaning():
    homes = defaultdict(list)
    for module, tree in MODULES.items():
        for name in {node.name.lstrip("_") for node in tree.body if isinstance(node, ast.ClassDef)}:
            homes[name].append(module)
    del homes["Permissions"]  # the same thing in each framework
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_the_package_has_few_parts():
    assert len({name.split(".")[1] for name in MODULES if name.startswith("permission_system.")}) <= 24


def test_the_walk_through_a_call_names_real_functions_in_few_files():
    walk = (ROOT / "docs/architecture.md").read_text().partition("## One call")[2].partition("\n## ")[0]
    steps = re.findall(r"^\d+\. \*\*.*?(permission_system/\S+?\.py)\W+(?:\w+\.)?(\w+)`", walk, re.MULTILINE)
    assert 0 < len({file for file, _ in steps}) <= 8
    assert [step for step in steps if f"def {step[1]}(" not in (ROOT / step[0]).read_text()] == []


def test_a_call_that_a_rule_settles_imports_no_database_code():
    script = """
import sys
from permission_system import PermissionSystem, Policy, gated
with PermissionSystem(Policy.from_dict({"permission": {"*": "allow"}})) as system, system.session() as session:
    gated(session, "deploy")(lambda target: None)("staging")
print(*sys.modules)
"""
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"sqlalchemy", "sqlite3"}.isdisjoint(modules)


# What is slow to import. No everyday command needs the first few.
NEVER = {"alembic", "asyncio", "fastapi", "httpx", "jsonschema", "prompt_toolkit", "sqlalchemy", "wcwidth"}
MODELS = {"pydantic"}
ENGINE = {"permission_system.policy.effects.catalogue", "permission_system.policy.shell"}
GATE = {"permission_system.gate", "pluggy", "psutil"}
LEDGER = {"sqlite3"}
PROMPTS = {"permission_system.inbox.models"}

RUN_AND_LIST_MODULES = """
import os, sys
from contextlib import suppress
from permission_system.__main__ import main
from permission_system.cli import cli

os.execvp = lambda *_: sys.exit(0)
try:
    {}
finally:
    print(*sys.modules, file=sys.stderr)
"""


def modules_after(statement, *words, status=0):
    command = [sys.executable, "-c", RUN_AND_LIST_MODULES.format(statement), *words]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return set(result.stderr.splitlines()[-1].split())


def test_help_imports_no_models():
    show_all = f"for name in ['', *{[*BUILT_IN]}]: cli([*name.split(), '--help'], standalone_mode=False)"
    assert modules_after(show_all) & (NEVER | MODELS | GATE | LEDGER) == set()


def test_the_commands_that_list_answer_and_steer_import_neither_the_policy_engine_nor_the_gate(tmp_path):
    with (
        PermissionSystem(Policy.from_dict({"permission": {"*": "ask"}})) as system,
        system.session(tmp_path, ui="inbox", id="one") as session,
        session.turn("first"),
    ):
        in_background(session.authorize, "bash", {"command": "make"})
        [prompt] = eventually(lambda: system.inbox.pending().items)
        lines = ["inbox --json", "inbox --list", f"answer {prompt.ref} --allow --project", "sessions", "grants", "log"]
        lines += ["events", "away off", "steer one hello --wait 0", "stop one --turn first"]
        run_all = f"for line in {lines}: assert not cli(line.split(), standalone_mode=False), line"
        assert modules_after(run_all) & (NEVER | ENGINE | GATE) == set()


@pytest.mark.parametrize(
    ("words", "status", "unused"),
    [
        ("--version", 0, MODELS | ENGINE | GATE | LEDGER),
        ("lint", 0, MODELS | GATE | LEDGER),
        ("check ls", 0, MODELS | GATE | LEDGER),
        ("check make", 3, GATE | PROMPTS),
        ("grants add make", 0, GATE | PROMPTS),
        ("exec ls", 0, LEDGER | PROMPTS | {"importlib.metadata"} | ({"psutil"} if sys.platform == "linux" else set())),
    ],
)
def test_a_command_that_judges_imports_only_what_it_uses(words, status, unused):
    assert cli("sessions").returncode == 0  # creating the ledger takes Alembic
    assert modules_after("main()", *words.split(), status=status) & (NEVER | unused) == set()


def test_a_command_that_runs_on_gets_the_garbage_collector_back():
    script = """
import gc, sys, weakref
from contextlib import suppress
from permission_system.__main__ import main

class Node: ...

usual, sys.argv[1:] = gc.get_threshold(), ["--version"]
try:
    main()
except SystemExit:
    node = Node()
    node.itself, first = node, weakref.ref(node)
    del node
    kept = [[] for _ in range(300_000)]
    print(first() is None, gc.get_threshold() == usual)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.endswith("True True\n")


def test_a_command_does_not_search_the_installed_packages_for_pydantics_plugins():
    assert cli("sessions").returncode == 0
    assert modules_after("main()", "inbox", "--json") & {"pydantic", "importlib.metadata"} == {"pydantic"}


def test_pydantic_still_gets_any_other_name_of_its_plugin_loader():
    use = "with suppress(SystemExit): main()\n    from pydantic.plugin._loader import PYDANTIC_ENTRY_POINT_GROUP"
    assert "pydantic.plugin" in modules_after(use, "--version")
