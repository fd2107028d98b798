"""The whole of `session.authorize` beside pi-permission-system, on calls that never repeat."""

import json
import os
import shutil
import statistics
import subprocess
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from benchmarks.figures import Figure, beside_bare_python, elapsed_ms, median_ms
from permission_system import PermissionSystem, Policy
from support import COMMAND, PEER

CODE = "def first(items, limit):\n    return [item for item in items if item.size < limit]\n\n" * 24


def command(line):
    return lambda n: ("bash", {"command": line.replace("{n}", str(n))})


# The everyday rules allow these, and they are timed at every size of policy.
KINDS = {
    "a file read": lambda n: ("read", {"path": f"src/module_{n}.py"}),
    "a simple command": command("git diff --stat HEAD~{n}"),
    "a compound command": command(
        "cd src && git diff HEAD~{n} | grep -n TODO{n} | head -20 && ls -la parts/{n}; echo 'done {n}'"
    ),
}
# The everyday rules would ask about most of these, so they are timed with `allow` as each default.
SHAPES = {
    "a write of 2 kB": lambda n: ("write", {"path": f"src/module_{n}.py", "content": CODE}),
    "an edit five folders deep": lambda n: (
        "edit",
        {"path": f"{DEEP}/module.py", "edits": [{"oldText": f"x = {n}", "newText": CODE[:200]}]},
    ),
    "an MCP call": lambda n: ("mcp", {"tool": "tracker_search", "args": json.dumps({"query": f"bug {n}"})}),
    "a denied command": command("rm -rf build{n}"),
    "quoted words": command('git commit -m "Fix the total of order {n}"'),
    "a pipe with a redirect": command("npm test -- case{n} 2>&1 | tail -20"),
    "pipes, a redirect and a substitution": command(
        "cd src && git diff -- a{n}.py | grep -n X | head -3 > o.txt; echo $(git log -{n})"
    ),
    "a heredoc": command(f"cat > notes{{n}}.txt <<'EOF'\n{CODE[:600]}\nEOF"),
    "a loop": command('for file in a{n}.py b.py c.py; do wc -l "$file"; done'),
    "variables and a wrapper": command("CI=1 timeout 30 pytest -k case{n}"),
    "`python -c`": command('python -c "import sys; print(sys.version, {n})"'),
    "a line with 20 files": command("git add " + " ".join(f"src/part{{n}}_{at}.py" for at in range(20))),
}
DEEP = "src/shop/orders/totals/rounding"
# Rules, whether the audit log is on, and how many times faster than the peer that must be. The peer logs no allowed
# call, so the same work is that with the log off.
TARGETS = [(20, False, 2), (20, True, 1), (200, True, 5), (2000, True, 30)]
RECORDED_TARGETS = [(False, 3), (True, 1)]
NOT_THE_SAME_WORK = {"a loop"}  # the peer allows a loop without looking inside it
ROUNDS = 4


def policy_of(size, default="ask"):
    """Everyday rules, filled up with others for commands and paths, a third of them strict."""
    bash = {
        "*": default,
        **{f"{name} *": "allow" for name in ("cd", "ls", "echo", "grep", "head", "git status", "git diff")},
    }
    bash |= {"git push *": "ask", "git push --force *": "deny", "rm -rf *": "deny", "sudo *": "deny"}
    path = {"*": "allow", "*.env": "deny", "*.env.*": "deny", "~/.ssh/*": "deny"}
    permission = {"*": default, "read": "allow", "write": default, "external_directory": default}
    permission |= {"bash": bash, "path": path}
    for n in range(size - 20):
        rules, pattern = [(bash, f"tool{n} *"), (bash, f"git task{n} *"), (path, f"data{n}/*"), (path, f"*.k{n}")][
            n % 4
        ]
        rules[pattern] = "allow" if n % 3 else "deny"
    return {"permission": permission}


