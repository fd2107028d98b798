import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from permission_hookspecs.events import PromptClosed, PromptOpened
from permission_system.console.waiting import confirmed
from permission_system.errors import Refusal
from permission_system.inbox.models import Answer
from permission_system.inbox.prompts import Inbox, open_prompt
from support import eventually, owners
from support.ledgers import PROCESSES, PUSH, Rig, code_of, refused

ALLOW = Answer.allow()


@pytest.fixture(params=["same process", "another process"])
def inbox(request, rig):
    return rig.inbox if request.param == "same process" else rig.elsewhere(Inbox)


def test_exact_answer_is_persisted_and_then_wakes_its_caller_once(rig, inbox):
    with rig.turns.begin("A"):
        asked, bystander, seen = rig.ask(request_id="r1"), rig.ask(), []
        asked.future.add_done_callback(lambda _: seen.append(rig.inbox.get(asked.prompt.ref).state))
        listed = inbox.pending().items[0]
        assert listed == asked.prompt == rig.inbox.find("r1")
        assert inbox.answer(listed.identity, ALLOW, by="ada").state == "answered"
        outcome = asked.future.result(10)
        assert (outcome.state, outcome.answer, outcome.by) == ("answered", ALLOW, "ada")
        assert eventually(lambda: seen) == ["answered"]
        assert not bystander.future.done()
        (closed,) = rig.events(PromptClosed)
    identity = listed.identity.to_wire().items()
    assert identity <= rig.events(PromptOpened)[0].to_wire().items()
    assert identity <= closed.to_wire().items()
    assert (closed.turn_id, closed.request_id, closed.prompt_legacy, closed.by) == ("A", "r1", False, "ada")
    assert rig.journal("prompts:closed")[0] == closed.to_wire()


def test_any_wrong_part_of_the_identity_is_refused_by_type_and_changes_nothing(rig):
    rig.turns.begin("A")
    asked = rig.ask(permission_revision="1")
    before = rig.dump()
    for change, code in [
        ({"hostId": "other"}, "stale_binding"),
        ({"sessionId": "other"}, "stale_binding"),
        ({"sessionGeneration": 2}, "stale_binding"),
        ({"runtimeEpoch": "other"}, "stale_runtime"),
        ({"approvalGeneration": 2}, "stale_runtime"),
        ({"permissionRevision": "0"}, "stale_runtime"),
        ({"inputDigest": "other"}, "stale_runtime"),
        ({"turnId": "B"}, "stale_turn"),
        ({"turnId": None}, "stale_turn"),
        ({"promptKind": "plan"}, "stale_turn"),
        ({"promptId": "other"}, "not_pending"),
        ({"promptId": "\0"}, "not_pending"),
    ]:
        with refused(code):
            rig.inbox.answer(asked.prompt.identity.to_wire() | change, ALLOW, by="ada")
    assert rig.dump() == before
    assert not asked.future.done()


def test_prompt_outside_a_turn_is_marked_legacy_and_still_needs_its_whole_identity(rig):
    rig.turns.begin()
    asked = rig.ask(in_turn=False)
    whole = asked.prompt.identity.to_wire()
    for name in whole:
        with refused("not_pending"):
            rig.inbox.answer({key: value for key, value in whole.items() if key != name}, ALLOW, by="ada")
    with refused("stale_turn"):
        rig.inbox.answer(whole | {"turnId": rig.turns.current.id}, ALLOW, by="ada")
    rig.turns.current.end()
    assert rig.inbox.answer(whole, ALLOW, by="ada").state == "answered"
    assert [event.prompt_legacy for event in rig.announced] == [True, True]


