"""A throw-away home with a project in it, and the policies that the decision cases name."""

import json
import os
from pathlib import Path

from permission_system.policy import Policy
from support import ROOT

CASES = ROOT / "tests/policy/cases"


class World:
    def __init__(self, root):
        self.home = Path(root).resolve() / "home"
        self.cwd = self.home / "projects/app"
        layout = self.fill(json.loads((CASES / "fixture.json").read_text()))
        for file in map(Path, layout["files"]):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        for link, target in layout["symlinks"].items():
            os.symlink(target, link)

    def fill(self, data):
        return json.loads(json.dumps(data).replace("{cwd}", str(self.cwd)).replace("{home}", str(self.home)))

    def policy(self, policy):
        """A named policy, `starter`, or a whole document."""
        if policy == "starter":
            return Policy.discover()
        if isinstance(policy, str):
            policy = json.loads((CASES / f"policies/{policy}.json").read_text())
        return Policy.from_dict(self.fill(policy))

    def check(self, policy, tool, input, **options):
        return self.policy(policy).check(tool, self.fill(input), cwd=self.cwd, **options)

    def run(self, policy, command):
        """The verdict on a command, which is only ever judged."""
        return self.check(policy, "bash", {"command": command})


def allowing_all(**surfaces):
    return {"permission": {"*": "allow", **surfaces}}
