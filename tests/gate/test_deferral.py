"""The gate's part in leaving a call to the host."""

import pytest

from permission_system import PermissionSystem, Policy, hookimpl
from permission_system.gate.deferral import Deferral

MKDIR = "bash", {"command": "mkdir a"}


class Reviewer:
    name = "reviewer"

    def __init__(self, ruling):
        self.ruling, self.calls = ruling, 0

    @hookimpl
    def permissions_authorize(self):
        self.calls += 1
        if isinstance(self.ruling, Exception):
            raise self.ruling
        return self.ruling


def reviewed_by(reviewer):
    policy = Policy.from_dict({"extends": "starter", "authorizerChain": ["reviewer"]})
    return PermissionSystem(policy, plugins=[reviewer])


def test_defer_asks_without_a_host(tmp_path):
    with PermissionSystem() as system:
        assert system.session(tmp_path).authorize(*MKDIR).resolution == "confirmation_unavailable"


def test_leaving_a_call_to_the_host_neither_allows_it_nor_opens_the_ledger(tmp_path):
    with PermissionSystem() as system:
        session = system.session(tmp_path)
        decision = session.authorize(*MKDIR, deferral=Deferral())

        assert (decision.resolution, decision.allowed) == ("left_to_host", False)
        assert not session.system.has_ledger()


@pytest.mark.parametrize("as_subagent", [False, True])
@pytest.mark.parametrize(
    ("ruling", "resolution"),
    [
        ("deny", "authorizer_denied"),
        ("allow", "left_to_host"),
        ("defer", "left_to_host"),
        (RuntimeError("broken"), "confirmation_unavailable"),
    ],
)
def test_an_authorizer_can_deny_before_the_host_decides(ruling, resolution, as_subagent, tmp_path):
    with reviewed_by(Reviewer(ruling)) as system:
        session = system.session(tmp_path)
        session = session.child("helper") if as_subagent else session
        assert session.authorize(*MKDIR, deferral=Deferral()).resolution == resolution


def test_an_authorizers_allow_answers_the_hosts_prompt_without_a_second_review(tmp_path):
    with reviewed_by(reviewer := Reviewer("allow")) as system:
        session, deferral = system.session(tmp_path), Deferral()
        session.authorize(*MKDIR, deferral=deferral)
        deferral.host_asks = True

        assert session.authorize(*MKDIR, deferral=deferral).resolution == "authorizer_allowed"
        assert reviewer.calls == 1
