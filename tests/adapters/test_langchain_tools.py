"""LangChain's own shell and search tools, which really run."""

import pytest
from langchain.agents.middleware import FilesystemFileSearchMiddleware, ShellToolMiddleware

from permission_system.adapters.langchain import create_agent
from support.frameworks import ChatModel, ai_message

pytestmark = pytest.mark.anyio
RULES = {"*": "allow", "path": {"vault/key": "deny"}}


@pytest.fixture(params=["sync", "async"])
def results(request, session_with, tmp_path):
    """Run steps, each a list of calls, and return what the tools said."""
    (tmp_path / "vault").mkdir()
    (tmp_path / "vault/key").write_text("made-up secret\n")
    (tmp_path / "vault/notes.md").write_text("made-up notes\n")

    async def run(middleware, *steps):
        replies = iter([*(ai_message(*calls) for calls in steps), ai_message()])

        async def respond(_):
            return next(replies)

        is_async = request.param == "async"
        model = ChatModel(respond=respond if is_async else lambda _: next(replies))
        agent = create_agent(session_with(RULES), model, middleware=[middleware])
        state = await agent.ainvoke({"messages": ["go"]}) if is_async else agent.invoke({"messages": ["go"]})
        return [message.text.strip() for message in state["messages"] if message.type == "tool"]

    return run


def shell(command):
    return [("shell", {"command": command})]


async def test_a_command_is_judged_in_the_folder_that_the_last_one_left(results, tmp_path):
    said = await results(ShellToolMiddleware(tmp_path), shell("cd vault"), shell("cat key"), shell("cat notes.md"))
    assert "policy_deny" in said[1]
    assert said[2] == "made-up notes"


async def test_the_first_command_is_judged_in_the_workspace_whatever_the_call_claims(results, tmp_path):
    said = await results(ShellToolMiddleware(tmp_path / "vault"), [("shell", {"command": "cat key", "cwd": "/"})])
    assert "policy_deny" in said[0]


async def test_a_parallel_call_cannot_move_the_shell_under_a_judged_command(results, tmp_path):
    said = await results(ShellToolMiddleware(tmp_path), shell("cd vault") + shell("cat key") * 3)
    assert "made-up secret" not in "".join(said)


async def test_leaving_a_linked_folder_is_judged_as_the_shell_does_it(results, tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "link").symlink_to("a/b")
    said = await results(ShellToolMiddleware(tmp_path), shell("cd link"), shell("cd ../vault && cat key"))
    assert "policy_deny" in said[1]


async def test_a_restart_runs_and_returns_to_the_workspace(results, tmp_path):
    restart = [("shell", {"restart": True})]
    said = await results(ShellToolMiddleware(tmp_path), shell("cd vault"), restart, shell("cat vault/key"))
    assert said[1] == "Shell session restarted."
    assert "policy_deny" in said[2]


async def test_a_shell_that_will_not_say_where_it_is_runs_nothing(results, tmp_path):
    said = await results(ShellToolMiddleware(tmp_path, startup_commands="pwd() { :; }"), shell("echo ran"))
    assert "Restart the shell" in said[0]


async def test_a_search_is_judged_below_the_middlewares_root(results, tmp_path):
    lines = {"pattern": "made-up", "output_mode": "content"}
    calls = [lines, lines | {"path": "/key"}, lines | {"include": "*.md"}, {"pattern": "secret"}]
    search = FilesystemFileSearchMiddleware(root_path=str(tmp_path / "vault"))
    said = await results(search, [("grep_search", each) for each in calls])
    assert ["policy_deny" in each for each in said] == [True, True, False, False]
    assert said[2:] == ["/notes.md:1:made-up notes", "/key"]
