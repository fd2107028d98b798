"""History, Grants and the away switch."""

import re
import shutil
import subprocess
import sys
import time
from datetime import datetime

import pytest
from playwright.sync_api import expect

from permission_system import Answer
from permission_system.events.audit import audit_dir
from permission_system.server.tokens import Tokens
from support.audit_logs import APPROVED, DENIED, append, entry
from support.browser import button


@pytest.fixture(autouse=True)
def empty_log(home):
    shutil.rmtree(audit_dir(), ignore_errors=True)


def answer(agents, session, command, given, by="ada"):
    asked = agents.run(session, command)
    agents.system.inbox.answer(asked.prompt.identity, given, by=by)
    return asked.result()


def test_decisions_are_paged_searched_and_filtered(tab, server):
    now = time.time()
    odd = {"agentName": "<b>codex</b>", "project": "/code/billing", "sessionId": "s-2"}
    append([entry(now - 9 * 86_400, "<img src=x> needle", **odd), entry(now - 7200, "rm -r build", **DENIED)])
    append(entry(now - 400 + number, f"ls {number}") for number in range(310))
    tab.goto(f"{server.link}&history&show=decisions")
    rows, status = tab.locator("#past summary"), tab.locator("#past-status")
    for count in range(50, 301, 50):
        expect(status).to_have_text(f"The latest {count} are shown.")
        button(tab, "Show older").click()
    expect(status).to_have_text("That is all: 312.")
    expect(rows.last).to_contain_text(f"{datetime.fromtimestamp(now - 9 * 86_400):%Y-%m-%d %H:%M:%S}")
    expect(rows.last).to_contain_text("<b>codex</b> · billing · session s-2")

    tab.get_by_role("searchbox").fill("NEEDLE")
    expect(rows).to_have_count(1)
    tab.reload()
    expect(rows).to_contain_text(["<img src=x> needle"])
    tab.get_by_label("Time").select_option("Last 7 days")
    expect(status).to_have_text("Nothing matches these filters.")
    for label, choice, command in [
        ("Agent", "<b>codex</b>", "needle"),
        ("Project", "/code/billing", "needle"),
        ("Result", "Denied", "rm -r build"),
    ]:
        button(tab, "Clear").click()
        expect(rows).to_have_count(50)
        tab.get_by_role("combobox", name=label).select_option(choice)
        expect(status).to_have_text("That is all: 1.")
        expect(rows).to_contain_text([command])
    button(tab, "Clear").click()
    tab.get_by_label("Time").select_option("between")
    tab.get_by_label("Before").fill(f"{datetime.fromtimestamp(now - 3600):%Y-%m-%dT%H:%M}")
    expect(status).to_have_text("That is all: 2.")


def test_a_call_leads_to_who_gave_its_grant_after_the_grant_is_gone(page, agents, session):
    answer(agents, session, "git push origin main", Answer.allow("session"), by="grace")
    answer(agents, session, "make", Answer.deny("Later"))
    assert session.authorize("bash", {"command": "git push origin topic"})
    session.close()
    page.get_by_role("link", name="History").click()
    page.get_by_role("searchbox").fill(f"grace {session.id}")
    expect(page.locator("#past summary .subject")).to_have_text(["bash git push origin main"])
    button(page, "All decisions").click()
    page.get_by_text("by a grant from grace").click()
    expect(page.locator("#past .body")).to_contain_text("bash git push * nothing worse than 'publish'")
    expect(page.locator("#past .body")).to_contain_text("Given by grace for the session")
    page.get_by_role("link", name="Calls it allowed").click()
    expect(page.locator("#past summary .subject")).to_have_text(["bash git push origin topic"])


def test_the_overview_names_what_asks_most_and_its_rule(tab, server):
    now = time.time()
    append(entry(now - 3 * 86_400 + number, "pytest -q", **APPROVED) for number in range(4))
    append([entry(now - 2, "git reset --hard", **APPROVED), entry(now - 1, "ls")])
    tab.goto(f"{server.link}&history&show=overview")
    expect(tab.locator("#overview")).to_contain_text("5 prompts in 6 decisions")
    expect(tab.locator(".chart li").first).to_have_accessible_name(
        f"{datetime.fromtimestamp(now - 3 * 86_400):%Y-%m-%d}: 4 prompts"
    )
    expect(tab.locator(".causes li")).to_have_text(
        [
            '4bash pytest *Quieted by {"effects":{"check":"allow"}}',
            "1bash git reset --hardNo rule. It can lose work or data.",
        ]
    )


