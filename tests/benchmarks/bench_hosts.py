"""A call through what `install` writes for each host, in a session whose transcript has 2 MB at the usual size."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.approver import approving
from benchmarks.figures import Figure, in_turns
from permission_system.hook.agent_host import find_host
from support import cli
from support.gating import Talker
from support.hooks import ScriptedHost, denial, end_residents

ROUNDS = 15
ALLOWED, DEFERRED, ASKED = "git status && ls src/{}", "mkdir build-{}", "deploy {}"

# How each host records what the model said. A prompt shows the last of these.
SAID = {
    "claude-code": {"type": "assistant", "message": {"content": [{"type": "text", "text": "Next"}]}},
    "codex": {"payload": {"role": "assistant", "content": [{"text": "Next"}]}},
    "gemini": {"type": "gemini", "content": "Next"},
    "copilot": {"type": "assistant.message", "data": {"content": "Next"}},
    "pi": {"message": {"role": "assistant", "content": [{"text": "Next"}]}},
    "opencode": {},  # its shim passes the text on, and no file is read
}

# Each makes `call(id, command)` as its host would, which fails unless the call may run.
SHIM_HOSTS = {
    "opencode": """
        const client = { session: { get: async () => ({ data: {} }) } };
        const hooks = await shim.PermissionSystem({ client, directory: process.cwd() });
        const call = (callID, command) =>
          hooks["tool.execute.before"]({ tool: "bash", sessionID: "opencode", callID }, { args: { command } });""",
    "pi": """
        const hooks = {};
        shim.default({ on: (name, hook) => (hooks[name] = hook) });
        const sessionManager = { getSessionId: () => "pi", getSessionFile: () => process.argv[2] };
        const ctx = { sessionManager, cwd: process.cwd(), mode: "tui", ui: { select: () => new Promise(() => {}) } };
        const call = (toolCallId, command) =>
          hooks.tool_call({ toolName: "bash", toolCallId, input: { command } }, ctx);""",
}
CALL_EACH_LINE = """
    for await (const line of (await import("node:readline")).createInterface({ input: process.stdin }))
      console.log(JSON.stringify((await call(...JSON.parse(line))) ?? null));"""


def measure(scale):
    kept = {name: os.environ[name] for name in ("PATH", "PERMISSION_SYSTEM_HOME")}  # others move a host's settings
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(patch.dict(os.environ, kept, HOME=folder, clear=True))
        (project := Path(folder, "project")).mkdir()
        (home := Path(os.environ["PERMISSION_SYSTEM_HOME"])).joinpath("policy.json").write_text(
            json.dumps({"extends": "starter", "permission": {"bash": {"deploy *": "ask"}}})
        )
        stack.callback(end_residents, home)
        answered = stack.enter_context(approving())
        for name in SAID:
            if name not in SHIM_HOSTS or shutil.which("node"):
                cli("install", name, check=True)
                yield from calls(name, project, 2 * scale, answered)


def calls(name, project, megabytes, answered):
    transcript = Path.home() / f".copilot/session-state/{name}/events.jsonl"  # only Copilot CLI's place is fixed
    transcript.parent.mkdir(parents=True)
    transcript.write_text((json.dumps({"output": "a line of output\n" * 110}) + "\n") * 500 * megabytes)

    def call(command, number):
        id = f"call-{command.split()[0]}-{number}"
        with transcript.open("a") as file:
            print(json.dumps(SAID[name] | {"call_id": id}, separators=(",", ":")), file=file)
        send(id, command.format(number))

    kinds = {"allowed by a rule": (ALLOWED, 3), "answered in the inbox": (ASKED, 10)}
    if name in ("claude-code", "codex"):
        kinds["left to the host"] = DEFERRED, 3
    answered.clear()
    with (through_shim if name in SHIM_HOSTS else through_command)(name, project, transcript) as send:
        works = [partial(call, command) for command, _ in kinds.values()]
        bare, *times = in_turns(ROUNDS, lambda _: subprocess.run([sys.executable, "-c", "pass"]), *works)
    assert len(answered) == ROUNDS + 1
    for (what, (_, most)), took in zip(kinds.items(), times, strict=True):
        label = f"{name}, {megabytes} MB of transcript: a call {what}"
        yield Figure(label, "hook", took, "ms", bare, "python -c pass", at_most=most)


@contextmanager
def through_command(name, project, transcript):
    hooks = json.loads(find_host(name).settings_file().read_text())["hooks"]

    def run(event, fields):
        handler = hooks[event][0].get("hooks", hooks[event])[0]
        options = {"input": json.dumps(fields), "cwd": project, "text": True, "shell": True}
        output = json.loads(subprocess.check_output(handler["command"], **options).splitlines()[-1])
        assert not denial(output)
        return output

    def send(id, command):
        if name == "copilot":
            call = {"sessionId": name, "cwd": str(project), "toolName": "bash", "toolArgs": {"command": command}}
            assert run("preToolUse", call)["permissionDecision"] == "allow"
            return
        call = ScriptedHost(name, project, name).shell_call(command, tool_use_id=id, transcript_path=str(transcript))
        output = run(call["hook_event_name"], call)
        if output.get("hookSpecificOutput", {}).get("permissionDecision") == "ask":  # so the host opens its dialog
            output = run("PermissionRequest", call | {"hook_event_name": "PermissionRequest"})
            assert output["hookSpecificOutput"]["decision"]["behavior"] == "allow"

    yield send


@contextmanager
def through_shim(name, project, transcript):
    def send(id, command):
        host.say([id, command])
        assert host.hear() is None

    shim = shutil.copy(find_host(name).settings_file(), Path.home() / f"{name}.mjs")
    script = f"const shim = await import(process.argv[1]); {SHIM_HOSTS[name]} {CALL_EACH_LINE}"
    with Talker(["node", "--input-type=module", "-e", script, shim, transcript], cwd=project) as host:
        yield send
