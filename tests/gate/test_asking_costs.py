"""How much work an asked call takes, counted in commits and judgements."""

import asyncio

import pytest

from permission_system import Answer, hookimpl
from support.gating import PROMPTED, bash, gate


class Describer:
    """It is called once for each call that is judged from the start."""

    def __init__(self):
        self.calls = 0

    @hookimpl
    def permissions_describe_tool(self):
        self.calls += 1


def test_an_approval_takes_one_commit_each_for_its_prompt_its_answer_and_its_decision(monkeypatch):
    with gate(lambda _: Answer.allow()) as (session, _):
        session.authorize(*bash("make"))
        backend, commits = session.system.ledger.backend, []
        commit = backend.commit

        def count(cursor, to_notify, *rest):
            commits.extend([True] if to_notify else [])  # the owner's upkeep has no news for anybody
            return commit(cursor, to_notify, *rest)

        monkeypatch.setattr(backend, "commit", count)
        with session.system.stream() as stream:
            assert session.authorize(*bash("make"))
            assert len(commits) == 3
            heard = [event.channel for event in stream.read(0).events]
    assert heard == ["prompts:opened", PROMPTED, "prompts:closed", "permissions:decision"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("command", "resolution", "state"),
    [("ls", "policy_allow", None), ("rm x", "policy_deny", None), ("make", "pending", "waiting")],
)
def test_a_key_function_is_called_only_if_a_rule_asks_and_the_call_is_judged_once(command, resolution, state, is_async):
    describer = Describer()
    with gate("inbox", plugins=[describer]) as (session, _):
        authorize = session.authorize_async if is_async else session.authorize
        result = authorize(*bash(command), key=lambda: "k", wait=False)
        assert (asyncio.run(result) if is_async else result).resolution == resolution
        assert session.key_state("k") == state
        assert describer.calls == 1
