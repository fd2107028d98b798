"""Copies of this project to install from: a folder, a wheel and a git repository."""

import shutil
import subprocess
import sys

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
    return f"git+file://localhost{source}"  # the pip that comes with Python 3.11 wants a host in a named URL


def copy_project(source):
    source.mkdir()
    for name in PACKAGED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, source)
    return source