@contextmanager
def new_project():
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder).resolve()
        subprocess.run(["git", "init", "--quiet", project], check=True)
        (project / DEEP).mkdir(parents=True)
        (project / DEEP / "module.py").write_text(CODE)
        yield project


@contextmanager
def beside_peer(project, policy):
    """Both read the same file. Yields our session, and a function that gives the calls to each in turn.

    That returns two lists of milliseconds: ours and the peer's. Calls are judged, and never run.
    """
    file = Path(os.environ["PERMISSION_SYSTEM_HOME"]) / "policy.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(policy))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([PEER, "time", file], cwd=project, **pipes) as peer,
        PermissionSystem() as system,
        system.session(cwd=project) as session,
    ):

        def times(calls):
            print(*(json.dumps({"tool": tool, "input": input}) for tool, input in calls), sep="\n", file=peer.stdin)
            peer.stdin.flush()
            theirs = [json.loads(peer.stdout.readline())["ms"] for _ in calls]
            return [elapsed_ms(session.authorize, *call) for call in calls], theirs

        yield session, times


def by_kind(project, policy, kinds, samples):
    """The median microseconds of each kind of call: ours and the peer's. The first round warms both up."""
    numbers = count()
    with beside_peer(project, policy) as (session, times):
        for kind, make in kinds.items():
            rounds = [times([make(next(numbers)) for _ in range(samples)]) for _ in range(ROUNDS + 1)]
            assert session.authorize(*make(next(numbers))).decided_by == "policy"
            sides = zip(*rounds[1:], strict=True)
            yield kind, *(statistics.median(map(statistics.median, side)) * 1000 for side in sides)


def recorded_commands(calls):
    """The median shell command among recorded calls, each of which is a dict with `tool`, `input` and `cwd`.

    A command is timed once, in an empty repository that stands for its `cwd`, with `allow` as each default.
    """
    with new_project() as project:
        shell = (call for call in calls if call["tool"].lower() == "bash" and "command" in call["input"])
        lines = dict.fromkeys(str(call["input"]["command"]).replace(call["cwd"], str(project)) for call in shell)
        if not (timed := [("bash", {"command": line}) for line in lines]):
            return
        for logged, speedup in RECORDED_TARGETS:
            with beside_peer(project, policy_of(20, "allow") | {"permissionReviewLog": logged}) as (_, times):
                for n in range(100):
                    times([make(n) for make in (KINDS | SHAPES).values()])
                batches = [times(timed[start : start + 100]) for start in range(0, len(timed), 100)]
            ours, theirs = (statistics.median(chain(*side)) * 1000 for side in zip(*batches, strict=True))
            name = (
                f"authorize the median of {len(timed):,} recorded commands, 20 rules, log {'on' if logged else 'off'}"
            )
            yield Figure(name, "library", ours, "µs", theirs, "pi", at_most=1 / speedup)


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
    with new_project() as project:
        for size, logged, speedup in TARGETS:
            samples = min(100 * scale, 200) if size < 2000 else min(15 * scale, 60)
            for default, kinds in [("ask", KINDS), *[("allow", SHAPES)] * (size == 20)]:
                policy = policy_of(size, default) | {"permissionReviewLog": logged}
                for kind, ours, theirs in by_kind(project, policy, kinds, samples):
                    name = f"authorize {kind}, {size:,} rules, log {'on' if logged else 'off'}"
                    at_most = None if kind in NOT_THE_SAME_WORK else 1 / speedup
                    yield Figure(name, "library", ours, "µs", theirs, "pi", at_most=at_most)
        yield from growth(project, scale)
        yield from searches(project, scale)
        (home / "policy.json").write_text(json.dumps(policy_of(20 * scale)))
        installed = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(project / "bytecode")}
        cold, bare = beside_bare_python(
            [*COMMAND, "check", "git status | head"], runs=8, cwd=project, env=installed, check=True
        )
        yield Figure("`check` from a cold start", "command line", cold, "ms", bare, "python -c pass", at_most=25)
