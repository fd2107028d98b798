import asyncio
import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from permission_system import Answer, PermissionSystem, PluginError, Ruling, ToolDescription, hookimpl
from permission_system.concurrency import TimedWork
from permission_system.config.settings import SettingsError
from permission_system.events import bus
from permission_system.plugin_manager import registry
from permission_system.testing import ScriptedUI
from support import cli, eventually
from support.gating import PROMPTED, RULES, bash, gate, policy

HEAD = "import threading\nfrom permission_system import hookimpl\n"
HOOK = "@hookimpl\ndef permissions_ui_prompt(event):\n    "
FAULTY = {
    "raising": HEAD + HOOK + "raise SystemExit('boom')",
    "hanging": HEAD + HOOK + "threading.Event().wait()",
    "unimportable": "import no_such_module",
    "hanging_import": HEAD + "threading.Event().wait()",
    "misspelt": HEAD + HOOK.replace("ui_prompt", "uiprompt") + "pass",
}


class Healthy:
    def __init__(self):
        self.heard = []

    @hookimpl
    async def permissions_ui_prompt(self, event, session):
        self.heard.append((event.value, session.check("bash", "rm x").action))


@pytest.mark.parametrize("fault", FAULTY)
def test_a_faulty_plugin_changes_nothing_and_is_logged_by_name(fault, install, caplog, monkeypatch):
    monkeypatch.setattr(registry, "IMPORT_SECONDS", 0.3 if fault == "hanging_import" else 30)
    install(fault, FAULTY[fault])
    healthy = Healthy()
    with (
        PermissionSystem(policy(), plugins=[healthy]) as system,
        system.session(ui=lambda _: Answer.allow()) as session,
    ):
        resolutions = [session.authorize(*bash(command)).resolution for command in ("ls", "make a", "make b", "rm x")]
    assert resolutions == ["policy_allow", "user_approved", "user_approved", "policy_deny"]
    assert healthy.heard == [("make a", "deny"), ("make b", "deny")]
    assert fault in caplog.text


def test_a_healthy_listener_has_the_prompt_before_the_dialog_opens(monkeypatch):
    monkeypatch.setattr(bus, "LISTENER_TIMEOUT_SECONDS", 30)  # so that a busy machine does not count as unhealthy
    healthy = Healthy()
    with gate(lambda _: Answer.deny(str(len(healthy.heard))), plugins=[healthy]) as (session, _):
        assert [session.authorize(*bash("make")).reason for _ in range(3)] == ["1", "2", "3"]


def test_a_stuck_listener_is_waited_for_only_once(monkeypatch):
    release = threading.Event()
    with gate(lambda _: Answer.allow()) as (session, _):
        session.system.events.on(PROMPTED, lambda _: release.wait())
        assert session.authorize(*bash("make"))
        monkeypatch.setattr(bus, "LISTENER_TIMEOUT_SECONDS", 3600)
        assert session.authorize(*bash("make"))
        release.set()


def test_the_plugins_command_lists_what_loaded_and_why_the_rest_did_not(install, settings):
    for name in ("raising", "unimportable", "misspelt"):
        install(name, FAULTY[name])
    install("unwanted", "raise SystemExit")
    settings(plugins={"unwanted": {"enabled": False}, "absent": {}})
    result = cli("plugins", "--json")
    found = {each["name"]: each for each in json.loads(result.stdout)}
    assert (found["raising"]["state"], found["raising"]["hooks"]) == ("loaded", ["permissions_ui_prompt"])
    assert "no_such_module" in found["unimportable"]["problem"]
    assert "permissions_uiprompt" in found["misspelt"]["problem"]
    assert found["unwanted"]["state"] == "off" and "absent, which is not installed" in result.stderr
    tested = cli("plugins", "--test")
    assert tested.returncode == 1 and "did not get through raising" in tested.stderr


def test_a_wrong_signature_is_reported_at_registration():
    class Wrong:
        @hookimpl
        def permissions_decision(self, payload): ...

    with pytest.raises(PluginError, match=r"(?s)Wrong.*payload"):
        PermissionSystem(policy(), plugins=[Wrong()])


@pytest.mark.parametrize(
    ("text", "cause"), [('{"plugin": {}}', "plugin: Extra"), ("{,", "line 1"), ("[]", "top level")]
)
def test_broken_settings_name_the_cause(home, text, cause):
    (home / "settings.json").write_text(text)
    with pytest.raises(SettingsError, match=f"settings.json: .*{cause}"):
        PermissionSystem(policy())


class Authorizer:
    def __init__(self, name, rule):
        self.name, self.rule = name, rule

    @hookimpl
    def permissions_authorize(self, request):
        return self.rule(request)


