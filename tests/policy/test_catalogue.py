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
from permission_system.policy.effects.entries import BUILT_IN, mistakes_in, names_in
from support.policies import CASES, World


@pytest.fixture(scope="module")
def effect_of(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("catalogue"))
    subprocess.run(["git", "init", "-q"], cwd=world.cwd, check=True)
    (world.cwd / "app.db").touch()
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
    names = Counter(name for family in catalogue.FAMILIES.values() for key in family for name in names_in(key))
    assert [name for name, count in names.items() if count > 1] == []


def test_every_entry_passes_the_checks_that_a_plugins_must():
    entries = [(program, name) for program in BUILT_IN.values() for name in program.entries]
    assert [f"{name} {mistake}" for program, name in entries for mistake in mistakes_in(program, name)] == []


def test_every_role_and_trait_is_documented():
    assert set(re.findall(r"[a-z]+", catalogue.__doc__)) >= catalogue.ROLES | catalogue.TRAITS
