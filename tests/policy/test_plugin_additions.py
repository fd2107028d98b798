"""Plugins that add catalogue entries and presets: installed ones, and objects that are passed in."""

import json
import site
import subprocess
import sys
import venv

import pytest

from permission_hookspecs.hooks import hookimpl
from permission_system import PermissionSystem, Policy, PolicyError
from permission_system.plugin_manager import PluginError
from permission_system.policy.offers import asked
from support import cli
from support.distributions import install_distribution
from support.hooks import ScriptedHost, denial, end_residents

ENTRIES = {
    "acme": ":subcommands",
    "acme status": "@read text* -v|--verbose",
    "acme show": "@read read*",
    "acme deploy": "@publish text* -f|--force --wipe@destroy",
    "acme eval": "@run :exact text*",
}
TEAM = {"extends": "strict", "permission": {"bash": {"make deploy *": "deny", "acme deploy --force *": "deny"}}}
EXTENDS_TEAM = {"extends": "team"}
SOURCE = """
from permission_hookspecs.hooks import hookimpl

@hookimpl
def register_effects(register):
    register({entries!r})

@hookimpl
def register_presets(register):
    register("team", {preset!r}, "The team's rules.")
"""
SUBAGENT = """
from permission_system import PermissionSystem, Policy

with PermissionSystem(Policy.from_dict({"permission": {"*": "allow"}})) as system:
    session = system.session()
    print(*(session.authorize("bash", {"command": each}).resolution for each in ("acme status", "acme deploy -f")))
"""


class Acme:
    def __init__(self, entries=ENTRIES, presets=None):
        self.entries = entries
        self.presets = {"team": TEAM} if presets is None else presets

    @hookimpl
    def register_effects(self, register):
        register(self.entries)

    @hookimpl
    def register_presets(self, register):
        for name, policy in self.presets.items():
            register(name, policy)


@pytest.fixture
def install(tmp_path, monkeypatch, request):
    def install(name="acme_plugin", entries=ENTRIES, preset=TEAM, prelude=""):
        source = prelude + SOURCE.format(entries=entries, preset=preset)
        install_distribution(tmp_path / "site", monkeypatch, request, name, {name: source})

    return install


@pytest.fixture(params=["installed", "passed in", "snapshot"])
def policy(request, install):
    if request.param == "installed":
        install()
        return Policy.from_dict(EXTENDS_TEAM)
    with PermissionSystem(Policy.from_dict(EXTENDS_TEAM), plugins=[Acme()]) as system:
        snapshot = json.loads(json.dumps(system.policy.snapshot()))
    return system.policy if request.param == "passed in" else Policy.from_snapshot(snapshot)


def check(policy, command, world):
    return policy.check("bash", {"command": command}, cwd=world.cwd)


def test_entries_and_presets_work_like_built_in_ones(world, policy):
    expected = {
        "acme status -v": ("allow", "read"),
        "timeout 5 acme status": ("allow", "read"),
        "acme status --unlisted": ("ask", "unknown"),
        "acme show .env": ("deny", "read"),
        "acme deploy": ("ask", "publish"),
        "acme deploy --wipe": ("ask", "destroy"),
        "acme deploy web -f": ("deny", "publish"),
        "make deploy": ("deny", "unknown"),
    }
    verdicts = {command: check(policy, command, world) for command in expected}
    assert {command: (each.action, each.effect) for command, each in verdicts.items()} == expected


def test_grants_are_offered_as_the_entry_says(world, policy):
    assert [ask.grant_pattern for ask in asked(check(policy, "acme eval x", world))] == ["acme eval x"]


def test_what_a_plugin_object_adds_stays_in_its_system(world):
    policy = Policy.from_dict({"extends": "strict"})
    with PermissionSystem(policy, plugins=[Acme()]) as first, PermissionSystem(policy) as second:
        actions = [check(each, "acme status", world).action for each in (first.policy, second.policy, policy)]
    assert actions == ["allow", "ask", "ask"]


def test_a_system_without_installed_plugins_has_nothing_of_theirs(world, install):
    install()
    with PermissionSystem(Policy.from_dict({"extends": "strict"}), installed_plugins=False) as system:
        assert check(system.policy, "acme status", world).effect == "unknown"


def test_a_subagent_in_another_process_is_bound_by_what_its_parents_plugins_add(world):
    with PermissionSystem(Policy.from_dict(EXTENDS_TEAM), plugins=[Acme()]) as system:
        environment = system.session(world.cwd).child_env()
        with pytest.MonkeyPatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            printed = subprocess.check_output([sys.executable, "-c", SUBAGENT], cwd=world.cwd, text=True, timeout=60)
    assert printed.split() == ["policy_allow", "policy_deny"]


def test_the_commands_know_an_installed_plugin(world, install):
    install()
    assert "The team's rules." in cli("init", "--preset", "team", cwd=world.cwd).stdout
    assert cli("check", "acme status", cwd=world.cwd).returncode == 0
    assert cli("check", "make deploy", cwd=world.cwd).returncode == 4
    assert cli("lint", cwd=world.cwd).returncode == 0


