"""Run the example, the tests, the benchmarks or the manual's build: dev.py demo|test|bench|docs [ARGUMENTS].

It needs nothing but Python. The first run installs what it needs into .venv.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin/python"
NOTIFIER = ROOT / "docs/examples/notifier"

WORKERS = min(2 * (os.cpu_count() or 1), 6)  # more than one for each core, since many tests wait for other processes

JOBS = {
    "demo": ("", ["docs/examples/subagents/demo.py"]),
    "test": ("[test]", ["-m", "pytest", "-q", "-ra", "-n", str(WORKERS), "--dist", "worksteal"]),
    "bench": ("[test]", ["tests/benchmarks/run.py"]),
    "docs": ("[docs]", ["-m", "mkdocs", "build", "--strict"]),
}


def install(extras: str) -> None:
    inputs = [ROOT / "pyproject.toml", NOTIFIER / "pyproject.toml", NOTIFIER / "example_notifier.py"]
    digest = hashlib.sha256(b"".join([extras.encode(), *(path.read_bytes() for path in inputs)])).hexdigest()
    stamp = VENV / f"installed-{digest[:16]}"
    if stamp.exists():
        return
    print("Installing into .venv ...", file=sys.stderr)
    if not (VENV / "bin/pip").exists():
        venv.create(VENV, with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    if subprocess.run([*pip, "--editable", f"{ROOT}{extras}", NOTIFIER]).returncode:
        sys.exit("The installation failed; pip's message is above.")
    stamp.touch()


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this script runs before anything checks the version
        sys.exit("permission-system needs Python 3.11 or later.")
    if sys.platform == "win32":
        sys.exit("permission-system does not run on native Windows. Use it inside WSL (`wsl --install`).")
    job, *arguments = sys.argv[1:] or [""]
    if job not in JOBS:
        sys.exit(__doc__)
    extras, command = JOBS[job]
    install(extras)
    os.chdir(ROOT)
    os.environ["PATH"] = f"{PYTHON.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # pip compiled nothing, since most of it is never imported
    os.environ["NO_MKDOCS_2_WARNING"] = "1"
    os.execv(PYTHON, [str(PYTHON), *command, *arguments])


if __name__ == "__main__":
    main()
