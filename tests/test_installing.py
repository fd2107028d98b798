"""The main job, from an installation that is nowhere near this checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

UV = [sys.executable, "-m", "uv", "--quiet"]
PACKAGED = ["pyproject.toml", "README.md", "LICENSE", "permission_system", "hookspecs", "forwarding"]


def run(*command, check=True, **options):
    quiet = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "start_new_session": True}
    result = subprocess.run(command, **quiet, **options)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def from_wheel(source):
    run(*UV, "build", "--wheel", "--python", sys.executable, source)
    return next(source.glob("dist/*.whl"))


def from_git(source):
    run("git", "init", source)
    run("git", "add", ".", cwd=source)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "--no-verify", "-m", "Copy", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [from_wheel, from_git])
def test_the_example_runs_from_an_installation_with_no_extras(package, tmp_path):
    (source := tmp_path / "source").mkdir()
    for name in PACKAGED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, source)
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
