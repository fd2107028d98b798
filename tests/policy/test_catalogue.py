"""The catalogue of commands: that it is well formed, and that commands get the effects in `cases/effects`.

A case is a line that holds an effect and then a command, in which ⏎ stands for a newline. They are model-labelled,
and only ever judged, never run.
"""

import re
import subprocess
from collections import Counter

import pytest

from permission_system.policy import Policy
from permission_system.policy.effects import EFFECTS, catalogue
from permission_system.policy.effects.catalogue import ENTRIES, names_in
from permission_system.policy.shell.usage import _usage
from support.policies import CASES, World


@pytest.fixture(scope="module")
def effect_of(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("catalogue"))
    subprocess.run(["git", "init", "-q"], cwd=world.cwd, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(world.home))
        policy = Policy.from_dict({"extends": "starter"})
        yield lambda command: policy.check("bash", {"command": command}, cwd=world.cwd).effect


@pytest.mark.parametrize("file", sorted((CASES / "effects").glob("*.txt")), ids=lambda file: file.stem)
def test_commands_have_their_effects(file, effect_of):
    cases = [line.split(None, 1) for line in file.read_text().splitlines() if line and not line.startswith("#")]
    assert {expected for expected, _ in cases} <= set(EFFECTS)
    found = ((expected, effect_of(command.replace("⏎", "\n")), command) for expected, command in cases)
    wrong = [f"{effect}, not {expected}: {command}" for expected, effect, command in found if effect != expected]
    assert not wrong, "\n".join(wrong)


def test_no_command_is_listed_twice():
    names = Counter(name for family in catalogue.FAMILIES for key in family.COMMANDS for name in names_in(key))
    assert [name for name, count in names.items() if count > 1] == []


def test_every_subcommand_can_be_reached():
    parents = {name.rpartition(" ")[0] for name in ENTRIES} - {""}
    assert sorted(name for name in parents if ":subcommands" not in ENTRIES.get(name, "").split()) == []


def test_every_entry_parses_and_uses_only_documented_words():
    documented = set(re.findall(r"[a-z]+", catalogue.__doc__))
    for name in ENTRIES:
        usage = _usage(name)
        options = usage.options.values()
        patterns = [*(pair for option in options for pair in option.by_value), *(sign[1:] for sign in usage.signs)]
        effects = {usage.effect, *(option.effect for option in options), *(effect for _, effect in patterns)}
        assert effects <= {None, *EFFECTS}, name
        assert {*usage.traits, *usage.roles, *(role for option in options for role in option.roles)} <= documented, name
        for pattern, _ in patterns:
            re.compile(pattern)
