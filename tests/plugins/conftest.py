import json
import sys
from functools import partial

import pytest

from policy.conftest import world

__all__ = ["world"]


@pytest.fixture
def install(tmp_path, monkeypatch, request):
    """Lays a distribution out as pip would."""

    def install(name, source, entry=None, **other_modules):
        for module, text in {name: source, **other_modules}.items():
            if text is not None:
                (tmp_path / f"{module}.py").write_text(text)
                request.addfinalizer(partial(sys.modules.pop, module, None))
        (info := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[permission_system]\n{name} = {entry or name}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return install


@pytest.fixture
def settings(home):
    return lambda **values: (home / "settings.json").write_text(json.dumps(values))
