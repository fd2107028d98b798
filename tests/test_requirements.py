"""What the product says that it needs, and what it does where that is missing."""

import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
FRAMEWORKS = ["pydantic-ai", "openai-agents", "langchain", "claude-agent-sdk", "fastmcp"]


def bounds(requirement):
    return {each.operator: each.version for each in Requirement(requirement).specifier}


def test_everything_that_users_install_has_a_floor():
    optional = [each for name, extra in EXTRAS.items() if name not in ("test", "lint", "docs") for each in extra]
    assert [each for each in [*PROJECT["dependencies"], *optional] if ">=" not in bounds(each)] == []


@pytest.mark.parametrize("requirement", [each for name in FRAMEWORKS for each in EXTRAS[name]])
def test_framework_is_capped_below_its_next_breaking_release(requirement):
    major, minor, *_ = map(int, bounds(requirement)[">="].split("."))
    assert bounds(requirement)["<"] == (f"{major + 1}" if major else f"0.{minor + 1}")


@pytest.mark.parametrize(
    ("program", "status"),
    [("from permission_system.__main__ import main; main()", 2), ("from permission_system import Policy", 1)],
)
def test_native_windows_is_told_to_use_wsl(program, status):
    command = [sys.executable, "-c", f"import sys; sys.platform = 'win32'; {program}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status
    assert "inside WSL" in done.stderr


def test_on_macos_the_dialog_opens_the_device_behind_dev_tty():
    program = """
import os, sys, psutil
from permission_system.console.terminal import Terminal
os.close(os.open(sys.argv[1], os.O_RDWR))  # it becomes the controlling terminal
sys.platform = "darwin"
terminal = Terminal.find()
print(os.ttyname(terminal.fd))
"""
    master, terminal = os.openpty()
    with open(master), open(terminal):
        command = [sys.executable, "-c", program, os.ttyname(terminal)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, start_new_session=True)
        assert done.stdout.strip() == os.ttyname(terminal)
