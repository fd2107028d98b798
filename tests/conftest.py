import gc
import os
import signal
import sys
from importlib.util import find_spec

import pytest
from hypothesis import settings

from permission_system.ledger.database import Ledger

# Otherwise each of the thousands of processes that the tests start would compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# A shell's background job ignores Ctrl-C, and the processes that the tests start would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports every agent framework. The garbage collector need not look at those again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test, and every process it starts, gets an empty product home and no parent."""
    for name in [name for name in os.environ if name.startswith(("PERMISSION_SYSTEM_", "PI_", "TMUX"))]:
        monkeypatch.delenv(name)
    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("PERMISSION_SYSTEM_HOME", str(path))
    return path


@pytest.fixture
def existing_ledger(home):
    """For tests that start processes. One that had to create the ledger would import SQLAlchemy."""
    Ledger().close()


@pytest.fixture(autouse=True)
def skip_conditions_without_cel(monkeypatch):
    """Where the CEL library has no build, a test is skipped when it loads a rule with a condition."""
    if not find_spec("cel_expr_python"):
        monkeypatch.setattr("permission_system.policy.conditions._environment", lambda: pytest.skip("needs CEL"))


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
