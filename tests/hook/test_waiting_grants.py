from support.hooks import ScriptedHost


def test_a_new_grant_answers_the_hook_that_waits_beside_claude_codes_dialog(project, approver):
    claude = ScriptedHost("claude-code", project)
    claude.shell("mkdir a", tool_use_id="1").output()
    approver.prompt()
    hook = claude.shell("mkdir a", hook_event_name="PermissionRequest")

    approver.system.grants.add("project", "bash", "mkdir *", rule="mkdir *", project=str(project))

    assert hook.output()["hookSpecificOutput"]["decision"]["behavior"] == "allow"