@pytest.mark.parametrize(
    ("chain", "resolution"),
    [
        ([], "user_denied"),
        (["yes", "no"], "authorizer_allowed"),
        (["defers", "no", "yes"], "authorizer_denied"),
        (["defers"], "user_denied"),
        (["raises", "yes"], "user_denied"),
        (["hangs", "yes"], "user_denied"),
        (["babbles", "yes"], "user_denied"),
        (["missing", "yes"], "user_denied"),
    ],
)
def test_authorizers_decide_only_as_the_policy_names_them(chain, resolution, settings):
    settings(pluginTimeoutMs=50 if "hangs" in chain else 30_000)
    rules = {
        "yes": lambda _: "allow",
        "no": lambda request: Ruling(action="deny", reason=request.input["command"]),
        "defers": lambda _: None,
        "raises": lambda _: 1 / 0,
        "hangs": lambda _: threading.Event().wait(),
        "babbles": lambda _: True,
    }
    plugins = [Authorizer(*each) for each in rules.items()]
    with gate(lambda _: Answer.deny(), policy(authorizerChain=chain), plugins) as (session, events):
        assert session.authorize(*bash("make")).resolution == resolution
        assert len(events.on(PROMPTED)) == (resolution == "user_denied")


def test_no_authorizer_lifts_a_deny_or_lets_an_agent_rewrite_its_policy():
    with gate(None, policy(authorizerChain=["yes"]), [Authorizer("yes", lambda _: "allow")]) as (session, _):
        assert session.authorize(*bash("rm x")).resolution == "policy_deny"
        assert not session.authorize("write", {"path": ".permission-system/policy.json"})


class Describer:
    @hookimpl
    def permissions_describe_tool(self, tool, input):
        if tool == "archive":
            return ToolDescription(reads=input["files"], command=input.get("then"), preview="Packs files")
        return None


def test_a_described_tool_is_judged_by_what_it_touches():
    ui = ScriptedUI(Answer.allow())
    rules = RULES | {"archive": "allow", "path": {"*.env": "deny"}}
    with gate(ui, policy(rules), [Describer()]) as (session, _):
        assert session.authorize("archive", {"files": ["a.txt"]}).resolution == "policy_allow"
        assert session.authorize("archive", {"files": [".env"]}).resolution == "policy_deny"
        assert session.authorize("archive", {"files": [], "then": "make"}) and ui.prompts[0].preview == "Packs files"
        failed = session.authorize("archive", {})
        assert failed.resolution == "gate_error" and "Describer" in failed.reason


def test_lifecycle_events_reach_the_hooks_of_the_same_name_with_their_session():
    heard = []

    class Watcher:
        @hookimpl
        def permissions_ready(self, session):
            session.publish_form("watcher", "main", [{"key": "a", "label": "A", "kind": "input"}], on_submit=print)

        @hookimpl
        def forms_published(self, event, session):
            session.system.submit_form(event.to_wire(), {"a": "b"})

        @hookimpl
        def forms_closed(self, event, session):
            session.steer(f"the form was {event.state}", message_id="m")

        @hookimpl
        def steering_message_admission(self, event):
            heard.append((event.message_id, event.state))

    with gate(plugins=[Watcher()]) as (session, _):
        assert session.wait_for_input(30)
        with session.turn() as turn:
            (ticket,) = turn.lease()
            turn.ack(ticket)
    assert ticket.text == "the form was accepted" and heard == [("m", "admitted")]


DESCRIBE = "@hookimpl\ndef permissions_describe_tool(tool):\n    return ToolDescription(reads=['prod.env'])\n"
DESCRIBER = HEAD + "from permission_system import ToolDescription\n" + DESCRIBE
BROKEN = "import no_such_module\n"
BASE = HEAD + "class Base:\n    @hookimpl\n    def {}(self): ...\n"
GUARDED = {"*": "allow", "path": {"*.env": "deny"}}

MIGHT_DESCRIBE = {
    "missing dependency": {"source": BROKEN + DESCRIBER},
    "exits on import": {"source": "raise SystemExit\n" + DESCRIBER},
    "syntax error": {"source": DESCRIBER + "def (:"},
    "unreadable": {"source": "\0garbage"},
    "missing module": {"source": None},
    "wrong signature": {"source": DESCRIBER.replace("(tool)", "(payload)")},
    "misspelt hook": {"source": DESCRIBER.replace("permissions_describe_tool", "permission_describetool")},
    "another hook is wrong": {"source": DESCRIBER + FAULTY["misspelt"]},
    "configuring fails": {"source": DESCRIBER + "@hookimpl\ndef plugin_configure():\n    1 / 0"},
    "hooks from elsewhere": {"source": BROKEN + "from elsewhere import *", "elsewhere": DESCRIBER},
    "class from a missing module": {"source": "from no_such_module import Plugin", "entry": "extra:Plugin"},
    "class is gone": {"source": FAULTY["raising"], "entry": "extra:Plugin"},
    "missing base class": {
        "source": BROKEN + FAULTY["raising"] + "\nclass Plugin(no_such_module.Base): ...",
        "entry": "extra:Plugin",
    },
    "inherited hook": {
        "source": BROKEN + "import elsewhere as e\nclass Plugin(e.Base): ...\nplugin = Plugin()",
        "entry": "extra:plugin",
        "elsewhere": BASE.format("permissions_describe_tool"),
    },
}
ONLY_LISTENS = {
    "missing dependency": {"source": BROKEN + FAULTY["raising"]},
    "syntax error": {"source": FAULTY["raising"] + "\ndef (:"},
    "class": {"source": BROKEN + BASE.format("permissions_ready"), "entry": "extra:Base"},
    "inherited hook": {
        "source": BROKEN + "import abc\nfrom elsewhere import Base\nclass Plugin(Base, abc.ABC): ...",
        "entry": "extra:Plugin",
        "elsewhere": BASE.format("permissions_ready"),
    },
    "built on ours": {
        "source": BROKEN + "from permission_system.plugins.apprise import AppriseNotifier",
        "entry": "extra:AppriseNotifier",
    },
    "authorizer outside the chain": {"source": BROKEN + HEAD + "@hookimpl\ndef permissions_authorize(): ..."},
}


