"""The whole of `session.authorize` beside pi-permission-system, on calls that never repeat."""

import json
import os
import shutil
import statistics
import subprocess
import sysconfig
import tempfile
import time
from itertools import count
from pathlib import Path

from benchmarks.figures import Figure, beside_bare_python, median_ms
from permission_system import PermissionSystem, Policy
from support import COMMAND, PEER

KINDS = {
    "file read": lambda n: ("read", {"path": f"src/module_{n}.py"}),
    "simple command": lambda n: ("bash", {"command": f"git diff --stat HEAD~{n}"}),
    "compound command": lambda n: (
        "bash",
        {"command": f"cd src && git diff HEAD~{n} | grep -n TODO{n} | head -20 && ls -la parts/{n}; echo 'done {n}'"},
    ),
}
# Rules, whether the audit log is on, and how many times faster than the peer that must be.
TARGETS = [(20, False, 2), (20, True, 1), (200, True, 5), (2000, True, 30)]
ROUNDS = 4


def policy_of(size):
    """Everyday rules, filled up with others for commands and paths, a third of them strict."""
    bash = {
        "*": "ask",
        **{f"{name} *": "allow" for name in ("cd", "ls", "echo", "grep", "head", "git status", "git diff")},
    }
    bash |= {"git push *": "ask", "git push --force *": "deny", "rm -rf *": "deny", "sudo *": "deny"}
    path = {"*": "allow", "*.env": "deny", "*.env.*": "deny", "~/.ssh/*": "deny"}
    permission = {"*": "ask", "read": "allow", "write": "ask", "external_directory": "ask", "bash": bash, "path": path}
    for n in range(size - 20):
        rules, pattern = [(bash, f"tool{n} *"), (bash, f"git task{n} *"), (path, f"data{n}/*"), (path, f"*.k{n}")][
            n % 4
        ]
        rules[pattern] = "allow" if n % 3 else "deny"
    return {"permission": permission}


def beside_peer(project, home, size, logged, samples):
    """Both read the same file and take turns on the same calls. The first round warms them up."""
    file = home / "policy.json"
    file.write_text(json.dumps(policy_of(size) | {"permissionReviewLog": logged}))
    numbers = count()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([PEER, "time", file], cwd=project, **pipes) as peer,
        PermissionSystem() as system,
        system.session(cwd=project, ui=lambda prompt: None) as session,
    ):
        for kind, make in KINDS.items():
            ours, theirs = [], []
            for _ in range(ROUNDS + 1):
                calls = [make(next(numbers)) for _ in range(samples)]
                print(*(json.dumps({"tool": tool, "input": input}) for tool, input in calls), sep="\n", file=peer.stdin)
                peer.stdin.flush()
                theirs.append(statistics.median(json.loads(peer.stdout.readline())["ms"] for _ in calls))
                ours.append(median_ms(lambda call: session.authorize(*call), calls))
            assert session.authorize(*make(next(numbers))).resolution == "policy_allow"
            yield kind, statistics.median(ours[1:]), statistics.median(theirs[1:])


def cpu_ms(work, *arguments, **options):
    began = time.thread_time()
    work(*arguments, **options)
    return (time.thread_time() - began) * 1000


def growth(project, scale):
    policy = Policy.from_dict(policy_of(200))
    shapes = {
        "commands in a chain": lambda size: " && ".join(f"grep -n word{n} src/file{n}.py" for n in range(size)),
        "lines of a heredoc": lambda size: "cat > a.txt <<EOF\n" + "a line with $NAME in it\n" * size * 10 + "EOF",
    }
    for name, make in shapes.items():
        short, long = (
            min(cpu_ms(policy.check, "bash", {"command": make(size * scale + n)}, cwd=project) for n in range(5))
            for size in (20, 200)
        )
        yield Figure(f"ten times the {name}", "library", long, "ms", short, "a tenth as long", at_most=12)


def searches(project, scale):
    """Looking for secrets that a search would reach, beside the search itself, in copies of Python's own library."""
    sources = shutil.ignore_patterns("site-packages", "__pycache__", "*.so", "*.a", "*.pem", "*.key")
    for copy in range(min(scale, 4)):
        shutil.copytree(sysconfig.get_path("stdlib"), project / f"src/copy{copy}", ignore=sources)
    policy = Policy.from_dict({"extends": "starter"})
    for command in ["grep -rn needle .", *["rg needle ."] * bool(shutil.which("rg"))]:
        assert policy.check("bash", {"command": command}, cwd=project).action == "allow"
        looking = median_ms(lambda line: policy.check("bash", {"command": line}, cwd=project), [command] * 5)
        running = median_ms(lambda line: subprocess.run(line.split(), cwd=project, capture_output=True), [command] * 5)
        yield Figure(f"judge `{command}`", "library", looking, "ms", running, "running it", at_most=0.5)


def measure(scale):
    home = Path(os.environ["PERMISSION_SYSTEM_HOME"])
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder).resolve()
        (project / ".git").mkdir()
        (project / "src").mkdir()
        for size, logged, speedup in TARGETS:
            samples = min(100 * scale, 200) if size < 2000 else min(15 * scale, 60)
            for kind, ours, theirs in beside_peer(project, home, size, logged, samples):
                name = f"authorize a {kind}, {size:,} rules, log {'on' if logged else 'off'}"
                yield Figure(name, "library", ours * 1000, "µs", theirs * 1000, "pi", at_most=1 / speedup)
        yield from growth(project, scale)
        yield from searches(project, scale)
        (home / "policy.json").write_text(json.dumps(policy_of(20 * scale)))
        installed = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(project / "bytecode")}
        cold, bare = beside_bare_python(
            [*COMMAND, "check", "git status | head"], runs=8, cwd=project, env=installed, check=True
        )
        yield Figure("`check` from a cold start", "command line", cold, "ms", bare, "python -c pass", at_most=25)
