"""A ledger or state folder that is deleted under running processes."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from permission_system import Answer, PermissionSystem
from permission_system.inbox.prompts import Inbox
from permission_system.ledger.clients import Follower
from permission_system.ledger.database import Ledger
from permission_system.server.tokens import Tokens
from support import cli, eventually
from support.gating import bash, gate, policy
from support.hooks import ScriptedHost, denial, end_residents
from support.ledgers import Rig
from support.server import Server


def remove(state, pattern):
    """In one step each, so that nothing is made again in a folder that is still being emptied."""
    for path in list(state.parent.glob(pattern)):
        path = path.rename(state.parent / f"removed-{path.name}")
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture
def state(home):
    return home / "state"


@pytest.fixture
def rig(state):
    with Rig(f"sqlite:///{state}/ledger.db") as made:
        yield made


DELETIONS = ["state", "state/ledger.db*", "state/ledger.db"]


@pytest.mark.parametrize("deleted", [*DELETIONS, "state/ledger.db-bells", "state/ledger.db-[ws]*"])
def test_next_prompt_can_be_answered_from_another_process(rig, state, deleted):
    turn = rig.turns.begin()
    remove(state, deleted)
    pending, inbox = rig.ask(), rig.elsewhere(Inbox)
    assert [prompt.identity.turn_id for prompt in inbox.pending().items] == [turn.id]
    inbox.answer(pending.prompt.identity, Answer.allow(), by="ada")
    assert pending.future.result(30).state == "answered"


@pytest.mark.parametrize("deleted", DELETIONS)
def test_call_whose_prompt_was_deleted_is_denied(state, deleted):
    with gate("inbox") as (session, _), ThreadPoolExecutor() as thread:
        call = thread.submit(session.authorize, *bash("make"))
        eventually(lambda: session.system.inbox.pending().items)
        remove(state, deleted)
        assert call.result(30).resolution == "confirmation_unavailable"


def test_deleted_grants_allow_nothing(state):
    answers = [Answer.deny(), Answer.allow("project")]
    with gate(lambda _: answers.pop()) as (session, _):
        assert session.authorize(*bash("make"))
        remove(state, "state")
        assert session.authorize(*bash("make")).resolution == "user_denied"


def test_ledger_that_another_process_made_in_its_place_is_taken_up(rig, state):
    remove(state, "state/ledger.db")
    assert cli("tokens", "create", "ada", "--role", "agent").returncode == 0
    assert [token.name for token in Tokens(rig.ledger).all()] == ["ada"]


def test_follower_is_told_of_a_gap_though_its_cursor_exists_in_the_new_journal(rig, state):
    with Follower(rig.ledger) as follower:
        remove(state, "state")
        for _ in range(follower.cursor + 1):
            rig.ask()
        assert follower.read(0).gap


def test_closing_does_not_make_the_folder_again(state):
    with PermissionSystem(policy(), installed_plugins=False) as system:
        assert system.session(ui=lambda _: Answer.allow()).authorize(*bash("make"))
        eventually(lambda: system._owner.get()._asleep)  # a look that is under way would open the file anew
        remove(state, "state")
    assert not (state / "ledger.db").exists()


def test_server_goes_on_with_the_new_ledger_and_forgets_the_old_tokens(state):
    with Ledger() as ledger:
        secret = Tokens(ledger).create("ada", "approver")
    with Server() as server, server.client(secret) as ada, server.http.stream("GET", "/api/events") as stream:
        lines = stream.iter_lines()
        assert "event: ready" in lines
        remove(state, "state")
        assert "event: gap" in lines
        with Rig(f"sqlite:///{state}/ledger.db") as rig:
            pending = rig.ask()
            assert "event: prompts:opened" in lines
            assert [each["ref"] for each in server.http.get("/api/prompts").json()["items"]] == [pending.id]
        assert ada.get("/api/me").status_code == 401


@pytest.mark.parametrize("deleted", ["state", "state/ledger.db*"])
def test_hook_lists_its_next_ask(home, state, tmp_path, request, deleted):
    request.addfinalizer(lambda: end_residents(home))
    (home / "policy.json").write_text('{"permission": {"bash": {"*": "ask", "ls": "allow"}}}')
    codex = ScriptedHost("codex", tmp_path)
    codex.shell("ls").output()
    remove(state, deleted)
    asking = codex.shell("make")
    with Ledger() as ledger:
        (prompt,) = eventually(lambda: Inbox(ledger).pending().items)
        Inbox(ledger).answer(prompt.identity, Answer.deny("not now"), by="ada")
    assert "not now" in denial(asking.output())