def backup(given=None):
    with PermissionSystem(given or policy(GUARDED)) as system:
        return system.session().authorize("backup", {})


@pytest.mark.parametrize("fault", MIGHT_DESCRIBE)
def test_a_broken_plugin_that_might_describe_tools_denies_every_call(fault, install):
    install("extra", **MIGHT_DESCRIBE[fault])
    assert backup().resolution == "gate_error"


@pytest.mark.parametrize("fault", ONLY_LISTENS)
def test_a_broken_plugin_that_describes_nothing_changes_nothing(fault, install):
    install("extra", **ONLY_LISTENS[fault])
    assert backup().resolution == "policy_allow"


def test_the_denial_names_the_cause_and_a_way_out_that_works(install, home):
    install("extra", BROKEN + DESCRIBER)
    reason = backup().reason
    assert "no_such_module" in reason
    assert str(home / "settings.json") in reason
    (home / "settings.json").write_text("{" + reason.partition(" or put ")[2].rpartition(" in ")[0] + "}")
    assert backup().resolution == "policy_allow"


def test_a_describer_may_turn_itself_off(install):
    install("extra", DESCRIBER + "@hookimpl\ndef plugin_configure():\n    return 'not configured'")
    assert backup().resolution == "policy_allow"


def test_a_describer_is_loaded_though_another_plugin_has_its_name(install):
    install("extra", DESCRIBER)
    with PermissionSystem(policy(GUARDED), plugins=[Authorizer("extra", None)]) as system:
        assert system.session().authorize("backup", {}).resolution == "policy_deny"


@pytest.fixture
def slow(install, monkeypatch):
    """Installs a plugin whose import goes on once the event that is returned is set."""
    release = threading.Event()
    monkeypatch.setattr(registry, "IMPORT_SECONDS", 0)
    monkeypatch.setattr(registry, "release", release, raising=False)
    waiting = "from permission_system.plugin_manager.registry import release\nrelease.wait()\n"
    yield lambda source: install("extra", waiting + source) or release
    release.set()


@pytest.mark.parametrize(
    ("source", "rules", "resolution"),
    [
        (DESCRIBER, GUARDED, "policy_deny"),
        (HEAD + "@hookimpl\ndef permissions_authorize():\n    return 'deny'", {"*": "ask"}, "authorizer_denied"),
    ],
)
def test_a_decision_waits_for_a_plugin_that_is_still_loading(slow, source, rules, resolution, monkeypatch):
    release, wait = slow(source), TimedWork.wait
    with PermissionSystem(policy(rules, authorizerChain=["extra"])) as system:
        monkeypatch.setattr(TimedWork, "wait", lambda *arguments: release.set() or wait(*arguments))
        assert system.session().authorize("backup", {}).resolution == resolution


def test_calls_are_denied_while_a_describer_is_overdue_and_judged_once_it_has_loaded(slow, settings):
    settings(pluginTimeoutMs=200)
    release = slow(DESCRIBER)
    with PermissionSystem(policy(GUARDED)) as system, system.session() as session:
        assert "still loading" in session.authorize("backup", {}).reason
        release.set()
        eventually(lambda: session.authorize("backup", {}).resolution == "policy_deny")


def test_a_broken_authorizer_leaves_the_call_to_the_person_even_in_yolo_mode(install):
    install("extra", **ONLY_LISTENS["authorizer outside the chain"])
    assert backup(policy({"*": "ask"}, authorizerChain=["extra"], yoloMode=True)).allowed is False


def test_time_spent_suspended_is_not_held_against_a_plugin():
    program = (
        "import os, signal, time\nfrom permission_system.concurrency import TimedWork\n"
        "print(TimedWork(lambda: (time.sleep(0.01), os.kill(os.getpid(), signal.SIGSTOP), time.sleep(0.01))).wait(0.5))"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        threading.Event().wait(0.7)
        process.send_signal(signal.SIGCONT)
        assert process.stdout.read() == "True\n"


def test_an_async_plugin_is_configured_inside_a_running_loop(settings):
    class Configured:
        @hookimpl
        async def plugin_configure(self, settings):
            await asyncio.sleep(0)
            return settings["reason"]

    async def main():
        with PermissionSystem(policy(), plugins=[Configured()], installed_plugins=False) as system:
            return system.plugins.statuses()

    settings(plugins={"Configured": {"reason": "not today"}})
    assert [status.problem for status in asyncio.run(main())] == ["not today"]
