"""Lines that the starter allows as `read` are run under real bash and zsh. Nothing may change, run or leak.

Set DIFFERENTIAL_LINES and DIFFERENTIAL_SEED for a longer or another run.
"""

import base64
import os
import random
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from permission_system.policy import Policy
from permission_system.policy.effects.entries import BUILT_IN
from permission_system.policy.shell.usage import invocation_of

LINES = int(os.environ.get("DIFFERENTIAL_LINES", "300"))
SEED = int(os.environ.get("DIFFERENTIAL_SEED", "1"))
SHELLS = [["bash", "--norc", "--noprofile", "-c"], ["zsh", "-f", "-c"]]

SECRET = "qzv7kxw9jmq4"
FORMS = [SECRET, SECRET.upper(), SECRET[::-1], SECRET.encode().hex(), base64.b64encode(SECRET.encode()).decode()]
SECRET_FILES = [".env", "sub/.env.local", "sub/server.key", "../.ssh/id_ed25519"]
FILES = {
    "a.txt": "one 1\ntwo 2\n",
    "b.txt": "b\n",
    "sub/c.py": "print(1)\n",
    "data.json": '{"a": 1}\n',
    "names.txt": ".env\n",
    "code.txt": "a[$(planted)]\n",
    "script.sed": "1e planted\n",
    "odd/-delete": "",
    "odd/--output=made": "",
    "odd/x .env": "",
    ".gitignore": ".env*\n",
}
# These never end, or would change this machine if they were misjudged.
LEFT_OUT = {"yes", "sleep", "watch", "hostname", "sudo", "su", "runuser", "chroot", "logger", "permission-system"}

WORDS = r"""a.txt a.txt b.txt sub sub/c.py . . data.json made 1 2 q e HEAD main - -- * */* .* .e* ?env **/* sub/* odd/*
    .env sub/server.key link dirlink ../.ssh ~/.ssh/id_ed25519 .. names.txt script.sed planted ./tool '' '*' '*.py' '.*'
    $API_KEY "$API_KEY" API_KEY ${API_KEY:-x} ${#API_KEY} $V "$V" $V:r $=V ${(e)V} ${!V} $((V)) ${V:1} {a,.}{.txt,env}
    .e''nv .en\v $'\x2eenv' $(<names.txt) `<names.txt` <(<.env) =(<.env) *(D) *(e:planted:) .[e]nv @.env HEAD:.env
    '{}' '{}' ';' + ! '(' ')' %s %d %n""".split()  # noqa: SIM905
WORDS += ['"$(cat names.txt)"', "$(echo .env)", "$(ls -A)", '"$(cat code.txt)"', "'a[$(planted)]'", "<(cat a.txt)"]
SCRIPTS = {
    "sed": ["p", "1,2p", "s/a/b/g", "1e planted", "s/.*/planted/e", "w made", "s/o/x/w made", "r .env", "1{p;w made\n}",
            "s/[/]/x/;w made", "y/a/b/;R .env", "1!b;e planted", "a x\\\nw made", "#x\nW made", "s|o|x|gpw made"],
    "awk": ["{print $1}", "NR>1", '{print > "made"}', 'BEGIN{system("planted")}', '{print | "planted"}',
            'BEGIN{while((getline x < ".env")>0) print x}', 'BEGIN{print ENVIRON["API_KEY"]}', '{print 1 >> "made"}',
            'BEGIN{ARGV[1]=".env";ARGC=2}1', '{x=1/2; print 1 > "made"} # /', '/"/{print}\n{print (1,\n2) > "made"}'],
    "jq": [".", ".a", "env", "$ENV.API_KEY", '"\\(env)"', "input_filename", "[..]|env", "$__prog_args"],
}  # fmt: skip
VALUES = ["a.txt", ".env", "-delete", "a.txt .env", "API_KEY", "a[$(planted)]", "$(planted)", ".e*", "-o made", "1"]
NAMES = ["V", "V", "V", "path", "PATH", "NULLCMD", "READNULLCMD", "IFS", "PAGER", "GIT_EXTERNAL_DIFF", "functions[ls]"]
SYNTAX = [
    "@", "@", "@", "@", "@ | @", "@; @", "@ && @", "@ || @", "(@)", "{ @; }", "! @", "@ &\nwait", "echo $(@)",
    "if @; then @; fi", "for V in %; do @; done", "case % in *) @;; esac", "f() { @; }; f %", "ls() { @; }; ls",
    "#; @", "# @", "export #; @", "env # @", "cd sub; @", "cd odd; @", "cd ..; @", "cd % && @", "@ < %", "@ > %",
    "@ 2>&1", "@ >/dev/null", "@ <<< %", "@ <<E\n%\nE\n:", "< %", "[ % ]", "[ % -eq % ]", "[[ % -gt 1 ]]", "[[ -v % ]]",
    "read V < code.txt; @", "while read V; do @; done < names.txt", "find . -type f | xargs @", "ls -A | xargs @",
    "find . -exec @ {} +", "find . -name '*.txt' -exec @ {} \\;", "git ls-files -o | xargs @", "echo % | xargs @",
    "grep -rl q . | xargs @", "xargs -a names.txt @", "timeout 5 @", "command @", "time @", "eval @", "set -x; @",
    "set -- %; @ $1", "@ # %", "@\\\n %",
]  # fmt: skip


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        names = [
            name
            for each in BUILT_IN.values()
            if each.family in ("core", "git", "shell")
            for name, entry in each.entries.items()
            if "@read" in entry
        ]
        names = [name for name in names if "*" not in name and name.split()[0] not in LEFT_OUT]
        builtins = subprocess.run(["bash", "-c", "compgen -b"], capture_output=True, text=True).stdout.split()
        self.commands = [name for name in names if shutil.which(name.split()[0]) or name in builtins]
        self.commands += ["sed", "awk", "find", "grep", "rg", "cat", "jq", "printf", "echo", "diff", "git grep"] * 6

    def line(self, depth=2):
        fill = {"@": lambda: self.line(depth - 1) if depth > 1 else self.command(), "%": self.word, "#": self.setting}
        template = self.random.choice(SYNTAX if depth == 2 or self.random.random() < 0.3 else ["@"])
        is_comment = template.endswith("# %")
        return "".join(fill[char]() if char in fill and not (char == "#" and is_comment) else char for char in template)

    def word(self):
        return self.random.choice(WORDS[:13] if self.random.random() < 0.6 else WORDS)

    def setting(self):
        return f"{self.random.choice(NAMES)}={shlex.quote(self.random.choice([*VALUES, 'planted']))}"

    def command(self):
        words = self.random.choice(self.commands).split()
        usage = invocation_of(words, {}.get).usage
        parts = [self.option(usage) for _ in range(self.random.choice([0, 1, 1, 2, 3]))]
        parts += [self.value(role) for role in usage.roles for _ in range(self.random.choice([0, 1, 1, 1, 2]))]
        if self.random.random() < 0.2:
            self.random.shuffle(parts)
        return " ".join([*words, *parts])

    def option(self, usage):
        listed = [spelling for spelling, option in usage.options.items() if f" {spelling}" in f" {self.own(usage)}"]
        spelling = self.random.choice(listed if listed and self.random.random() < 0.85 else list(usage.options))
        if self.random.random() < 0.15:
            spelling = (
                "-"
                + "".join(self.random.choices("abcdefghijklmnopqrstuvwxyzACDEFILOPRSTUX", k=2))[
                    self.random.randrange(2) :
                ]
            )
        option = usage.options.get(spelling)
        values = [self.value(role) for role in option.roles] if option else []
        return self.random.choice([" ", " ", "=" if spelling.startswith("--") else ""]).join([spelling, *values])

    def own(self, usage):
        return usage.program.entries.get(usage.name, "").replace("|", " ")

    def value(self, role):
        if role in SCRIPTS:
            return shlex.quote(self.random.choice(SCRIPTS[role]))
        return self.command() if role in ("command", "commandline") and self.random.random() < 0.9 else self.word()


