"""Runs a real agent CLI with an empty environment, its own HOME, a made-up key and no network but a `MockModel`.

with MockModel(scripts) as model:
    claude = isolated("claude-code", model, tmp_path)    # skips the test if that cannot be done here
    claude.run("-p", "make a file")                      # or give `claude.launcher` to an SDK or to tmux
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from support.mock_models import PORT, URL

KEY = "made-up-key-for-a-mock-model"
_UNSHARE = ["unshare", "--user", "--map-current-user", "--keep-caps", "--net"]
_PACKAGES = Path(sys.prefix, "agents/node_modules/.bin")
_NODE_22 = Path(sys.prefix, "agents/node22/bin/node")
_NEED_NODE_22 = ("pi", "qwen")

# Runs inside the new namespace, then becomes the agent, so that a terminal sees nothing else in its foreground.
_ENTER = """
import fcntl, os, socket, struct, sys
assert [name for _, name in socket.if_nameindex()] == ["lo"]
with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
with socket.create_server(("127.0.0.1", {port})) as listener, socket.socket(socket.AF_UNIX) as door:
    door.connect({door!r})
    socket.send_fds(door, [b"."], [listener.fileno()])
kept = {{name: os.environ[name] for name in {kept!r} if name in os.environ}}
os.execve({program!r}, [{program!r}, *sys.argv[1:]], kept | {environment!r})
"""
_KEPT = ("TERM", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_AGENT_SDK_VERSION")  # set by a terminal and by the SDK

_CODEX_SETTINGS = f"""\
model = "gpt-5.5"
model_provider = "mock"
check_for_update_on_startup = false

[model_providers.mock]
name = "mock"
base_url = "{URL}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"

[notice.model_migrations]
"gpt-5.5" = "gpt-6-sol"

[analytics]
enabled = false

[features]
plugins = false
daemon_auto_start = false
enable_request_compression = false
"""
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "model": {"name": "gemini-2.5-pro"},
}
_OPENCODE_SETTINGS = {
    "model": "mock/mock",
    "provider": {
        "mock": {"npm": "@ai-sdk/anthropic", "options": {"baseURL": f"{URL}/v1", "apiKey": KEY}, "models": {"mock": {}}}
    },
}
_PI_MODELS = {
    "providers": {"mock": {"baseUrl": URL, "api": "anthropic-messages", "apiKey": KEY, "models": [{"id": "mock"}]}}
}
_QWEN_SETTINGS = {
    "security": {"auth": {"selectedType": "anthropic"}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
}
_VARIABLES = {
    "claude-code": {
        "ANTHROPIC_BASE_URL": URL,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    },
    "codex": {"MOCK_KEY": KEY},
    "gemini": {"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"},
    "opencode": {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"},
    "pi": {"PI_OFFLINE": "1"},
    "copilot": {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_TYPE": "anthropic",
        "COPILOT_PROVIDER_BASE_URL": URL,
        "COPILOT_PROVIDER_API_KEY": KEY,
        "COPILOT_MODEL": "claude-sonnet-4.5",
    },
    "qwen": {"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_MODEL": "mock"},
}


class Agent(NamedTuple):
    launcher: Path  # an executable that takes the CLI's arguments
    home: Path
    project: Path
    environment: dict

    def start(self, *arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [self.launcher, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.project, text=True, start_new_session=True, **pipes | options)

    def run(self, *arguments):
        """Run to the end, and return all that it printed."""
        with self.start(*arguments) as process:
            try:
                return process.communicate(timeout=90)[0]
            finally:
                process.kill()


def isolated(host, model, folder, **variables):
    """Prepare a host, by the name that `install` takes, under `folder`. It shares the test's product home."""
    program = _program(host)
    if not _can_isolate():
        pytest.skip("this system gives no private network namespace")
    home, project = Path(folder, "user"), Path(folder, "project")
    project.mkdir(parents=True, exist_ok=True)
    for name, text in _first_run_files(host, project).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    node = _node(host)
    environment = {
        "HOME": str(home),
        "PATH": os.pathsep.join([*([os.path.dirname(node)] if node else []), "/usr/bin", "/bin"]),
        "LANG": "C.UTF-8",
        "PERMISSION_SYSTEM_HOME": os.environ["PERMISSION_SYSTEM_HOME"],
        **_VARIABLES[host],
        **variables,
    }
    enter, launcher = Path(folder, "enter.py"), Path(folder, "launch")
    enter.write_text(
        _ENTER.format(port=PORT, door=str(model.door), kept=_KEPT, program=str(program), environment=environment)
    )
    launcher.write_text(f'#!/bin/sh\nexec {" ".join(_UNSHARE)} "{sys.executable}" -I "{enter}" "$@"\n')
    launcher.chmod(0o700)
    return Agent(launcher, home, project, environment)


def _program(host):
    if host == "claude-code":
        sdk = importlib.util.find_spec("claude_agent_sdk")
        program = Path(sdk.origin).with_name("_bundled") / "claude" if sdk else None
    else:
        program = _PACKAGES / host if _node(host) else None
    if not (program and program.exists()):
        pytest.skip(f"the {host} CLI is not installed in this environment")
    return program


@cache
def _node(host):
    node = shutil.which("node")
    if host not in _NEED_NODE_22:
        return node
    if _NODE_22.exists():
        return str(_NODE_22)
    if not node or int(subprocess.check_output([node, "--version"])[1:].split(b".")[0]) < 22:
        pytest.skip(f"{host} needs Node.js 22")
    return node


@cache
def _can_isolate():
    return bool(shutil.which("unshare")) and subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0


def _first_run_files(host, project):
    """Settings that point at the mock and answer the questions of a first interactive start."""
    if host == "codex":
        return {".codex/config.toml": f'{_CODEX_SETTINGS}\n[projects."{project}"]\ntrust_level = "trusted"\n'}
    if host == "gemini":
        return {".gemini/settings.json": json.dumps(_GEMINI_SETTINGS, indent=2)}
    if host == "opencode":
        # Before it loads any plugin it fetches this package, unless that seems to be there.
        fetched = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        files = {"opencode.json": _OPENCODE_SETTINGS, "package-lock.json": fetched, "node_modules/.keep": {}}
        return {f".config/opencode/{name}": json.dumps(content) for name, content in files.items()}
    if host == "pi":
        settings = {"defaultProvider": "mock", "defaultModel": "mock"}
        return {".pi/agent/models.json": json.dumps(_PI_MODELS), ".pi/agent/settings.json": json.dumps(settings)}
    if host == "copilot":
        return {".copilot/config.json": json.dumps({"trustedFolders": [str(project)]})}
    if host == "qwen":
        return {".qwen/settings.json": json.dumps(_QWEN_SETTINGS, indent=2)}
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
        "projects": {str(project): {"hasTrustDialogAccepted": True}},
    }
    return {".claude.json": json.dumps(state)}