def test_grants_stay_live_with_the_newest_first(page, agents, session):
    page.get_by_role("link", name="Grants").click()
    shown = page.locator("#granted .grant:not(.revoked) code")
    answer(agents, session, "git push", Answer.allow("session"))
    answer(agents, agents.session("tester"), "pytest", Answer.allow("session"))
    expect(shown).to_have_text(["pytest *", "git push *"])
    expect(page.locator(".grant").first).to_contain_text("For tester")

    page.route("**/api/grants/*", lambda route: route.abort())
    button(page, "Revoke pytest *").click()
    expect(page.get_by_text("was not revoked")).to_be_visible()
    agents.system.grants.revoke(agents.system.grants.all()[-1].id)
    expect(page.get_by_text("was not revoked")).to_have_count(0)
    expect(shown).to_have_text(["git push *"])

    agents.system.grants.add("session", "bash", "make *", session_id=session.id, expires_in=600)
    expect(shown).to_have_count(2)
    session.close()
    expect(shown).to_have_count(0)


def test_the_grants_of_a_killed_agent_leave_the_list(page, agents):
    script = """
from permission_system import Answer, PermissionSystem
session = PermissionSystem(installed_plugins=False).session(ui=lambda prompt: Answer.allow("session"))
session.authorize("bash", {"command": "git push"})
input()
"""
    page.get_by_role("link", name="Grants").click()
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, cwd=agents.cwd) as agent:
        expect(page.locator(".grant")).to_have_count(1)
        agent.kill()
    expect(page.locator(".grant")).to_have_count(0)
    page.get_by_text("Of closed sessions (1)").click()
    button(page, "Revoke git push *").click()
    expect(button(page, "Revoked")).to_be_visible()


def test_the_away_switch_follows_and_sets_away_mode(page, agents):
    switch = page.get_by_role("switch", name="Away")
    switch.click()
    expect(switch).to_be_checked()
    assert agents.system.inbox.away().by == "local"
    agents.system.inbox.set_away(False, by="ada")
    expect(switch).not_to_be_checked()


def test_tenants_are_shown_apart_and_a_limited_token_sees_only_its_own(page, server, agents):
    for tenant in ("acme", "globex"):
        session = agents.session("builder", id="order-7", tenant=tenant)
        session.authorize("bash", {"command": "ls -l"})
        agents.run(session, "git push")
    expect(page.locator("#cards .tenant")).to_have_text(["acme", "globex"])
    expect(page.get_by_role("button", name="alike")).to_have_count(0)

    page.goto(f"{server.url}/#token={Tokens(agents.system.ledger).create('ada', 'approver', ['acme'])}")
    expect(page.locator("#cards .tenant")).to_have_text(["acme"])
    expect(page.locator("#sessions .tenant")).to_have_text(["acme"])
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator("#away")).to_be_hidden()
    page.goto(f"{server.url}/#history&show=decisions")
    expect(page.locator("#past .about")).to_have_text([re.compile("^tenant acme · builder .* session order-7 ")])


def test_an_empty_list_of_prompts_points_to_the_decisions(tab, server):
    tab.goto(f"{server.link}&history&search=nowhere")
    expect(tab.locator("#past-status")).to_contain_text("are under All decisions")


def test_a_remote_agent_is_not_called_a_subagent(page, server, agents):
    token = Tokens(agents.system.ledger).create("build-1", "agent", ["acme"])
    variables = {"PERMISSION_SYSTEM_SERVER": server.url, "PERMISSION_SYSTEM_TOKEN": token}
    session = agents.system.session(agents.cwd, id="nightly", agent="builder", environment=variables)
    asked = agents.run(session, "git push")
    assert not asked.prompt.from_subagent
    expect(page.locator(".group .tag")).to_have_text(["acme", "remote"])
    button(page, "For this session").click()
    assert asked.result(30)
    page.get_by_role("link", name="Grants").click()
    expect(page.locator(".grant").first).to_contain_text("session build-1:nightly of tenant acme")
    expect(page.locator(".grant").first).not_to_contain_text("subagent")