def test_allow_under_an_outdated_policy_is_stale_and_the_prompt_reopens_under_a_new_identity(rig, inbox):
    revision = ["1"]
    first = rig.ask(timeout=600, permission_revision="1", current_revision=lambda: revision[0])
    revision[0] = "2"
    with refused("stale_runtime"):
        inbox.answer(first.prompt.identity, ALLOW, by="ada")
    assert (first.future.result(10).why, first.future.result().answer) == ("superseded", None)
    second = first.supersede(PUSH, "2")
    assert second.prompt.request_id == first.prompt.request_id
    assert second.prompt.identity.approval_generation == 2
    assert second.prompt.expires == pytest.approx(first.prompt.expires, abs=0.5)
    assert rig.inbox.find(first.prompt.request_id).ref == second.prompt.ref != first.prompt.ref
    with refused("stale_runtime"):
        inbox.answer(first.prompt.identity, ALLOW, by="ada")
    assert inbox.answer(second.prompt.identity, ALLOW, by="ada").state == "answered"


def test_policy_change_is_noticed_without_an_answer(rig):
    assert rig.ask(permission_revision="1", current_revision=lambda: "2").future.result(10).why == "superseded"


def test_denial_stands_whatever_the_policy_became_and_an_unreadable_policy_allows_nothing(rig):
    def unreadable():
        if threading.current_thread() is threading.main_thread():
            raise OSError
        return ""

    denied, allowed = (rig.ask(current_revision=unreadable) for _ in range(2))
    assert rig.inbox.answer(denied.prompt.identity, Answer.deny("no"), by="ada").state == "rejected"
    with refused("stale_runtime"):
        rig.inbox.answer(allowed.prompt.identity, ALLOW, by="ada")


def test_closed_owner_has_nothing_pending(rig):
    asked = rig.ask()
    rig.owned.close()
    assert asked.future.result(0).why == "closed"
    with refused("not_pending", "session was closed"):
        rig.inbox.answer(asked.prompt.identity, ALLOW, by="ada")
    with refused("stale_binding"):
        rig.ask()


def test_answer_for_a_replaced_owner_leaves_the_replacement_untouched(rig, inbox):
    old = rig.ask(request_id="r1")
    rig.replace_owner()
    new = rig.ask(request_id="r1")
    for prompt_id in (old.prompt.ref, new.prompt.ref):
        with refused("stale_binding"):
            inbox.answer(old.prompt.identity.to_wire() | {"promptId": prompt_id}, ALLOW, by="ada")
    assert (old.future.result(0).state, new.future.done()) == ("unavailable", False)
    assert rig.inbox.pending().items == (new.prompt,)


def test_of_racing_answers_one_wins_and_identical_ones_share_its_result(rig):
    asked, barrier = rig.ask(), threading.Barrier(8)
    answers = [ALLOW, Answer.deny("no")] * 4

    def race(answer):
        barrier.wait()
        return code_of(rig.inbox.answer, asked.prompt.identity, answer, by="ada")

    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(race, answers))
    won = asked.future.result(0)
    assert replies == [won if answer == won.answer else "already_resolved" for answer in answers]
    assert len(rig.events(PromptClosed)) == 1


def test_eight_processes_race_for_a_thousand_prompts_and_each_has_one_winner_and_one_wake_up(rig):
    all_asked, woken = [rig.ask() for _ in range(1000)], []
    for asked in all_asked:
        asked.future.add_done_callback(woken.append)
    identities, barrier, results = [each.prompt.identity for each in all_asked], PROCESSES.Barrier(8), PROCESSES.Queue()
    for number in range(8):
        PROCESSES.Process(target=owners.race, args=(rig.url, f"p{number}", identities, barrier, results)).start()
    replies = dict(results.get(timeout=150) for _ in range(8))
    for number, asked in enumerate(all_asked):
        outcome = asked.future.result(10)
        assert outcome.answer.reason == outcome.by
        expected = {name: "rejected" if name == outcome.by else "already_resolved" for name in replies}
        assert {name: told[number] for name, told in replies.items()} == expected
    assert len(woken) == len(rig.events(PromptClosed)) == 1000


