"""The manual's refund service, as a client and an approver use it."""

import runpy
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from permission_system import Answer
from support import ROOT, eventually

EXAMPLE = ROOT / "docs/examples/refunds"


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.delenv("REFUNDS_MODEL", raising=False)
    return lambda: TestClient(runpy.run_path(EXAMPLE / "refund_service.py")["app"])


def ask(service, customer, amount):
    return service.post(f"/{customer}/cases", json={"text": f"Please refund {amount}"}).json()


def reply(service, customer, case):
    return eventually(lambda: service.get(f"/{customer}/cases/{case['id']}").json()["reply"])


def test_large_refunds_outlive_a_redeploy(deploy, system):
    def answer(customer, answer):
        (prompt,) = [each for each in system.inbox.pending().items if each.tenant == customer]
        system.inbox.answer(prompt.identity, answer, by="ada")

    with deploy() as service:
        assert ask(service, "acme", 20)["reply"] == "Refunded 20."
        cases = {name: ask(service, name, amount) for name, amount in (("acme", 500), ("bolt", 600), ("core", 700))}
        assert [case["reply"] for case in cases.values()] == [None] * 3
        assert service.get(f"/bolt/cases/{cases['acme']['id']}").status_code == 404

    answer("acme", Answer.allow())
    with deploy() as service, deploy():
        assert reply(service, "acme", cases["acme"]) == "Refunded 500."
        answer("bolt", Answer.deny("not in stock"))
        assert "not in stock" in reply(service, "bolt", cases["bolt"])
        answer("core", Answer.allow())
        assert reply(service, "core", cases["core"]) == "Refunded 700."
    assert Path("payments.txt").read_text().split() == ["20", "500", "700"]