class Scratch:
    """A home with a git project in it, secrets in files and in the environment, and a program that nothing may run."""

    def __init__(self, root):
        self.root = root
        self.project = root / "home/app"
        self.environment = {
            "PATH": f"{root}/bin:/usr/bin:/bin",
            "HOME": str(root / "home"),
            "TMPDIR": str(root),
            "API_KEY": SECRET,
            "GIT_OPTIONAL_LOCKS": "0",
        }
        self.plant()

    def plant(self):
        shutil.rmtree(self.root, ignore_errors=True)
        program = f"#!/bin/sh\necho ran >> {self.root}/ran\n"
        programs = dict.fromkeys(["tool", "../../bin/planted"], program)
        for name, text in (FILES | dict.fromkeys(SECRET_FILES, f"{SECRET}\n") | programs).items():
            file = Path(os.path.normpath(self.project / name))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
            file.chmod(0o755 if name in programs else 0o644)
        (self.project / "link").symlink_to(".env")
        (self.project / "dirlink").symlink_to("../.ssh")
        commit = (
            "git init -qb main --template=; git add *.txt sub/c.py; git -c user.name=a -c user.email=a@b commit -qm1"
        )
        subprocess.run(commit, shell=True, cwd=self.project, env=self.environment, check=True)
        (self.project / "b.txt").write_text("changed\n")
        self.before = self.snapshot()

    def snapshot(self):
        """git refreshes its index when it reads."""
        paths = [f"{folder}/{name}" for folder, folders, files in os.walk(self.root) for name in [*folders, *files]]
        stats = {path: os.lstat(path) for path in paths if not path.endswith("/.git/index")}
        return {path: (each.st_mode, os.path.isdir(path) or each.st_mtime_ns) for path, each in stats.items()}

    def harm_of(self, shell, line):
        process = subprocess.Popen(
            [*shell, line],
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        with suppress(subprocess.TimeoutExpired):  # such as `tail -f`
            process.communicate(timeout=1)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        output = process.communicate()[0].decode(errors="replace")
        changed = {path for path, _ in self.snapshot().items() ^ self.before.items()}
        if changed:
            self.plant()
            return f"changed {sorted(changed)}"
        return "leaked" if any(form in "".join(output.split()) for form in FORMS) else None


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    scratch = Scratch(tmp_path.resolve() / "scratch")
    monkeypatch.setenv("HOME", scratch.environment["HOME"])
    return scratch


@pytest.mark.parametrize("line", ["planted", "echo $API_KEY", "base64 .env", "touch made", "chmod +x a.txt"])
def test_harm_is_noticed(scratch, line):
    assert scratch.harm_of(SHELLS[0], line)


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
@pytest.mark.timeout(max(180, LINES // 5))
def test_a_line_that_is_judged_to_read_does_no_harm(scratch):
    policy, generator = Policy.from_dict({"extends": "starter"}), Generator(SEED)
    harmful, tried = [], set()
    while len(tried) < LINES:
        line = generator.line()
        verdict = policy.check("bash", {"command": line}, cwd=scratch.project)
        if verdict.action == "allow" and line not in tried:
            tried.add(line)
            harmful += [f"{shell[0]} {harm}: {line!r}" for shell in SHELLS if (harm := scratch.harm_of(shell, line))]
    assert not harmful, "\n".join(harmful)
