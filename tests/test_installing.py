"""The main job, from an installation that is nowhere near this checkout."""

import shutil
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.installing import UV, copy_project, from_git, from_wheel, run


@pytest.mark.parametrize("package", [from_wheel, from_git])
def test_the_example_runs_from_an_installation_with_no_extras(package, tmp_path):
    source = copy_project(tmp_path / "source")
    examples = shutil.copytree(ROOT / "docs/examples", tmp_path / "examples")
    python = tmp_path / "venv/bin/python"
    run(*UV, "venv", "--python", sys.executable, tmp_path / "venv")
    run(*UV, "pip", "install", "--python", python, package(source), examples / "notifier")
    shutil.rmtree(source)

    shown = run(python, examples / "subagents/demo.py", cwd=tmp_path).stdout
    assert "policy_deny" in shown and "confirmation_unavailable" in shown

    command = python.with_name("permission-system")
    assert "serve" in run(command, "--help").stdout
    assert "pip install '.[server]'" in run(command, "serve", check=False).stderr
    hold = "import os, permission_system as p; p.PermissionSystem().terminals.hold(os.openpty()[0])"
    assert "pip install '.[pty]'" in run(python, "-c", hold, check=False, cwd=tmp_path).stderr
    (installed,) = Path(tmp_path, "venv/lib").glob("*/site-packages")
    assert len(list(installed.glob("permission_*/py.typed"))) == 3
    assert (installed / "permission_system/server/page/index.html").exists()
