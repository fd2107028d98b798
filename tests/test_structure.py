"""What keeps the source readable, beyond the layers that import-linter checks."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter

from support import ROOT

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
