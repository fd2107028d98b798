"""The pytest plugin: fixtures for testing a plugin, a policy or a gated program. None applies unless a test asks.

pytest imports this in every run, so the rest of the package is imported only inside a fixture.
"""

import json
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from permission_system.session import Session
    from permission_system.system import PermissionSystem
    from permission_system.testing import EventRecorder, ScriptedUI

# These name the user's folders, and a parent, server, collector or terminal that a test must not reach.
_OUTSIDE = ("PERMISSION_SYSTEM_", "PI_", "OTEL_", "TRACEPARENT", "TMUX", "XDG_CONFIG_HOME", "XDG_STATE_HOME")


@pytest.fixture
def permission_policy() -> dict[str, Any]:
    """The contents of `policy.json`. Everything asks, until you override or parametrize this."""
    return {"permission": {"*": "ask"}}


@pytest.fixture
def permission_settings() -> dict[str, Any]:
    """The contents of `settings.json`. Override or parametrize this."""
    return {}


@pytest.fixture
def permission_plugins() -> Sequence[object]:
    """The plugins to load: none, until you override or parametrize this."""
    return ()


@pytest.fixture
def permission_home(
    permission_policy: dict[str, Any],
    permission_settings: dict[str, Any],
    tmp_path_factory: pytest.TempPathFactory,
    monkeypatch: pytest.MonkeyPatch,
) -> Path:
    """A new folder for the policy, settings, ledger and log. The test and its processes also get an empty HOME."""
    from permission_system import config

    for name in [name for name in os.environ if name.startswith(_OUTSIDE)]:
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("permissions")
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
    monkeypatch.setenv(config.HOME_VARIABLE, str(home))
    config.policy_file().write_text(json.dumps(permission_policy))
    config.settings_file().write_text(json.dumps(permission_settings))
    return home


@pytest.fixture
def permission_system(permission_home: Path, permission_plugins: Sequence[object]) -> "Iterator[PermissionSystem]":
    """A `PermissionSystem` in `permission_home`, with `permission_plugins` and no installed ones."""
    from permission_system.system import PermissionSystem

    with PermissionSystem(plugins=permission_plugins, installed_plugins=False) as system:
        yield system
        listeners = system.events.listeners()
    for listener in listeners:
        if listener.failures:  # the bus hides this from the test, even if it was an `assert`
            warnings.warn(pytest.PytestWarning(f"The listener {listener.name} raised an exception"), stacklevel=1)


@pytest.fixture
def permission_events(permission_system: "PermissionSystem") -> "EventRecorder":
    """An `EventRecorder` of every broadcast of `permission_system`."""
    from permission_system.testing import EventRecorder

    return EventRecorder(permission_system)


@pytest.fixture
def permission_ui() -> "ScriptedUI":
    """The `ScriptedUI` of `permission_session`. Give it answers with `add`."""
    from permission_system.testing import ScriptedUI

    return ScriptedUI()


@pytest.fixture
def permission_session(
    permission_system: "PermissionSystem",
    permission_events: "EventRecorder",
    permission_ui: "ScriptedUI",
    tmp_path: Path,
) -> "Iterator[Session]":
    """A session in `tmp_path` that asks `permission_ui`. `permission_events` has its events from the start."""
    with permission_system.session(tmp_path, ui=permission_ui) as session:
        yield session
