"""The page in Firefox, under axe-core, with the real Claude Code, and through a TLS proxy on PostgreSQL."""

import json
import shutil
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from permission_system import Answer
from permission_system.inbox import models
from support import cli
from support.audit_logs import APPROVED, append, entry
from support.browser import Agents, button, card_of, ready
from support.firefox import firefox
from support.gating import policy
from support.hooks import end_residents
from support.http_proxy import Proxy, self_signed
from support.isolation import isolated
from support.ledgers import postgres
from support.mock_models import DONE, MockModel, Use
from support.server import Server

AXE = Path(sys.prefix, "agents/node_modules/axe-core/axe.min.js")
SERIOUS = """async () => {
  const { violations } = await axe.run({ resultTypes: ["violations"] });
  const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  return serious.flatMap(({ id, nodes }) => nodes.map((node) => `${id} ${node.target} ${node.failureSummary}`));
}"""
ENTER = "\ue007"
SCHEMA = {"type": "object", "properties": {"count": {"type": "integer", "minimum": 1}}, "required": ["count"]}


def test_the_main_flows_in_firefox(server, agents, session, tmp_path):
    turn = session.turn()
    with firefox(tmp_path) as page:
        page.driver.get(server.link)
        page.find("#connection", "Live")

        denied = agents.run(session, "make deploy")
        page.find(".card button", "Allow once")
        page.type("jr")
        page.type("please use staging", ENTER)
        assert denied.result(30).reason == "please use staging"

        granted = agents.run(session, "git push origin main")
        page.click(f'[data-ref="{granted.prompt.ref}"] button', "For this session")
        assert granted.result(30).resolution == "user_approved_for_session"
        assert session.authorize("bash", {"command": "git push origin topic"})

        form = agents.start(
            session.prompt, models.McpQuestion(server="cloud", message="Size?", requested_schema=SCHEMA)
        )
        page.find(".card.mcp input").send_keys("1234567890123456789")
        page.click(".card.mcp button", "Accept")
        assert form.result(30).content == {"count": 1234567890123456789}

        page.find(".agent textarea").send_keys("Mind the gap", ENTER)
        page.find(".fate", "Queued for this turn")
        turn.ack(*turn.lease())
        page.find(".fate", "Delivered")

        page.click("nav a", "Grants")
        page.click(".grant button", "Revoke")
        page.find(".grant.revoked")
        assert agents.system.grants.all() == []

        page.click("nav a", "History")
        page.click("#past-decisions")
        page.find("[name=search]").send_keys("topic")
        page.find("#past-status", "That is all: 1.")
        page.find("summary.row", "by a grant from local")
        page.click("#clear-filters")
        page.click("#past-overview")
        page.find(".causes", "git push *")

        page.click("#sign-out")
        page.find("#token")
        assert page.driver.execute_script("return localStorage.length + sessionStorage.length") == 0


def open_a_card_of_each_kind(agents, session):
    edit = {"file_path": "a.py", "old_string": "one\ntwo\n", "new_string": "one\nthree\n"}
    choice = models.AskItem(id="v", text="Which?", options=("Old", "New"))
    plan = "# Plan\n1. **Read** `a.py`\n\n> see [it](https://example.com)\n\n```\nmake\n```"
    fields = [{"key": kind, "kind": kind, "options": ["a", "b"]} for kind in ("select", "multiselect")]
    session.publish_form("deploy", "panel", [{"key": "name"}, {"key": "sure", "kind": "confirm"}, *fields])
    agents.start(session.authorize, "edit", edit)
    for question in [
        models.AskQuestion(questions=[choice]),
        models.PlanQuestion(plan=plan),
        models.RecoveryQuestion(tool="pytest", diagnosis="No database", next_action="Start it"),
        models.McpQuestion(server="cloud", message="Size?", requested_schema=SCHEMA),
        models.McpQuestion(server="cloud", message="Sign in", url="https://example.com/login"),
    ]:
        agents.ask(session, question)
    return [agents.run(session, f"git push origin {branch}\u202e") for branch in "abc"]


