"""Each tutorial works word for word, for a new user, from an installation that is nowhere near this checkout.

Three variables widen the run. Each is a list with spaces between its items, and every combination is tried:

    TUTORIAL_SOURCES       clone (the default), wheel, git
    TUTORIAL_INSTALLERS    uv (the default), pip; where a tutorial uses pipx, pip stands for that
    TUTORIAL_PYTHONS       interpreters; by default the one that runs the tests
"""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import platformdirs
import pytest
import uv

from support import ROOT
from support.hooks import end_residents
from support.installing import UV, copy_project, from_git, from_wheel, run
from support.tmux import Tmux, needs_tmux
from support.tutorials import Reader

pytestmark = needs_tmux

TUTORIALS = sorted((ROOT / "docs/tutorials").glob("*.md"))
REACHES_THE_INDEX = re.compile(r"PIP_.*|UV_.*(INDEX|LINKS|TLS).*|SSL_CERT_.*|.*_CA_BUNDLE|.*_proxy", re.IGNORECASE)


def chosen(variable, default):
    return os.environ.get(variable, "").split() or [default]


def install_source(kind, home, tmp_path):
    """What stands in an install command, given the extras."""
    if kind == "clone":
        copy_project(home / "permission-system")
        return lambda extras: f'"$HOME/permission-system{extras}"'
    built = {"wheel": from_wheel, "git": from_git}[kind](copy_project(tmp_path / "source"))
    return lambda extras: shlex.quote(f"{built}{extras}" if kind == "wheel" else f"permission-system{extras} @ {built}")


def new_user(home, installer, python):
    """The environment of somebody who has Python and one installer. Only the installers' caches are shared."""
    python = run(python, "-c", "import os, sys; print(os.path.realpath(sys.executable))").stdout.strip()
    programs = {"python3": [python], **{name: [shutil.which(name) or name] for name in ("git", "curl")}}
    programs |= {"uv": [uv.find_uv_bin()]} if installer == "uv" else {"pipx": [sys.executable, "-m", "pipx"]}
    (tools := home / ".local/bin").mkdir(parents=True)
    for name, command in programs.items():
        (tools / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (tools / name).chmod(0o755)
    return (
        {name: value for name, value in os.environ.items() if REACHES_THE_INDEX.fullmatch(name)}
        | {
            "HOME": str(home),
            "PATH": f"{tools}{os.pathsep}{os.defpath}",
            "LANG": "C.UTF-8",
            "PIPX_DEFAULT_PYTHON": python,
            "PIP_CACHE_DIR": platformdirs.user_cache_dir("pip"),
            "UV_PYTHON_DOWNLOADS": "never",  # uv takes the python3 on the PATH
            "UV_CACHE_DIR": run(*UV[:-1], "cache", "dir").stdout.strip(),
        }
    )


@pytest.mark.timeout(900)
@pytest.mark.parametrize("python", chosen("TUTORIAL_PYTHONS", sys.executable), ids=lambda path: Path(path).name)
@pytest.mark.parametrize("installer", chosen("TUTORIAL_INSTALLERS", "uv"))
@pytest.mark.parametrize("source", chosen("TUTORIAL_SOURCES", "clone"))
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_tutorial_works_word_for_word(page, source, installer, python, tmp_path):
    environment = new_user(home := tmp_path / "ana", installer, python)
    try:
        with Tmux() as tmux:
            Reader(tmux, environment, installer, install_source(source, home, tmp_path)).follow(page)
    finally:
        end_residents(home)


@pytest.mark.parametrize(
    ("transcript", "complaint"),
    [("$ echo one\ntwo\n", "expects this"), ("$ seq 2\n1\n", "expects this"), ("$ false\n...\n", "to succeed")],
)
def test_the_reader_notices_a_tutorial_that_is_wrong(transcript, complaint, tmp_path):
    (page := tmp_path / "wrong.md").write_text(f"```console\n{transcript}```\n")
    with Tmux() as tmux, pytest.raises(AssertionError, match=complaint):
        Reader(tmux, {"HOME": str(tmp_path), "PATH": os.defpath}, "uv", None).follow(page)
