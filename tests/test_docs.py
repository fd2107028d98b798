"""The manual's examples run and pass a strict type check, and its links and commands exist."""

import os
import re
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import jsonc
import pytest

from permission_system import Policy
from permission_system.cli import cli
from support import ROOT
from support.tutorials import FILE_NAME, blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))

# Reading these would be half of the type checker's work, so it skips those that no example imports itself.
LARGE_LIBRARIES = {"alembic", "beartype", "cryptography", "langsmith", "openai", "psycopg", "sqlalchemy", "trio"}


def check_transcript(text):
    for line in re.findall(r"^\$ (?:\w+=\S+ )*permission-system (.*)", text, re.MULTILINE):
        words = shlex.split(line.rstrip("\\"), comments=True)
        words = list(takewhile(lambda word: word not in ("--", "|", "&&", ">"), words))
        command = cli
        while hasattr(command, "get_command") and words and not words[0].startswith("-"):
            command = command.get_command(None, words.pop(0))
            assert command, line
        options = {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= options, line


def type_errors(config, *files):
    """As a user's own run reports them: with none of our settings, and nothing about the inside of our packages."""
    imported = {name for file in files for name in re.findall(r"^\s*(?:from|import) (\w+)", file.read_text(), re.M)}
    unread = ",".join(f"{name}.*" for name in sorted(LARGE_LIBRARIES - imported))
    sections = {unread: "skip", "openai.types.responses.*": "silent"}  # the Agents SDK's own signatures use these
    config.write_text("[mypy]\n" + "".join(f"[mypy-{key}]\nfollow_imports = {how}\n" for key, how in sections.items()))
    options = ["--strict", f"--config-file={config}", "--follow-imports=silent", "--cache-dir=.mypy_cache/examples"]
    command = [sys.executable, "-m", "mypy", *options, "--no-error-summary", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return (done.stdout + done.stderr).splitlines()


@each_page
def test_examples_run(page, tmp_path):
    (user := tmp_path / "user").mkdir()
    (project := tmp_path / "project").mkdir()
    env = os.environ | {"HOME": str(user), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for prose, language, text in blocks(page):
        if page.parent.name == "tutorials" and FILE_NAME.search(prose):
            continue  # test_tutorials.py runs these files together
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


def test_the_type_checker_passes_the_examples_and_knows_our_names(tmp_path):
    """In one run, as that takes long."""
    for page in PAGES:
        stem = re.sub(r"\W", "_", str(page.relative_to(ROOT)))
        for number, (prose, language, text) in enumerate(blocks(page), 1):
            if language == "python":
                named = page.parent.name == "tutorials" and FILE_NAME.search(prose)
                (tmp_path / (named[1] if named else f"{stem}_{number}.py")).write_text(text)
    lines = ["from typing import assert_type", "import permission_system as ps"]
    for kind in ("Ask", "Plan", "Recovery", "Mcp"):
        lines += [
            f"async def put_{kind}(session: ps.Session, question: ps.{kind}Question) -> None:",
            f"    assert_type(session.prompt(question), ps.{kind}Answer)",
            f"    assert_type(await session.prompt_async(question), ps.{kind}Answer)",
        ]
    (tmp_path / "answers_follow_their_questions.py").write_text("\n".join(lines))
    (tmp_path / "misspelt.py").write_text("from permission_system import PermisionSystem\n")

    errors = type_errors(tmp_path / "mypy.ini", *tmp_path.glob("*.py"), *(ROOT / "docs/examples").rglob("*.py"))

    assert [error for error in errors if "misspelt.py" not in error] == []
    assert 'has no attribute "PermisionSystem"; maybe "PermissionSystem"' in errors[0]


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
