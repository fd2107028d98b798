"""A chat bot at work against a stand-in for its service."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from click.testing import CliRunner

from permission_system import PermissionSystem, Policy, ServiceRunner
from permission_system.cli.chat import chat_command
from permission_system.plugins.chat import Chat
from support import eventually
from support.chat_services import ANN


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
