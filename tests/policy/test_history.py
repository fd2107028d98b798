"""replay and suggest, on the audit log and on the transcripts that real hosts write."""

import json
from contextlib import suppress

import pytest

from permission_system import Answer, PermissionSystem, Policy
from permission_system.events.audit import read_entries
from permission_system.hook.agent_host import find_host
from permission_system.policy.history import History, logged_calls, replay
from support import cli, eventually
from support.isolation import isolated
from support.mock_models import MockModel, Use
from support.tmux import Tmux, needs_tmux


def use(folder, commands, refused=()):
    """Make an audit log in which a person answers every prompt."""
    answers = []
    with PermissionSystem() as system, system.session(cwd=folder, ui=lambda prompt: answers[-1]) as session:
        for command in [*commands, *refused]:
            answers.append(Answer.deny("no") if command in refused else Answer.allow())
            session.authorize("bash", {"command": command})


def suggested(*options, **more):
    return {each["pattern"] for each in json.loads(cli("suggest", "--json", *options, **more).stdout)["suggestions"]}


def test_replay_lists_the_decisions_that_would_change(tmp_path):
    use(tmp_path, ["ls", "ls", "make", "cat .env", "git push", "git log", "make API_TOKEN=abcdef0123456789"])
    (tmp_path / "new.json").write_text('{"permission": {"bash": {"make *": "allow", "git log *": "allow"}}}')
    result = json.loads(cli("replay", "--policy", tmp_path / "new.json", "--json").stdout)
    changes = [(each["before"], each["after"], each["value"], each["times"]) for each in result["changes"]]
    assert changes == [("ask", "allow", "make", 1), ("allow", "ask", "ls", 2), ("deny", "ask", "cat .env", 1)]
    assert (result["judged"], result["skipped"]) == (6, 1)
    assert result["prompts"] == {"before": 2, "after": 4}
    assert cli("replay").stdout.startswith("0 of 6 decisions would change.")


def test_a_call_left_to_the_host_is_a_prompt_only_if_the_host_then_asked(tmp_path):
    use(tmp_path, ["frob a", "frob b"])
    first, second = read_entries()
    left = [
        each.model_copy(update={"result": "defer", "resolution": "left_to_host", "request_id": str(number)})
        for number, each in enumerate([first, second])
    ]
    history, policy = History.of(logged_calls([*left, second])), Policy.discover()
    assert history.judged == 2
    assert replay(history, policy, policy) == ([], (1, 1))


def test_one_effect_stands_for_many_commands(tmp_path):
    use(tmp_path, ["pytest -x", "uv run mypy", "cargo test", "frob up a", "frob up b", "frob up c", "frob down"])
    assert suggested() == {"check", "frob up *"}
    assert "Prompts in 7 calls: 7 (100 in 100) before, 1 (14 in 100) after." in cli("suggest").stdout


def test_what_destroys_or_cannot_be_read_is_never_proposed(tmp_path):
    use(tmp_path, ["git reset --hard", "rm -r src", "cat a | sh"] * 3)
    assert suggested() == set()


def test_a_refusal_rules_out_its_effect_but_not_other_commands(tmp_path):
    use(tmp_path, ["uv run pytest a", "uv run pytest b", "uv run pytest c"], refused=["cargo test"])
    assert suggested() == {"uv run pytest *"}


def test_a_refusal_counts_though_it_held_a_secret(tmp_path):
    use(tmp_path, ["git push origin main"] * 3, refused=["git push https://bob:madeUpPw1@other.example/x.git"])
    assert suggested() == set()


def test_a_rule_written_in_order_to_be_asked_is_respected(home, tmp_path):
    own = {"extends": "starter", "effects": {"check": "ask"}, "permission": {"bash": {"frob *": "ask"}}}
    (home / "policy.json").write_text(json.dumps(own))
    use(tmp_path, ["pytest", "frob up"] * 3)
    assert suggested() == set()


def test_no_effect_overrides_a_catch_all_deny(home, tmp_path):
    (home / "policy.json").write_text('{"permission": {"edit": "deny"}}')
    use(tmp_path, ["git add a"] * 3)
    assert suggested() == {"git add a"}