def test_failed_write_leaves_the_prompt_answerable(rig):
    asked = rig.ask()
    with rig.broken("journal"), refused("unavailable"):
        rig.inbox.answer(asked.prompt.identity, ALLOW, by="ada")
    assert (rig.inbox.get(asked.prompt.ref).state, asked.future.done()) == ("pending", False)
    assert rig.inbox.answer(asked.prompt.identity, Answer.deny(), by="ada").state == "rejected"
    assert asked.future.result(0).state == "rejected"


def test_answer_that_the_owner_cannot_persist_wakes_nobody_until_it_can(rig):
    asked, inbox = rig.ask(), rig.elsewhere(Inbox)
    with rig.broken("journal"):
        assert inbox.answer(asked.prompt.identity, ALLOW, by="ada", wait=0.1).state == "resolving"
        assert not asked.future.done()
    assert inbox.answer(asked.prompt.identity, ALLOW, by="ada", wait=20).state == "answered"
    assert asked.future.result(10).answer == ALLOW


def test_answerer_killed_before_its_ring_strands_nobody(rig):
    asked = rig.ask()
    PROCESSES.Process(target=owners.answer_and_die, args=(rig.url, asked.prompt.identity)).start()
    assert asked.future.result(30).by == "ghost"


def test_timeout_cancels_and_a_late_answer_is_refused(rig):
    asked = rig.ask(timeout=0.02)
    assert asked.future.result(10).to_wire() == {"state": "cancelled", "answer": None, "by": None, "why": "timed_out"}
    with refused("not_pending", "timed out"):
        rig.inbox.answer(asked.prompt.identity, ALLOW, by="ada")


def test_deadline_that_passed_while_the_machine_slept_is_noticed(tmp_path, monkeypatch):
    with Rig(f"sqlite:///{tmp_path}/ledger.db") as rig:
        asked = rig.ask(timeout=600)
        monkeypatch.setattr(rig.ledger.backend, "now", lambda: asked.prompt.expires)
        assert asked.future.result(10).why == "timed_out"


def test_answer_after_the_deadline_is_refused_even_if_the_owner_has_not_noticed(rig):
    asked = rig.ask(timeout=600)
    rig.execute("UPDATE entries SET expires = created")
    with refused("not_pending", "timed out"):
        rig.inbox.answer(asked.prompt.identity, ALLOW, by="ada")


def test_timeout_wins_over_an_answer_that_is_held_up_by_a_locked_database(rig):
    asked = rig.ask(timeout=0.3)
    with ThreadPoolExecutor(1) as threads:
        with rig.locked():
            reply = threads.submit(code_of, rig.inbox.answer, asked.prompt.identity, ALLOW, by="ada")
            assert asked.future.result(3).why == "timed_out"
        assert reply.result() == "not_pending"
    assert eventually(lambda: rig.inbox.get(asked.prompt.ref).outcome).why == "timed_out"


def test_callers_are_released_while_the_database_is_down_and_the_record_catches_up(rig):
    turn = rig.turns.begin()
    of_turn, withdrawn = rig.ask(), rig.ask()
    with rig.broken("entries"):
        withdrawn.cancel()
        turn.end()
        assert [each.future.result(0).why for each in (withdrawn, of_turn)] == ["cancelled", "turn_ended"]
        with refused("unavailable"):
            rig.ask()
    rig.turns.begin()
    assert rig.inbox.pending().total == 0
    assert [event.why for event in rig.events(PromptClosed)] == ["cancelled", "turn_ended"]


def test_stop_cancels_the_prompts_of_its_turn_and_spares_the_successor(rig):
    first = rig.turns.begin("A")
    stopped = rig.ask()
    rig.steering.stop("s", turn_id="A")
    assert stopped.future.result(0).why == rig.ask().future.result(0).why == "stopped"
    rig.turns.begin("B")
    spared = rig.ask()
    first.end()
    with refused("stale_turn"):
        rig.inbox.answer(stopped.prompt.identity, ALLOW, by="ada")
    assert rig.inbox.answer(spared.prompt.identity, ALLOW, by="ada").state == "answered"


