import os

import pytest

from permission_system.plugins.chat import actions
from support.chat_desk import Desk
from support.chat_services import ANN, SlackStandIn, TelegramStandIn


@pytest.fixture
def kind():
    """Tests of what the core does alike for both run on one service; `on_both` runs a test on each."""
    return TelegramStandIn


def pytest_generate_tests(metafunc):
    if "on_both" in metafunc.fixturenames:
        metafunc.parametrize("kind", [TelegramStandIn, SlackStandIn], ids=["telegram", "slack"])


@pytest.fixture
def on_both():
    pass


@pytest.fixture
def chat(kind, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(actions, "REPLY_SECONDS", 30)  # so that taps are handled in order on a loaded machine
    with kind() as stand_in:
        yield stand_in
    assert stand_in.violations == []


@pytest.fixture
def new_desk(chat, home, tmp_path):
    (project := tmp_path / "shop").mkdir()
    with Desk(chat, home, project) as desk:
        yield desk


@pytest.fixture
def desk(new_desk, caplog):
    """Running, with ann paired."""
    code = new_desk.invite("ann")
    new_desk.start()
    new_desk.pair(ANN, code)
    yield new_desk
    assert [each.getMessage() for each in caplog.get_records("call") if "crashed" in each.getMessage()] == []
