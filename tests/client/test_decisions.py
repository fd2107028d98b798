"""Searching the server's audit log."""

import time
from datetime import UTC, datetime

import pytest

from permission_system import Refusal
from support.audit_logs import APPROVED, append, entry
from support.serving import refusal_of


def test_the_client_pages_through_a_search_and_counts_it(client, owner):
    start = time.time() - 200
    append(entry(start + number, f"make {number}", sessionId=owner.id, **APPROVED) for number in range(130))
    conditions = {"session_id": owner.id, "prompted": True, "since": datetime.fromtimestamp(start + 9.5, UTC)}
    found = [each.value for each in client.search_decisions(**conditions)]
    assert found == [f"make {number}" for number in range(129, 9, -1)]
    assert sum(client.overview(**conditions).prompts.values()) == 120
    assert client.prompt_causes(**conditions).judged == 120
    with pytest.raises(Refusal, match="agnet"):
        client.overview(agnet="builder")


@pytest.mark.parametrize(
    "query", ["agent=x", "result=maybe", "since=soon", "until=0001-01-01T00:00", "after=1", "search=" + "x" * 501]
)
def test_a_bad_search_is_refused(server, query):
    assert refusal_of(server.http.get(f"/api/decisions/search?{query}")) == (400, "invalid_request")


def test_the_client_switches_away_mode(client):
    assert client.set_away(True).by == "local"
    assert client.away().on
    assert not client.set_away(False).on
