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
    (info := folder / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[permission_system]\n{name} = {entry or name}\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))


def environment_with(package, folder):
    """The Python of a new environment that has all that this one has, and the package in a folder, really installed."""
    venv.create(folder, symlinks=True)
    outer = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    (next(folder.glob("lib/*/site-packages")) / "outer.pth").write_text(outer)
    install = ["pip", "install", "--quiet", "--offline", "--no-cache", "--python", folder, package]
    subprocess.run([sys.executable, "-m", "uv", *install], check=True)
    return folder / "bin/python"
