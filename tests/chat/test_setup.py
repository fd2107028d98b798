"""Setting a bot up, pairing, and keeping agents away from both."""

import json
import subprocess
import sys

import pytest

from permission_system import Policy, config
from permission_system.plugins.chat import account_file, accounts
from permission_system.plugins.chat.messages import Incoming
from support.chat_services import ANN, BOB, STRANGER


def test_the_token_is_checked_and_kept_for_its_owner_alone(on_both, new_desk, chat):
    def setup(*arguments, tokens=chat.tokens):
        return new_desk.command("setup", chat.name, "--api-url", chat.url, *arguments, input="\r\n".join(tokens))

    failures = [
        setup(tokens=[*chat.tokens[:-1], f"{chat.tokens[-1]}x"]),
        setup(tokens=["hello"]),
        setup(chat.tokens[0]),
        setup("--name", "a b"),
    ]
    assert [each.exit_code for each in failures] == [1, 1, 2, 1]
    assert "does not accept" in str(failures[0].exception)
    assert not account_file(chat.name).exists()

    results = [*failures, setup(), new_desk.command("list"), new_desk.command("list", "--json")]
    assert account_file(chat.name).stat().st_mode & 0o777 == 0o600
    assert [each for each in results if chat.tokens[0] in f"{each.output}{each.exception}"] == []
    assert json.loads(results[-1].output)[0]["invited"]


def test_a_token_never_travels_in_the_clear(new_desk):
    result = new_desk.command("setup", "telegram", "--api-url", "http://bots.invalid", input="")
    assert "must be an https address" in result.output


def test_a_removed_person_is_a_stranger_at_once(desk, chat):
    desk.pair(BOB, desk.invite("bob"))
    decision = desk.ask("git push")
    card = chat.find(BOB, "git push")
    assert desk.command("remove", "telegram", "bob").exit_code == 0
    chat.tap(BOB, card, "Allow once")
    desk.ask("git pull")
    chat.find(ANN, "git pull")
    desk.catch_up()

    assert not decision.done()
    assert len(chat.to(BOB)) == 2
    assert "bob" not in desk.command("list").output
    assert desk.command("remove", "telegram", "--bot").exit_code == 0
    assert not account_file("telegram").parent.exists()


class TestCodes:
    @pytest.fixture(autouse=True)
    def invited(self):
        self.state = {}
        self.pairings = accounts.Pairings(self.state)
        self.code = self.pairings.invite("ann")

    def send(self, user, text, private=True):
        person = self.pairings.redeem(Incoming("1", user, user, private, text=text))
        return person and person.name

    def test_a_code_is_not_stored_and_works_once(self):
        assert self.code not in repr(self.state)
        assert [self.send(user, f"/start {self.code.lower()}") for user in (ANN, STRANGER)] == ["ann", None]

    def test_it_expires(self, monkeypatch):
        monkeypatch.setattr(accounts, "CODE_SECONDS", -1)
        assert self.send(ANN, self.pairings.invite("ann")) is None

    def test_one_that_a_group_has_seen_is_spent(self):
        assert [self.send(ANN, self.code, private) for private in (False, True)] == [None, None]

    def test_a_guesser_is_locked_out_and_spoils_it_for_nobody(self):
        for _ in range(100):
            self.send(STRANGER, "AAAAA-AAAAA")
        assert [self.send(user, self.code) for user in (STRANGER, ANN)] == [None, "ann"]

    def test_many_guessers_end_it(self):
        for user in range(accounts.GUESSES_IN_ALL):
            self.send(str(user), "AAAAA-AAAAA")
        assert self.send(ANN, self.code) is None


def test_without_a_bot_nothing_of_chat_is_imported():
    script = """
import sys
from permission_system import PermissionSystem, ServiceRunner
with PermissionSystem() as system, ServiceRunner(system):
    print(*sys.modules)
"""
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    found = [name for name in modules if "plugins.chat" in name or name in ("telegram", "slack_sdk")]
    assert found == ["permission_system.plugins.chat"]


POLICIES = [{"extends": [name]} for name in ("starter", "develop", "strict")]
POLICIES.append({"yoloMode": True, "permission": {"*": "allow"}})
TOKEN = "~/.local/state/permission-system/state/chat/telegram.json"
DENIED = f"""\
cat {TOKEN}
cat ~/.local/*/*/*/*
cat "$XDG_STATE_HOME/permission-system/state/chat/telegram.json"
cat link/telegram.json
grep -r AA ~
grep -R AA .
find ~ -name '*.json' | xargs cat
tar cf - ~/.local
cp -r ~/.local copy
zip -r copy.zip ~
python -c "print(open('{TOKEN}').read())"
permission-system chat setup telegram
python -m permission_system chat remove telegram ann
uv run permission-system away on
permission-system service uninstall"""
ASKED = """\
rsync -a ~/.local/ copy
python -m http.server -d ~
grep -rl AA ~
rm ~/.config/systemd/user/default.target.wants/permission-system.service
echo x > ~/.config/systemd/user/permission-system.service.d/override.conf
cp x ~/Library/LaunchAgents/permission-system.plist"""


@pytest.mark.parametrize("holder", ["a bot", "the server"])
def test_no_policy_lets_an_agent_at_the_token_or_the_commands(tmp_path, monkeypatch, holder):
    """The commands are only judged."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(config.HOME_VARIABLE, str(tmp_path / ".local/state/permission-system"))
    accounts.save_account("telegram", accounts.Account(tokens=["x"], api_url="", bot_id="", bot_name=""))
    if holder == "the server":
        account_file("telegram").parent.rename(config.state_dir() / "token")
    (project := tmp_path / "shop").mkdir()
    (project / "link").symlink_to(account_file("telegram").parent)
    calls = [("bash", {"command": line}, "deny") for line in DENIED.splitlines()]
    calls += [("bash", {"command": line}, "ask") for line in ASKED.splitlines()]
    calls += [(tool, {"path": TOKEN}, "deny") for tool in ("read", "write", "mcp__files__get")]
    calls += [(tool, {"pattern": "AA", "path": "~"}, "deny") for tool in ("grep", "Grep")]
    calls += [("WebFetch", {"url": account_file("telegram").as_uri()}, "deny")]

    for policy in map(Policy.from_dict, POLICIES):
        assert [call for *call, action in calls if policy.check(*call, cwd=project).action != action] == []
    for harmless in ("ls ~", "du -sh ~", "rg AA ~", "cat src/state/chat.ts", "tr / _"):
        assert policy.check("bash", {"command": harmless}, cwd=project).action == "allow", harmless
