import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from permission_system import PermissionSystem, Policy, ServiceRunner
from permission_system.cli.chat import chat_command
from permission_system.plugins.chat import Chat, actions
from support import eventually
from support.chat_services import ANN, SlackStandIn, TelegramStandIn


class Desk(ExitStack):
    """A bot that is set up against a stand-in, the server that runs it, and agents that ask in another system."""

    def __init__(self, chat, home, project):
        super().__init__()
        self.chat, self.home, self.project = chat, home, project
        self.configure()
        self._threads = self.enter_context(ThreadPoolExecutor(32))
        policy = Policy.from_dict({"permission": {"*": "ask"}})
        self.system = self.enter_context(PermissionSystem(policy, installed_plugins=False))
        self._server = self.enter_context(ExitStack())

    def configure(self, **settings):
        chat = {"messagesPerSecond": 1000, **settings}
        (self.home / "settings.json").write_text(json.dumps({"plugins": {"chat": chat}}))

    def command(self, *arguments, input=None):
        return CliRunner().invoke(chat_command, arguments, input=input)

    def invite(self, name):
        setup = ("setup", self.chat.name, "--name", name, "--api-url", self.chat.url)
        result = self.command(*setup, input="\n".join(self.chat.tokens))
        assert result.exit_code == 0, result.exception
        return result.output.splitlines()[2].strip()

    def start(self):
        plugin = Chat()
        plugin.name = "chat"
        system = self._server.enter_context(PermissionSystem(plugins=[plugin], installed_plugins=False))
        self._server.enter_context(ServiceRunner(system))

    def stop(self):
        self._server.close()

    def pair(self, user, code):
        self.chat.say(user, code)
        self.chat.find(user, "Paired as")

    def session(self, **options):
        return self.system.session(self.project, ui="inbox", **{"agent": "builder"} | options)

    def later(self, function, *arguments, **options):
        return self._threads.submit(function, *arguments, **options)

    def ask(self, command, session=None):
        """The decision to come."""
        return self.later((session or self.session()).authorize, "bash", {"command": command})

    def pending(self, count=1):
        return eventually(lambda: len(items := self.system.inbox.pending().items) >= count and items)

    def catch_up(self, user=ANN):
        """Returns once the bot has handled all that was said, and sent all that it owes."""
        before = len(self.chat.to(user))
        self.chat.say(user, "away")
        eventually(lambda: any(each.title.startswith("Away is") for each in self.chat.to(user)[before:]))
        self.chat.shown[:] = [each for each in self.chat.shown if not each.title.startswith("Away is")]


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
