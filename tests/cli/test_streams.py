"""Every command, with a standard output that is closed, has lost its reader, or is full."""

import os
import subprocess

import pytest

from permission_system.cli import BUILT_IN
from support import COMMAND

# Those that need words to get as far as printing. `serve` never ends, and `hook` has tests of its own.
WORDS = {
    "run": ["--", "true"],
    "exec": ["--", "true"],
    "install": ["claude-code"],
    "uninstall": ["claude-code"],
    "check": ["bash", "ls"],
    "inbox": ["--json"],
    "tokens": ["list"],
    "sessions": ["--json"],
    "answer": ["0123456789ab", "allow", "--json"],
}
NAMES = [name for name in BUILT_IN if name not in ("serve", "hook")]


def run(words, redirection, folder, **options):
    return subprocess.run(
        ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, *words],
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        cwd=folder,
        env={"PATH": os.defpath, "HOME": str(folder), "PERMISSION_SYSTEM_HOME": str(folder / "home")},
        start_new_session=True,
        **options,
    )


@pytest.mark.parametrize("name", NAMES)
def test_no_command_crashes_on_a_closed_output(name, tmp_path):
    assert "Traceback" not in run([name, *WORDS.get(name, [])], ">&-", tmp_path).stderr


def test_command_works_with_all_three_streams_closed(tmp_path):
    assert run(["tokens", "create", "ada", "--role", "agent"], "<&- >&- 2>&-", tmp_path).returncode == 0
    assert "ada" in run(["tokens", "list"], "", tmp_path, stdout=subprocess.PIPE).stdout


@pytest.mark.parametrize("words", [["--help"], ["plugins"], ["serve", "--port", "0"]])
def test_output_that_lost_its_reader_ends_quietly(words, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as output:
        done = run(words, "", tmp_path, stdout=output)
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
@pytest.mark.parametrize("words", [["--help"], ["plugins"]])
def test_full_output_is_an_error_that_names_the_cause(words, tmp_path):
    done = run(words, ">/dev/full", tmp_path)
    assert (done.returncode, done.stderr) == (1, "Error: [Errno 28] No space left on device\n")
