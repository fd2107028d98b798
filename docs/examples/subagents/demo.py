"""Watch two subagents work in a throw-away folder, under `permission-system run`.

python docs/examples/subagents/demo.py
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.metadata import entry_points
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMMAND = [sys.executable, "-m", "permission_system"]
PLUGIN = "example-notifier"

PRICES = '''\
# TODO: round to whole cents


def discounted(price, percent):
    """
    >>> discounted(80, 25)
    60.0
    """
    return price * percent / 100
'''
FILES = {"prices.py": PRICES, ".env": "SHOP_PASSWORD=made-up\n", "debug.log": "left over from last week\n"}
MEANINGS = {
    "policy_allow": "allowed by a rule",
    "policy_deny": "denied by a rule",
    "user_approved": "allowed by you",
    "user_denied": "denied by you",
    "confirmation_unavailable": "refused, as there was no terminal to ask on",
}


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="demo-") as temporary:
        home, shop, told = (Path(temporary).resolve() / name for name in ("home", "shop", "told.log"))
        home.mkdir()
        shop.mkdir()
        for name, text in FILES.items():
            (shop / name).write_text(text)
        (home / "policy.json").write_text((HERE / "policy.json").read_text())
        (home / "settings.json").write_text(json.dumps({"plugins": {PLUGIN: {"file": str(told)}}}))
        variables = {
            key: value for key, value in os.environ.items() if not key.startswith(("PERMISSION_SYSTEM_", "PI_"))
        }
        variables["PERMISSION_SYSTEM_HOME"] = str(home)
        variables["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])

        heading("Two subagents, a reviewer and a fixer, start on a small project with a bug.")
        print("Rules allow some of their calls and deny one. The rest are up to you.\n", flush=True)
        team = [*COMMAND, "run", "--agent", "lead", "--", sys.executable, str(HERE / "team.py")]
        status = subprocess.run(team, cwd=shop, env=variables).returncode
        log = subprocess.run([*COMMAND, "log", "--json"], env=variables, capture_output=True, text=True, check=True)

        show_work(shop)
        resolutions = [json.loads(line)["resolution"] for line in log.stdout.splitlines()]
        heading("\nThe decisions, from the audit log")
        for meaning, count in Counter(MEANINGS.get(each, each.replace("_", " ")) for each in resolutions).items():
            print(f"  {count} {meaning}")
        show_plugin(told)
        if "confirmation_unavailable" in resolutions:
            print("\nThe asks were refused. Run this in a terminal to answer them yourself.")
        return status


def show_work(shop: Path) -> None:
    heading("\nThe work")
    check = subprocess.run([sys.executable, "-m", "doctest", "prices.py"], cwd=shop, capture_output=True)
    print("  prices.py ", "still has its bug" if check.returncode else "is fixed, and its test passes")
    print("  debug.log ", "is still there" if (shop / "debug.log").exists() else "is removed")
    if (report := shop / "REPORT.md").exists():
        print("  REPORT.md  says:", " ".join(report.read_text().split()))


def show_plugin(told: Path) -> None:
    heading(f"\nWhat the plugin {PLUGIN} was told")
    if told.exists():
        print(*(f"  {line}" for line in told.read_text().splitlines()), sep="\n")
    elif entry_points(group="permission_system", name=PLUGIN):
        print("  Nothing: it hears of a prompt only when a person is really asked.")
    else:
        print("  Nothing: it is not installed. Add it with `pip install docs/examples/notifier`.")


def heading(text: str) -> None:
    print(f"\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() else text)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
