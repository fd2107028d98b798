"""A keyed call is found again, answered while no agent runs, and allowed once."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from permission_hookspecs.hooks import hookimpl
from permission_system import Answer
from permission_system.events.audit import AuditLog, read_entries
from permission_system.gate.ask_keyed import KeyInLedger
from permission_system.ledger import entries
from permission_system.testing import EventRecorder
from support.gating import bash
from support.keyed import REFUND, logged
from support.ledgers import refused

DAY = 24 * 3600
ALLOWS, DENIES = {"*": "allow"}, {"*": "deny"}


def test_an_approval_given_while_no_agent_runs_is_used_once(shop):
    first, again = shop.run(call_id="c1", metadata={"order": 7}), shop.run()
    assert (first.resolution, bool(first)) == ("pending", False)
    assert again == first
    assert (shop.published(), logged()) == ([], [])
    prompt = shop.prompt()
    assert (prompt.key, prompt.request_id, prompt.question.input) == ("k", first.request_id, {"amount": 500})
    assert round((prompt.expires - prompt.created) / DAY) == 7

    assert shop.answer(Answer.allow()).state == "answered"
    assert shop.inbox.answer(prompt.identity, Answer.allow(), by="bob").by == "ada"
    with refused("already_resolved"):
        shop.inbox.answer(prompt.identity, Answer.deny(), by="bob")
    told = {"sessionId": "order-7", "key": "k", "requestId": first.request_id, "outcome": "approved", "by": "ada"}
    assert shop.events("permissions:resumable") == [told | {"callId": "c1", "metadata": {"order": 7}}]
    assert [each.to_wire() for each in shop.inbox.resumable().items] == shop.events("permissions:resumable")

    used = shop.run()
    assert (used.resolution, used.decided_by, used.request_id) == ("user_approved", "ada", first.request_id)
    assert [shop.run(rules=rules).resolution for rules in ({"*": "ask"}, ALLOWS, DENIES)] == ["already_used"] * 3
    assert shop.published() == ["user_approved"]
    assert logged() == ["user_approved", *["already_used"] * 3]
    assert shop.inbox.resumable().total == 0
    assert [len(shop.events(each)) for each in ("prompts:opened", "permissions:ui_prompt", "prompts:closed")] == [1] * 3


def test_a_denial_is_read_again_and_told_once(local):
    local.run()
    local.answer(Answer.deny("Too much"))
    assert local.published() == ["user_denied"]  # even if the agent never comes back
    decisions = [local.run(), local.run(), local.run(rules=ALLOWS)]
    assert {(each.resolution, each.reason, each.decided_by) for each in decisions} == {
        ("user_denied", "Too much", "ada")
    }
    assert (local.published(), logged()) == (["user_denied"], ["user_denied"])


@pytest.mark.parametrize(
    "other", [("refund", {"amount": 501}), ("pay", {"amount": 500}), ("refund", {"amount": "500"})]
)
def test_other_input_is_a_conflict_that_changes_nothing(local, other):
    local.run()
    assert local.run(other).resolution == "key_conflict"
    local.answer(Answer.allow())
    assert [local.run(other, rules).resolution for rules in (ALLOWS, DENIES)] == ["key_conflict"] * 2
    assert local.run().allowed
    assert local.run(other).resolution == "key_conflict"


def test_the_order_of_arguments_and_the_folder_of_a_custom_tool_do_not_matter(local, tmp_path):
    local.run(("refund", {"amount": 500, "to": "ada"}))
    local.answer(Answer.allow())
    assert local.run(("refund", {"to": "ada", "amount": 500}), cwd=tmp_path).allowed


def test_two_workers_that_both_found_the_approval_do_not_both_get_it(shop, monkeypatch):
    shop.run()
    shop.answer(Answer.allow())
    workers = [shop.session(), shop.session()]
    for worker in workers:
        worker.turn()  # so the second takes the session over
    both, settle = threading.Barrier(2), KeyInLedger._settle
    monkeypatch.setattr(KeyInLedger, "_settle", lambda *given: (both.wait(60), settle(*given))[1])
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda worker: worker.authorize(*REFUND, key="k").resolution, workers)
    assert sorted(results) == ["already_used", "user_approved"]
    assert len(shop.events("prompts:opened")) == 1


def test_two_workers_that_both_found_nothing_open_one_prompt(shop, monkeypatch):
    both, draft = threading.Barrier(2), KeyInLedger._draft
    monkeypatch.setattr(KeyInLedger, "_draft", lambda *given: (both.wait(60), draft(*given))[1])
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: shop.run(), range(2))
    assert first == second
    assert len(shop.events("prompts:opened")) == 1


def test_a_session_that_was_replaced_in_its_own_process_still_takes_part(local):
    system = local.system()
    older = system.session(id="order-7", ui="inbox")
    older.turn()
    newer = system.session(id="order-7", ui="inbox")
    assert older.authorize(*REFUND, key="k").resolution == "pending"
    local.answer(Answer.allow())
    assert [each.authorize(*REFUND, key="k").resolution for each in (older, newer)] == ["user_approved", "already_used"]


def test_a_key_that_a_rule_allowed_is_not_allowed_or_asked_about_again(shop):
    assert shop.run(rules=DENIES).resolution == "policy_deny"  # nothing ran, so the key is still free
    assert shop.run(rules=ALLOWS).resolution == "policy_allow"
    assert [shop.run(rules=ALLOWS).resolution, shop.run().resolution] == ["already_used"] * 2
    assert shop.published() == ["policy_allow"]


@pytest.mark.parametrize("answered", [False, True])
def test_a_new_deny_wins_and_stays(local, answered):
    asked = local.run()
    if answered:
        local.answer(Answer.allow())
    assert (local.run(rules=DENIES).resolution, local.run(rules=ALLOWS).resolution) == ("policy_deny", "policy_deny")
    assert local.inbox.pending().total == 0
    assert [each["requestId"] for each in local.events("permissions:decision")] == [asked.request_id]


def test_a_new_allow_closes_the_prompt(local):
    local.run()
    prompt = local.prompt()
    assert local.run(rules=ALLOWS).resolution == "policy_allow"
    with refused("stale_runtime"):
        local.inbox.answer(prompt.identity, Answer.allow(), by="ada")


def test_an_authorizer_can_deny_what_was_approved(local):
    class Fraud:
        name = "fraud"

        @hookimpl
        def permissions_authorize(self):
            return "deny"

    local.run()
    local.answer(Answer.allow())
    session = local.system(plugins=[Fraud()], authorizerChain=["fraud"]).session(id="order-7", ui="inbox")
    assert session.authorize(*REFUND, key="k").resolution == "authorizer_denied"


def test_an_approval_stands_only_for_what_was_shown(local, tmp_path):
    call, lenient = bash("make test && git push"), {"bash": {"*": "allow", "make *": "ask"}}
    first = local.run(call, lenient)
    local.answer(Answer.allow())
    assert local.run(call).request_id == first.request_id
    assert (local.prompt().identity.approval_generation, len(local.prompt().question.asks)) == (2, 2)
    local.answer(Answer.allow())
    assert local.run(call, cwd=tmp_path).resolution == "pending"  # a command means something else there
    local.answer(Answer.allow())
    assert local.run(call, cwd=tmp_path).allowed


def test_grants_are_given_with_the_answer_and_last_while_the_run_does(shop):
    shop.run(bash("make test"))
    shop.run(bash("git push"), key="push")
    shop.inbox.answer(shop.inbox.pending().items[0].identity, Answer.allow("session"), by="ada")
    assert [(grant.scope, grant.session_id, grant.by) for grant in shop.person.grants.all()] == [
        ("session", "order-7", "ada")
    ]
    assert shop.run(bash("make test")).resolution == "user_approved_for_session"
    assert shop.run(bash("make test"), key="again").resolution == "session_approved"
    shop.answer(Answer.allow("project"))
    shop.run(bash("git push"), key="push")
    assert [grant.scope for grant in shop.person.grants.all()] == ["project"]


def test_deadline_erasing_and_pruning_need_no_agent(shop):
    secret = "sk-ant-" + "x7Q" * 12
    call = "refund", {"api_key": secret}
    shop.run(call, timeout=3600)
    prompt = shop.prompt()
    assert prompt.question.input == {"api_key": secret}
    shop.pass_time(3601)
    with refused("not_pending", "timed out"):
        shop.inbox.answer(prompt.identity, Answer.allow(), by="ada")
    assert shop.inbox.get(prompt.ref).outcome.why == "timed_out"
    assert secret not in repr(shop.person.ledger.rows("SELECT * FROM entries"))
    if shop.url.startswith("sqlite"):
        files = Path(shop.person.ledger.backend.where).parent.glob("ledger.db*")
        assert not any(secret.encode() in file.read_bytes() for file in files if file.is_file())
    assert [each["outcome"] for each in shop.events("permissions:resumable")] == ["timed_out"]
    assert [shop.run(call).resolution for _ in range(2)] == ["timed_out"] * 2
    assert (shop.published(), logged()) == (["timed_out"], ["timed_out"])
    shop.pass_time(31 * DAY)
    shop.inbox.pending()
    assert shop.person.ledger.rows("SELECT * FROM entries") == []


def test_a_secret_that_a_reader_kept_in_the_files_goes_with_the_next_sweep(local):
    secret, where = "sk-ant-" + "x7Q" * 12, Path(local.person.ledger.backend.where)
    local.run(("refund", {"api_key": secret}))
    with closing(sqlite3.connect(where, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM entries").fetchall()
        local.inbox.withdraw("order-7", "k")
    assert local.person.ledger.owes_scrub
    local.inbox.pending()
    assert not any(secret.encode() in file.read_bytes() for file in (where, Path(f"{where}-wal")))


def test_an_approval_outlasts_the_prompts_deadline_but_not_a_week(local):
    for key in "ab":
        local.run(key=key, timeout=60)
        local.answer(Answer.allow())
    local.pass_time(6 * DAY)
    assert local.run(key="a").allowed
    local.pass_time(2 * DAY)
    assert (local.run(key="a").resolution, local.run(key="b").resolution) == ("already_used", "timed_out")


def test_withdrawing_closes_the_prompt_or_takes_the_approval_back(local):
    session = local.session()
    assert (session.key_state("k"), session.withdraw("k")) == (None, False)
    local.run()
    assert (session.key_state("k"), session.withdraw("k"), session.withdraw("k")) == ("waiting", True, False)
    local.run(key="approved")
    local.answer(Answer.allow())
    assert local.inbox.withdraw("order-7", "approved")
    assert [local.run(key=key).resolution for key in ("k", "approved")] == ["cancelled"] * 2
    assert local.published() == ["cancelled"] * 2


def test_one_worker_at_a_time_can_reserve_an_answer(local):
    first, second = local.session(), local.session().child("helper")
    local.run()
    assert not first.reserve("k", 60)
    local.answer(Answer.deny())
    assert [first.reserve("k", 60), second.reserve("k", 60)] == [True, False]
    first.reserve("k", 0)
    assert second.reserve("k", 60)
    assert (local.run().resolution, first.key_state("k")) == ("user_denied", "denied")


def test_only_a_stop_of_its_own_turn_withdraws_it(shop):
    session = shop.session()
    with session.turn():
        for key in ("earlier", "resumed"):
            session.authorize(*REFUND, key=key, wait=False)
    session = shop.session()
    turn = session.turn()
    for key in ("resumed", "new"):
        session.authorize(*REFUND, key=key, wait=False)
    shop.person.steering.stop("order-7", turn_id=turn.id)
    assert shop.prompt().key == "earlier"
    assert (shop.run(key="new").resolution, shop.run(key="new").reason) == ("cancelled", "The user stopped this turn.")


def test_the_asking_process_hears_each_event_once(local):
    session = local.session()
    events = EventRecorder(session.system)
    for _ in range(2):
        session.authorize(*REFUND, key="k", wait=False)
    local.answer(Answer.deny())
    for _ in range(2):
        session.authorize(*REFUND, key="k", wait=False)
    assert events.channels() == ["prompts:opened", "permissions:ui_prompt", "prompts:closed", "permissions:decision"]


def test_a_failure_of_the_gate_loses_no_approval(local):
    local.run()
    local.answer(Answer.allow())
    assert local.run(metadata="not a mapping").resolution == "gate_error"
    closed = local.session()
    closed.close()
    assert closed.authorize(*REFUND, key="k").resolution == "pending"
    assert local.run().allowed


def test_with_nobody_to_ask_nothing_is_parked(local):
    assert local.session(ui=None).authorize(*REFUND, key="k", wait=False).resolution == "confirmation_unavailable"
    assert local.inbox.pending().total == 0


def test_mistaken_options_are_errors(local):
    session = local.session()
    mistakes = [{"wait": False}, {"timeout": 5}, *({"key": key} for key in ("", 7, "a\n", "k" * 501))]
    mistakes += [{"key": "k", "timeout": timeout} for timeout in (0, -1, float("nan"), float("inf"), "1", True)]
    for options in [*mistakes, {"key": "k", "observer": object()}]:
        with pytest.raises(ValueError, match=r"key|timeout"):
            session.authorize(*REFUND, **options)


def full_disk(*_):
    raise OSError("No space left on device")


@pytest.mark.parametrize("agent", [None, "helper"])
def test_a_log_that_cannot_be_written_loses_no_approval(local, monkeypatch, agent):
    session = local.session().child(agent) if agent else local.session()
    session.authorize(*REFUND, key="k", wait=False)
    local.answer(Answer.allow())
    with monkeypatch.context() as patch:
        patch.setattr(AuditLog, "append", full_disk)
        failed = session.authorize(*REFUND, key="k")
    assert (failed.resolution, "audit log" in failed.reason) == ("gate_error", True)
    assert "user_approved" not in local.published()
    assert session.authorize(*REFUND, key="k").allowed
    assert logged() == ["user_approved"]


def test_a_refusal_is_logged_once_whether_or_not_it_is_fetched(local):
    call = "refund", {"amount": 500, "api_key": "sk-ant-" + "x7Q" * 12}
    helper = local.session().child("helper")
    asked = helper.authorize(*call, key="denied", wait=False)
    local.answer(Answer.deny("Too much"))
    (entry,) = read_entries()
    assert (entry.request_id, entry.agent_name, entry.decided_by) == (asked.request_id, "helper", "ada")
    assert (entry.result, entry.reason, entry.input) == ("deny", "Too much", {"amount": 500, "api_key": "***"})
    local.run(key="late", timeout=60)
    local.pass_time(61)
    local.inbox.pending()
    assert logged() == ["user_denied", "timed_out"]
    helper.authorize(*call, key="denied")
    local.run(key="late")
    assert logged() == ["user_denied", "timed_out"]


def test_a_refusal_that_could_not_be_logged_is_when_it_is_fetched(local, monkeypatch):
    local.run()
    with monkeypatch.context() as patch:
        patch.setattr(AuditLog, "append", full_disk)
        local.answer(Answer.deny())
    assert (local.run().resolution, logged()) == ("user_denied", ["user_denied"])


def test_a_refusal_is_not_logged_if_its_agents_log_is_off(local):
    local.system(permissionReviewLog=False).session(id="order-7", ui="inbox").authorize(*REFUND, key="k", wait=False)
    local.answer(Answer.deny())
    assert logged() == []


def test_a_long_list_is_not_counted_for_every_page(local, monkeypatch):
    monkeypatch.setattr(entries, "EXACT_COUNT", 2)
    monkeypatch.setattr(entries, "monotonic", lambda: 0)
    session, totals = local.session(), []
    for key in "abcd":
        session.authorize(*REFUND, key=key, wait=False)
        totals.append(local.inbox.pending(limit=1).total)
    assert totals == [1, 2, 3, 3]
    monkeypatch.setattr(entries, "monotonic", lambda: entries.RECOUNT_SECONDS)
    assert local.inbox.pending(limit=1).total == 4
