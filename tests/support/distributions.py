"""Plugins that are found as installed ones are."""

import sys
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
