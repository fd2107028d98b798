"""A host's bookkeeping tool is harmless. A program's own tool of the same name may do anything."""

import pytest

from permission_system import PermissionSystem
from support.hooks import ScriptedHost, denial


@pytest.mark.parametrize("tool", ["update_plan", "complete_task", "send_inbox"])
def test_a_programs_own_tool_asks(home, tool):
    (home / "policy.json").write_text('{"extends": "starter"}')
    with PermissionSystem() as system, system.session() as session:
        assert session.authorize(tool, {"plan": "premium"}).resolution == "confirmation_unavailable"


def test_the_hosts_tool_is_allowed(home, project, approver):
    (home / "policy.json").write_text('{"extends": "strict"}')
    assert denial(ScriptedHost("gemini", project).send("BeforeTool", tool_name="complete_task", tool_input={})) is None
    assert [entry.resolution for entry in approver.audit()] == ["policy_allow"]
