"""Lone surrogates, names that are not UTF-8, deep nesting and great size can be asked about, logged and listed."""

import json
import os
import subprocess
from functools import reduce

import pytest

from permission_system import Answer, PermissionSystem, Policy
from permission_system.concurrency import in_background
from permission_system.events import audit
from permission_system.events.masking import LONGEST_INPUT
from support import COMMAND, cli, eventually
from support.gating import bash, gate
from support.hooks import ScriptedHost, denial, end_residents
from support.server import Server
from support.serving import answer, only_prompt, pending, remote_environment, remote_system

NOT_UTF8 = os.fsdecode(b"caf\xe9")
CALLS = {
    "surrogate": ("deploy", {"note": "half a pair: \ud83d", "\udc00": 1}),
    "command": bash(f"touch {NOT_UTF8}"),
    "path": ("write", {"path": f"{NOT_UTF8}.txt", "content": "\ud800"}),
    "nesting": ("deploy", {"plan": reduce(lambda inner, _: {"a": [inner]}, range(150), 1)}),
}


@pytest.fixture
def folder(home, tmp_path):
    (home / "policy.json").write_text('{"permission": {"*": "ask"}}')
    (made := tmp_path / NOT_UTF8).mkdir()
    yield made
    end_residents(home)


def approve(system):
    (prompt,) = eventually(lambda: system.inbox.pending().items)
    system.inbox.answer(prompt.identity, Answer.allow(), by="tester")


def wait_until_listed(prompts, deciding):
    eventually(lambda: deciding.done() or prompts())
    assert not deciding.done(), deciding.result()


def logged():
    return [entry.resolution for entry in audit.read_entries()]


def test_through_the_library_and_the_commands_that_list(folder):
    with PermissionSystem() as system, system.session(folder, ui="inbox", agent=NOT_UTF8) as session:
        for call in CALLS.values():
            deciding = in_background(session.authorize, *call)
            wait_until_listed(lambda: system.inbox.pending().items, deciding)
            assert cli("inbox", "--json").stdout.count('"pending"') == 1
            approve(system)
            assert deciding.result(60).resolution == "user_approved"
        assert len(system.inbox.history().items) == len(CALLS)
        assert cli("sessions").returncode == 0
    assert cli("log").stdout.count("user_approved") == len(CALLS)
    assert len([json.loads(line) for line in cli("log", "--json").stdout.splitlines()]) == len(CALLS)


@pytest.mark.parametrize("call", [*CALLS.values(), (NOT_UTF8, {})], ids=[*CALLS, "tool"])
def test_an_answer_that_gives_a_grant_is_carried_out(call, folder):
    given = Policy.from_dict({"permission": {"*": "ask"}, "promptTimeoutMs": 20_000})
    with gate(lambda _: Answer.allow("project"), given, cwd=folder) as (session, _):
        assert session.authorize(*call).allowed


def test_through_exec_and_check(folder):
    assert "caf\\udce9" in cli("check", "bash", f"touch {NOT_UTF8}", cwd=folder).stdout
    with PermissionSystem() as system, system.session(folder, ui="inbox") as session:
        environment = os.environ | session.child_env("script")
        with subprocess.Popen([*COMMAND, "exec", "--", "touch", NOT_UTF8], cwd=folder, env=environment) as running:
            approve(system)
    assert running.returncode == 0
    assert os.listdir(folder) == [NOT_UTF8]


def test_through_the_hook(folder):
    host = ScriptedHost("codex", folder)
    with PermissionSystem() as system:
        for tool, input in CALLS.values():
            name = "Bash" if tool == "bash" else f"mcp__a__{tool}"
            running = host.start(host.event("PreToolUse", tool_name=name, tool_input=input))
            approve(system)
            assert denial(running.output()) is None
    assert logged() == ["user_approved"] * len(CALLS)


def test_through_a_server(folder, tmp_path, monkeypatch):
    token = cli("tokens", "create", "far", "--role", "agent").stdout.strip()
    with Server() as server:
        for name, value in {**remote_environment(server.url, token), "PERMISSION_SYSTEM_HOME": str(tmp_path)}.items():
            monkeypatch.setenv(name, value)
        with remote_system() as system, system.session(folder) as session:
            for call in CALLS.values():
                deciding = in_background(session.authorize, *call)
                wait_until_listed(lambda: pending(server), deciding)
                answer(server.http, only_prompt(server))
                assert deciding.result(60).resolution == "user_approved"
        assert len(server.http.get("/api/prompts/history").json()["items"]) == len(CALLS)
        assert len(server.http.get("/api/decisions").json()) == len(CALLS)


@pytest.mark.parametrize("input", [{"text": "word " * 200_000}, {"rows": [{"a": "b" * 50}] * 20_000}])
def test_history_and_the_log_keep_a_bounded_part_of_an_input(input):
    with gate(lambda _: Answer.allow(), Policy.from_dict({"permission": {"*": "ask"}})) as (session, _):
        assert session.authorize("deploy", input).allowed
        (prompt,) = session.system.inbox.history().items
    (entry,) = audit.read_entries()
    assert len(prompt.model_dump_json()) < 2 * LONGEST_INPUT
    assert len(entry.model_dump_json()) < 2 * LONGEST_INPUT
    assert entry.masked


def test_log_last_reads_no_further_back_than_it_shows():
    audit.audit_dir().mkdir(parents=True)
    with gate() as (session, _):
        session.authorize(*bash("ls 1"))
        (file,) = audit.audit_dir().iterdir()
        with file.open("a") as appending:
            appending.write("damaged\n")
        session.authorize(*bash("ls 2"))
    assert "unreadable" in cli("log", "--last", "2").stderr
    assert cli("log", "--last", "1").stderr == ""
