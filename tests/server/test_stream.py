"""`GET /api/stream`, the stream across processes."""

import json
from contextlib import contextmanager

import pytest

from permission_system import Answer
from support.gating import DECIDED, bash, gate
from support.serving import refusal_of, remote_environment, remote_system


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


@contextmanager
def frames(server, **options):
    """Yields the data of each event that follows `ready`."""
    with server.http.stream("GET", "/api/stream", **options) as reply:
        data = (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))
        assert list(next(data)) == ["cursor"]
        yield data


def test_it_carries_every_kind_of_decision_once_and_resumes(server, owner):
    only_decisions = {"channel": DECIDED}
    remote = remote_environment(server.url, owner.token("agent")[1])
    with frames(server, params=only_decisions) as stream, gate(ui=lambda _: Answer.allow()) as (session, _):
        session.authorize(*bash("ls 1"))
        heard = [next(stream)]
        session.authorize(*bash("git push"))
        with remote_system() as system:
            system.session(environment=remote).authorize(*bash("terraform destroy x"))
        session.authorize(*bash("ls 2"))
        heard += [next(stream) for _ in range(3)]
    assert [each["payload"]["value"] for each in heard] == ["ls 1", "git push", "terraform destroy x", "ls 2"]
    with frames(server, params=only_decisions, headers={"Last-Event-ID": heard[0]["cursor"]}) as stream:
        assert [next(stream) for _ in range(3)] == heard[1:]


def test_an_agent_cannot_hear_it(server, owner):
    assert refusal_of(server.http.get("/api/stream", headers=bearer(owner.token("agent")[1]))) == (403, "forbidden")


def test_nothing_reaches_a_token_after_it_is_revoked(server, owner):
    name, secret = owner.token("approver")
    with frames(server, headers=bearer(secret)) as stream:
        owner.tokens.revoke(name)
        with gate() as (session, _):
            session.authorize(*bash("ls 1"))
        assert list(stream) == []


@pytest.mark.parametrize("query", [{"after": "41"}, {"channel": "prompts:opend"}])
def test_bad_input_is_refused(server, query):
    assert refusal_of(server.http.get("/api/stream", params=query))[1] == "invalid_request"
