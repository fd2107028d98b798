"""The manual's examples run, and its links and commands exist."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jsonc
import pytest

from permission_system import Policy
from permission_system.cli import cli
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def check_transcript(text):
    for line in re.findall(r"^\$ (?:\w+=\S+ )*permission-system (.*)", text, re.MULTILINE):
        words = shlex.split(re.split(r" -- | \| | && | > ", line)[0].rstrip("\\"), comments=True)
        command = cli
        while hasattr(command, "get_command") and words and not words[0].startswith("-"):
            command = command.get_command(None, words.pop(0))
            assert command, line
        options = {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= options, line


@each_page
def test_examples_run(page, tmp_path):
    (user := tmp_path / "user").mkdir()
    (project := tmp_path / "project").mkdir()
    env = os.environ | {"HOME": str(user), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, text in blocks(page):
        if language in ("python", "sh"):
            (script := tmp_path / f"example.{language}").write_text(text)
            command = [sys.executable, script] if language == "python" else ["bash", "-e", script]
            options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "start_new_session": True}
            result = subprocess.run(command, cwd=project, env=env, timeout=120, **options)
            assert result.returncode == 0, f"{text}\n{result.stdout}\n{result.stderr}"
        elif language == "json" and '"permission"' in text:
            assert Policy.from_dict(jsonc.loads(text)).revision(str(project))
        elif language == "console":
            check_transcript(text)


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
