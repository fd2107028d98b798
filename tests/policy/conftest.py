import pytest

from support.policies import World


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path)
    monkeypatch.setenv("HOME", str(world.home))
    monkeypatch.setenv("PERMISSION_SYSTEM_HOME", str(world.home / ".state"))
    return world
