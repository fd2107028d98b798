"""Away mode, and what a prompt says of the work around it."""

import subprocess

import pytest

from permission_system import Answer
from permission_system.inbox.away import AWAY_SECONDS
from permission_system.inbox.task_context import LONGEST_MESSAGE, TaskContext, branch_of
from support import eventually

TOKEN = "ghp_" + "a1B2" * 9


def test_away_mode_stretches_the_prompts_that_already_wait(rig):
    stretched, exact = rig.ask(timeout=600, waits_while_away=True), rig.ask(timeout=600)

    rig.inbox.set_away(True, by="ana")
    rig.inbox.set_away(True, by="bo")

    eventually(
        lambda: rig.inbox.get(stretched.id).expires == pytest.approx(stretched.prompt.created + AWAY_SECONDS, abs=1)
    )
    assert rig.inbox.get(exact.id).expires == exact.prompt.expires
    assert [each["by"] for each in rig.journal("inbox:away_changed")] == ["ana"]
    assert rig.steering.resolve("s") == "s"


def test_the_task_and_last_message_are_masked_cut_and_erased(rig):
    asked = rig.ask(
        context=TaskContext(f"Deploy with {TOKEN} " + "x" * 10**6, "y " * 10**6 + f"{TOKEN} \ud800 ok", "fix")
    )

    shown = rig.inbox.get(asked.id)
    assert shown.task.startswith("Deploy with ***")
    assert shown.last_message.endswith(" ok")
    assert TOKEN not in shown.last_message
    assert max(len(shown.task), len(shown.last_message)) <= LONGEST_MESSAGE + 1

    rig.inbox.answer(shown.identity, Answer.allow(), by="ana")
    assert rig.inbox.get(asked.id).branch is None
    assert "Deploy" not in repr(rig.dump())


def test_the_branch_is_that_of_the_worktree(tmp_path):
    git = "git -c user.name=a -c user.email=a@example.com"
    script = f"git init -qb trunk main; cd main; {git} commit -qm a --allow-empty; git worktree add -qb fix/x ../other"
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)

    assert [branch_of(str(tmp_path / name)) for name in ("main", "other", "none")] == ["trunk", "fix/x", None]