@pytest.mark.skipif(not AXE.exists(), reason="axe-core is not installed")
def test_axe_finds_nothing_serious_in_any_view_or_card(tab, server, agents, session):
    findings = {}

    def check(view):
        tab.evaluate(f"() => {{ if (!window.axe) {{ {AXE.read_text()} }} }}")
        for scheme in ("light", "dark"):
            tab.emulate_media(color_scheme=scheme)
            findings[view, scheme] = tab.evaluate(SERIOUS)

    append(entry(time.time() - 1 + number / 10, "pytest -q", **APPROVED) for number in range(3))
    session.turn()
    agents.system.grants.add("project", "bash", "make *", project=session.project, by="ada", expires_in=600)
    session.authorize("bash", {"command": "make"})
    agents.system.steering.steer(session.id, "Slow down", by="ada")
    *alike, settled = open_a_card_of_each_kind(agents, session)
    tab.goto(server.url)
    expect(tab.get_by_label("Token")).to_be_visible()
    check("sign-in")
    tab.goto(server.link)
    button(tab.locator(".card.mcp").first, "Accept").click()
    expect(tab.locator("[aria-invalid=true]")).to_be_visible()
    card_of(tab, settled).get_by_label("Reason for denying").fill("stays on the screen")
    agents.system.inbox.answer(settled.prompt.identity, Answer.deny("No"), by="ada")
    expect(tab.locator(".card.finished")).to_be_visible()
    expect(tab.locator(".doing a")).to_be_visible()
    check("inbox and agents")
    card_of(tab, alike[0]).click(position={"x": 300, "y": 20})
    for key in "g?":
        tab.keyboard.press(key)
        expect(tab.locator("dialog[open]")).to_be_visible()
        check(f"the dialog of {key}")
        tab.keyboard.press("Escape")
    for view, last in [
        ("history&show=prompts&period=between", "summary.row"),
        ("history&show=decisions&search=grant", "summary.row"),
        ("history&show=overview", ".panel .block"),
        ("grants", ".grant"),
    ]:
        tab.goto(f"{server.url}/#{view}")
        expect(tab.locator("#past-status")).not_to_contain_text("…")
        tab.locator(last).first.click()
        check(view)
    assert {view: found for view, found in findings.items() if found} == {}


def test_claude_code_is_steered_from_the_page(page, home, tmp_path):
    (home / "policy.json").write_text(json.dumps({"permission": {"*": "allow", "bash": {"mkdir *": "ask"}}}))
    with MockModel({"do the job": [Use("Bash", {"command": "mkdir made"})]}) as model:
        claude = isolated("claude-code", model, tmp_path)
        assert cli("install", "claude-code", env=claude.environment).returncode == 0
        with claude.start("--permission-mode", "default", "-p", "do the job") as process:
            try:
                expect(page.locator(".doing")).to_contain_text("mkdir made", timeout=60_000)
                page.get_by_label("Message to claude-code").fill("Mind the gap")
                button(page, "Send").click()
                expect(page.locator(".fate")).to_have_text("Queued for this turn")
                button(page, "Allow once").click()
                expect(page.locator(".fate")).to_have_text("Delivered")
                assert DONE in process.communicate(timeout=90)[0]
            finally:
                process.kill()
                end_residents(home)
    assert [request.text.count("Mind the gap") for request in model.requests] == [0, 1]
    assert (claude.project / "made").is_dir()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_through_a_tls_proxy_on_postgresql(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("PERMISSION_SYSTEM_LEDGER", postgres().new_database())
    with (
        Server() as server,
        Proxy(server, self_signed(tmp_path)) as proxy,
        Agents(policy(), tmp_path) as agents,
        browser.new_context(ignore_https_errors=True) as context,
    ):
        page = context.new_page()
        page.goto(f"{proxy.url}/#token={server.token}")
        expect(page.locator("#connection")).to_have_text("Live")
        asked = agents.run(agents.session("builder"), "git push")
        button(ready(card_of(page, asked)), "For this session").click()
        assert asked.result(30).decided_by == "local"
        page.get_by_role("link", name="Grants").click()
        expect(page.locator(".grant")).to_contain_text("For builder")
        secret = page.evaluate("Object.values(localStorage)[0]")
        button(page, "Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        with server.client(secret) as http:
            assert http.get("/api/me").status_code == 401
