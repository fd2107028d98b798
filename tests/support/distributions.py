"""Plugins that are found as installed ones are."""

import subprocess
import sys
import sysconfig
import venv
from functools import partial


def install_distribution(folder, monkeypatch, request, name, modules, entry=None):
    """Lays a distribution out as pip would. A module whose source is None is missing."""
    folder.mkdir(exist_ok=True)
    for module, text in modules.items():
        if text is not None:
            (folder / f"{module}.py").write_text(text)
            request.addfinalizer(partial(sys.modules.pop, module, None))
    _write_metadata(folder, name, entry or name)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))


def environment_with(package, folder):
    """The Python of a new environment that has all that this one has, and the package in a folder, really installed."""
    python = new_environment(folder)
    install = ["pip", "install", "--quiet", "--offline", "--no-cache", "--python", folder, package]
    subprocess.run([sys.executable, "-m", "uv", *install], check=True)
    return python


def new_environment(folder):
    venv.create(folder, symlinks=True)
    outer = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    (next(folder.glob("lib/*/site-packages")) / "outer.pth").write_text(outer)
    return folder / "bin/python"


def add_plugin(python, name, source):
    """Lays a plugin of one module out in that Python's environment."""
    (packages,) = python.parents[1].glob("lib/*/site-packages")
    (packages / f"{name}.py").write_text(source)
    _write_metadata(packages, name, name)


def _write_metadata(folder, name, entry):
    (info := folder / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[permission_system]\n{name} = {entry}\n")
