import json

import pytest

from policy.conftest import world
from support.distributions import install_distribution
from support.ledgers import url

__all__ = ["url", "world"]


@pytest.fixture
def install(tmp_path, monkeypatch, request):
    def install(name, source, entry=None, **other_modules):
        install_distribution(tmp_path, monkeypatch, request, name, {name: source, **other_modules}, entry)

    return install


@pytest.fixture
def settings(home):
    return lambda **values: (home / "settings.json").write_text(json.dumps(values))