def test_the_hook_knows_an_installed_plugin(world, install, tmp_path):
    install()
    cli("init", "--preset", "team", cwd=world.cwd)
    # The resident process ignores PYTHONPATH, so it gets an environment of its own that has the plugin.
    venv.create(root := tmp_path / "venv", symlinks=True)
    [packages] = root.glob("lib/*/site-packages")
    ours = "; ".join(f"site.addsitedir({each!r})" for each in site.getsitepackages())
    (packages / "more.pth").write_text(f"{tmp_path / 'site'}\nimport site; {ours}\n")
    host = ScriptedHost("claude-code", world.cwd)
    host.command[0] = str(root / "bin/python")
    try:
        assert "acme deploy --force" in denial(host.shell("acme deploy -f").output())
    finally:
        end_residents(world.home)


def test_checking_a_built_in_command_imports_no_plugin(world, install, tmp_path):
    imported = tmp_path / "imported"
    install(prelude=f"open({str(imported)!r}, 'w').close()")
    assert cli("check", "git status", cwd=world.cwd).returncode == 0
    assert not imported.exists()


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"acme": "@raed"}, "'acme' has '@raed'"),
        ({"acme": "@read :inret"}, "'acme' has ':inret'"),
        ({"acme": "@read flie*"}, "'acme' has 'flie"),
        ({"acme": "@read -o=ouptut"}, "'acme' has '-o=ouptut'"),
        ({"acme": "@read -o|output"}, "'acme' has '-o"),
        ({"acme": "@read ~wipe"}, "'acme' has '~wipe'"),
        ({"acme": "@read ~(@destroy"}, "'acme' has a regular expression"),
        ({"acme": "-X~a@destroy"}, "'acme' tests the value of '-X'"),
        ({"acme": "script -e=>files"}, "'acme' has >files"),
        ({"acme": "", "acme a b": "@read"}, "'acme a b' needs an entry 'acme a'"),
        ({"acme,acme": ""}, "'acme' is there twice"),
        ({"acme": ["@read"]}, "'acme' must be text"),
        ({"bin/acme": "@read"}, "'bin/acme' must start with a program"),
        ({"": "@read"}, "'' must start with a program"),
        ({"rm": "@read"}, "'rm'.* built in"),
        ({"git acme": "@read"}, "'git acme'.* built in"),
        ({"python3.99": "@read"}, "'python3.99'.* built in"),
        ("acme @read", "takes a dict"),
    ],
)
def test_a_malformed_entry_is_named_with_its_plugin(entries, cause):
    with pytest.raises(PluginError, match=f"Acme.*{cause}"):
        PermissionSystem(plugins=[Acme(entries)])


@pytest.mark.parametrize(
    ("presets", "cause"),
    [
        ({"team": {"permission": {"bash": "alow"}}}, '"team".*alow'),
        ({"team": "{"}, '"team".*not valid JSON'),
        ({"team": {"permission": {1, 2}}}, '"team".*not JSON'),
        ({"team": {"yoloMode": True}}, '"team".*yoloMode'),
        ({"My Team": {}}, '"My Team".*lower-case'),
        ({"starter": {}}, "'starter'.* built in"),
        ({"startr": {}}, '"startr".*misspelling'),
    ],
)
def test_a_malformed_preset_is_named_with_its_plugin(presets, cause):
    with pytest.raises(PluginError, match=f"Acme.*{cause}"):
        PermissionSystem(plugins=[Acme(presets=presets)])


@pytest.mark.parametrize(("document", "name"), [({}, "acme"), (EXTENDS_TEAM, "team")])
def test_two_plugins_cannot_give_one_name(world, install, document, name):
    install("first_plugin")
    install("second_plugin")
    with pytest.raises(PolicyError, match=f"first_plugin and second_plugin both register '{name}'"):
        check(Policy.from_dict(document), "acme status", world)


def test_presets_cannot_extend_each_other_in_a_circle(world):
    plugin = Acme(presets={"team": {"extends": "other"}, "other": EXTENDS_TEAM})
    with PermissionSystem(Policy.from_dict(EXTENDS_TEAM), plugins=[plugin]) as system:
        policy = system.policy
    with pytest.raises(PolicyError, match="team > other > team"):
        check(policy, "ls", world)


@pytest.mark.parametrize("fault", [None, {"prelude": "import missing_module"}, {"preset": {"effects": 1}}])
def test_a_preset_whose_plugin_is_missing_or_broken_refuses_calls(world, install, fault):
    if fault:
        install(**fault)
    with PermissionSystem(Policy.from_dict(EXTENDS_TEAM | {"permission": {"*": "allow"}})) as system:
        decision = system.session(world.cwd).authorize("bash", {"command": "ls"})
    assert not decision.allowed
    assert "no preset 'team'" in decision.reason


def test_a_broken_plugin_stops_only_the_programs_that_it_might_list(world, install):
    install(entries={"acme": "@raed"})
    policy = Policy.from_dict({"permission": {"*": "allow"}})
    assert check(policy, "git status", world).action == "allow"
    with pytest.raises(PolicyError, match=r"acme_plugin.*@raed"):
        check(policy, "acme status", world)