def test_prompt_of_a_killed_owner_is_unavailable(rig):
    process, identity = rig.spawn(owners.ask)
    assert rig.inbox.pending().total == 1
    rig.kill(process)
    for _ in range(2):
        with refused("unavailable", "gone"):
            rig.inbox.answer(identity, ALLOW, by="ada")
    assert rig.inbox.history().items[0].outcome.why == "owner_gone"
    assert rig.steering.sessions() == []


def test_cancelled_task_withdraws_its_prompt(rig):
    async def give_up():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(rig.ask().future), 0.01)

    asyncio.run(give_up())
    assert eventually(lambda: rig.events(PromptClosed))[0].why == "cancelled"
    assert rig.inbox.pending().total == 0


def test_answer_that_needs_confirmation_is_reported_as_the_host_really_settled_it(rig, inbox):
    asked = rig.ask(needs_confirmation=True)
    assert inbox.answer(asked.prompt.identity, ALLOW, by="ada").state == "resolving"
    assert (asked.future.result(10).state, asked.future.result().answer) == ("resolving", ALLOW)
    assert rig.inbox.pending().items[0].state == "resolving"
    with refused("already_resolved"):
        inbox.answer(asked.prompt.identity, Answer.deny(), by="bob")
    asked.settle(Answer.deny(), by="dialog")
    outcome = inbox.answer(asked.prompt.identity, ALLOW, by="ada")
    assert (outcome.state, outcome.by) == ("rejected", "dialog")


def test_a_person_is_told_that_the_dialog_came_first_even_if_that_is_known_at_once(rig, inbox):
    asked = rig.ask(needs_confirmation=True)
    inbox.answer(asked.prompt.identity, Answer.deny(), by="ada")
    asked.settle(ALLOW, by="dialog")
    outcome = inbox.answer(asked.prompt.identity, Answer.deny(), by="ada")
    with pytest.raises(Refusal, match=r"already answered, by dialog \(allowed"):
        confirmed(rig.ledger, asked.prompt, outcome, "ada")


def test_prompt_for_the_hosts_dialog_alone_refuses_answers_and_is_settled_by_its_owner(rig):
    asked = rig.ask(needs_confirmation=True)
    asked.mark_dialog_only()
    assert rig.inbox.get(asked.prompt.ref).dialog_only
    assert rig.journal("prompts:changed") == rig.journal("prompts:opened") != []
    with refused("unsupported"):
        rig.inbox.answer(asked.prompt.identity, ALLOW, by="ada")
    asked.settle(ALLOW, by="dialog")
    assert asked.future.result(0) == rig.inbox.get(asked.prompt.ref).outcome


def test_lists_are_paged_and_filtered_by_session(rig):
    other = rig.owner.open_session("other")
    refs = [open_prompt(each, PUSH, timeout=None).prompt.ref for each in [rig.owned, other] * 4]

    def walk(listing, **options):
        pages = [listing(limit=3, **options)]
        while pages[-1].next:
            pages.append(listing(limit=3, after=pages[-1].next, **options))
        found = [prompt.ref for page in pages for prompt in page.items]
        assert pages[0].total == len(found)
        return found

    assert walk(rig.inbox.pending) == refs
    assert walk(rig.inbox.pending, session_id="other") == refs[1::2]
    other.close()  # these four settle at the same instant
    rig.inbox.answer(rig.inbox.get(refs[0]).identity, ALLOW, by="ada")
    newest, *others = walk(rig.inbox.history)
    assert (newest, sorted(others)) == (refs[0], sorted(refs[1::2]))
    for bad in ({"limit": 0}, {"limit": 1001}, {"after": "junk"}, {"session_id": "\0"}):
        with refused("invalid_request"):
            rig.inbox.pending(**bad)