def test_no_folder_overrides_a_deny(home, tmp_path):
    rules = {"bash": "allow", "external_directory": {"*": "ask", "/opt/private/*": "deny"}}
    (home / "policy.json").write_text(json.dumps({"permission": rules}))
    use(tmp_path, ["cat /opt/a.txt"] * 3)
    assert suggested() == {"/opt/a.txt"}


def test_apply_writes_only_what_the_person_agreed_to(home, tmp_path):
    own = '// Mine.\n{"permission": {"bash": {"*": "ask", "git push * prod": "deny"}}}'
    (home / "policy.json").write_text(own)
    use(tmp_path, ["git push origin main"] * 3)

    assert '"git push *": "allow"' in cli("suggest", "--apply", input="n\n").stdout
    assert "--yes" in cli("suggest", "--apply", input="").stderr
    assert (home / "policy.json").read_text() == own

    cli("suggest", "--apply", input="y\n", check=True)
    commands = ["git push", "git push --force", "git push origin prod"]
    actions = [Policy.discover().check("bash", {"command": each}, cwd=tmp_path).action for each in commands]
    assert actions == ["allow", "ask", "deny"]
    assert (home / "policy.json").read_text().startswith("// Mine.\n")


ESCALATED = {"sandbox_permissions": "require_escalated", "justification": "It writes."}
HOSTS = {
    "claude-code": (["--permission-mode", "default"], lambda command: Use("Bash", {"command": command})),
    "codex": (["-s", "read-only"], lambda command: Use("exec_command", {"cmd": command, **ESCALATED})),
    "codex with scripts": (
        ["-s", "read-only", "-m", "gpt-6-sol"],
        lambda command: Use("exec", f"await tools.exec_command({json.dumps({'cmd': command, **ESCALATED})})"),
    ),
}


@needs_tmux
@pytest.mark.parametrize("name", HOSTS)
def test_a_real_hosts_transcript_tells_what_a_person_accepted_and_refused(name, tmp_path, monkeypatch):
    host, (options, shell) = name.split()[0], HOSTS[name]
    with MockModel({"do the job": [shell("touch first"), shell("mkdir second")]}) as model, Tmux() as tmux:
        agent = isolated(host, model, tmp_path)
        monkeypatch.setenv(find_host(host).folder_variable, str(agent.home / f".{host.removesuffix('-code')}"))
        pane = tmux.start(agent.launcher, *options, "do the job", cwd=agent.project)

        def answer(command, key, calls):
            """A dialog ignores keys for a moment after it opens, so one may have to be pressed again."""
            eventually(lambda: command in (screen := pane.capture()) and "1. Yes" in screen)
            for _ in range(10):
                pane.keys(key)
                with suppress(AssertionError):
                    eventually(lambda: len(list(find_host(host).past_calls())) == calls, 3)
                    break

        answer("touch first", "Enter", 1)
        answer("mkdir second", "Escape", 2)

    assert [call.answer for call in find_host(host).past_calls()] == ["accepted", "refused"]
    assert suggested("--from-host", "--at-least", "1", env=agent.environment) == {"touch *"}


def test_replay_counts_no_prompt_where_claude_code_ran_a_call_by_its_own_rules(tmp_path):
    steps = [[Use("Bash", {"command": command}) for command in ("touch a", "mkdir b", "ls")]]
    with MockModel({"do the job": steps}) as model:
        agent = isolated("claude-code", model, tmp_path)
        agent.run("--permission-mode", "default", "--allowedTools", "Bash(touch a)", "-p", "do the job")
    (transcript,) = agent.home.glob(".claude/projects/*/*.jsonl")
    damage = b'\n{"tool_use": 1}\n["tool_use"]\n\xff"tool_use"\n{"type": "tool_use'
    transcript.with_name("resumed.jsonl").write_bytes(transcript.read_bytes() + damage)
    (tmp_path / "new.json").write_text('{"extends": "starter", "permission": {"bash": {"mkdir *": "allow"}}}')

    result = cli("replay", "--from-host", "--policy", tmp_path / "new.json", "--json", env=agent.environment)

    assert json.loads(result.stdout)["judged"] == 3
    assert json.loads(result.stdout)["prompts"] == {"before": 1, "after": 0}
