"""One tenant's part of the ledger and the log, in Python and in the commands."""

import json

import pytest
from click.testing import CliRunner

from permission_system import Answer, Refusal
from permission_system.cli import cli
from support.gating import bash, gate
from support.keyed import REFUND, shop
from support.ledgers import url

__all__ = ["shop", "url"]


def every(listing):
    pages = [listing(limit=2)]
    while pages[-1].next:
        pages.append(listing(limit=2, after=pages[-1].next))
    return [each.ref for page in pages for each in page.items], {page.total for page in pages}


def test_pages_of_several_tenants_are_full_and_in_order(shop):
    system = shop.system()
    sessions = [system.session(tenant=each, ui="inbox") for each in ("a", "other", "b", None)]
    for key in "01234":
        for session in sessions:
            session.authorize(*REFUND, key=key, wait=False)
    for prompt in system.inbox.pending(limit=8).items:
        system.inbox.answer(prompt.identity, Answer.allow(), by="ada")
    view = system.within(["a", "b"])
    for name, total in (("pending", 6), ("history", 4)):
        ours = [each.ref for each in getattr(system.inbox, name)().items if each.tenant in ("a", "b")]
        assert every(getattr(view.inbox, name)) == (ours, {total})
    assert [each.tenant for each in view.inbox.resumable().items] == ["a", "b", "a", "b"]
    assert system.within([]).inbox.pending().total == 0
    assert not view.inbox.withdraw(sessions[1].id, "4")


@pytest.mark.parametrize("names", [{}, {"tenant": "globex"}, {"session_id": "tenant:globex/s"}])
def test_a_view_adds_no_grant_for_others(names):
    with gate() as (session, _), pytest.raises(Refusal, match="one of your tenants"):
        session.system.within("acme").grants.add("project", "bash", "make", project="/app", **names)


def run(*words):
    return CliRunner().invoke(cli, words)


def test_commands_show_the_tenant_and_filter_by_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with gate() as (first, _):
        for tenant in ("acme", "globex", None):
            session = first.system.session(id="order-7", tenant=tenant, ui="inbox")
            session.turn()
            session.authorize(*bash("ls -l"))
            session.authorize(*bash("git push"), key="k", wait=False)
            assert run("grants", "add", "make *", *["--tenant", tenant] * bool(tenant)).exit_code == 0
        for command in ("inbox", "log", "grants", "sessions", "events"):
            whole, part = run(command).output, run(command, "--tenant", "acme").output
            assert ("acme" in whole, "globex" in whole) == (True, True), command
            assert ("acme" in part, "globex" in part) == (True, False), command
            assert "a tenant's name has" in run(command, "--tenant", "a/b").output
        (prompt,) = json.loads(run("inbox", "--json", "--tenant", "acme").output)
        assert "Tenant" in run("inbox", prompt["ref"]).output
        assert "tenant acme" in run("log", "--session", "order-7", "--tenant", "acme").output
        assert [run("check", "make all", "--tenant", each).exit_code for each in ("acme", "initech")] == [0, 3]
