"""With this package and pytest installed, run `pytest docs/examples/timekeeper`."""

import time

import example_timekeeper
import pytest
from click.testing import CliRunner

from permission_system import Answer, PermissionSystem, ServiceRunner, Session
from permission_system.testing import ScriptedUI


@pytest.fixture
def permission_plugins() -> list[object]:
    return [example_timekeeper]


def test_a_prompt_that_closes_while_the_service_is_down_is_counted(
    permission_system: PermissionSystem, permission_session: Session, permission_ui: ScriptedUI
) -> None:
    with ServiceRunner(permission_system):
        pass
    permission_ui.add(Answer.allow())
    permission_session.authorize("bash", {"command": "make"})

    with ServiceRunner(permission_system):
        deadline = time.monotonic() + 60
        while not permission_system.services.state("timekeeper") and time.monotonic() < deadline:
            time.sleep(0.01)

    assert CliRunner().invoke(example_timekeeper.waited).output.split()[:2] == ["1", "prompts"]
