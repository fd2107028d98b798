"""`service`, with a home of its own and stand-ins for `systemctl` and `launchctl` as the only programs on the PATH."""

import os
import plistlib
import re
import shutil
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from permission_system import config
from permission_system.cli import cli
from permission_system.server import autostart

ANALYZE = shutil.which("systemd-analyze")
ODD = "a b %h $HOME ${X} \"q\" 'r' \\n é ; <&>"

MANAGER = """#!/bin/sh
echo "$*" >> "$0.calls"
case "$*" in
  *restart*|bootstrap*) [ -e "$0.refuses" ] && { echo "No user session" >&2; exit 1; }; echo running > "$0.state";;
  *disable*|bootout*) : > "$0.state";;
  *show*) read state < "$0.state"; echo "${state:-dead}";;
  print*) read state < "$0.state" && echo "    state = $state" || exit 113;;
esac
"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    for name in ("systemctl", "launchctl"):
        (folder / name).write_text(MANAGER)
        (folder / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("HOME", str(tmp_path / ODD))
    for name in ("XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture(params=[autostart.SystemdUnit, autostart.LaunchdAgent])
def manager(request, programs, monkeypatch):
    monkeypatch.setattr(autostart, "for_this_machine", request.param)
    return request.param()


def service(*arguments):
    return CliRunner().invoke(cli, ["service", *arguments], catch_exceptions=False)


def test_it_is_installed_shown_and_removed(manager, monkeypatch):
    monkeypatch.setenv("PERMISSION_SYSTEM_LEDGER", "sqlite:///here.db")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Cannot listen" in service("install", f"--port={port}").output
    assert service("status").exit_code == 3
    token = re.search("#token=(.+)", service("install", f"--port={port}").output)[1]
    written, status = manager.file.read_text(), service("status")
    assert f"--port={port}" in written
    assert f"sqlite:///{os.getcwd()}/here.db" in written
    assert manager.file.stat().st_mode & 0o777 == 0o600
    assert (status.exit_code, status.output.splitlines()[0]) == (0, "State: running")
    assert token not in written + status.output
    assert service("uninstall").output.startswith("Stopped and removed")
    assert (manager.state(), manager.file.exists()) == ("stopped", False)
    assert service("uninstall").output == "It is not installed.\n"


def test_a_refusal_of_the_manager_leaves_nothing_behind(manager, programs):
    for name in ("systemctl", "launchctl"):
        (programs / f"{name}.refuses").touch()
    result = service("install", "--services-only")
    assert (result.exit_code, manager.file.exists()) == (1, False)
    assert "No user session" in result.output


def test_a_file_that_the_user_wrote_is_left_alone(manager):
    manager.file.parent.mkdir(parents=True)
    manager.file.write_text("mine")
    assert [service(*each).exit_code for each in (["install", "--services-only"], ["uninstall"])] == [1, 1]
    assert manager.file.read_text() == "mine"


def test_options_that_would_be_ignored_are_refused(programs):
    assert "does not go with --port" in service("install", "--services-only", "--port=1").output


def test_a_plist_keeps_text_as_text(programs):
    job = plistlib.loads(autostart.LaunchdAgent().content([f"/{ODD}/python", ODD], {"A": ODD}))
    assert (job["ProgramArguments"], job["EnvironmentVariables"]) == ([f"/{ODD}/python", ODD], {"A": ODD})
    assert "StandardOutPath" not in job


@pytest.mark.skipif(not ANALYZE, reason="systemd-analyze is not installed")
@pytest.mark.parametrize("folder", ["a b %h", ODD])
def test_systemd_reads_text_as_text(programs, tmp_path, folder):
    (python := tmp_path / "in" / folder / "python").parent.mkdir(parents=True)
    python.symlink_to(sys.executable)
    unit = tmp_path / config.systemd_unit().name
    unit.write_bytes(autostart.SystemdUnit().content([str(python), ODD], {"A": f"{ODD}\nUser=root"}))
    variables = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    verify = [ANALYZE, "--user", "--man=no", "verify", unit]
    done = subprocess.run(verify, env=variables | {"SYSTEMD_LOG_LEVEL": "debug"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"{unit}:" not in done.stderr
    assert f"Environment: A={ODD}\nUser=root\n" in done.stdout
    # systemd shows it quoted for a shell, and takes `$$` for `$` only as it starts the program.
    shown = re.search("Command Line: (.*)", done.stdout)[1]
    words = subprocess.run(["/bin/sh", "-c", f"printf '%s\\n' {shown}"], capture_output=True, text=True).stdout
    assert words.splitlines()[-2:] == [str(python).replace("$", "$$"), ODD.replace("$", "$$")]
