"""A headless program with two subagents, each a process of its own. Every tool call of theirs passes the gate."""

import os
import subprocess
import sys
from pathlib import Path

from permission_system import PermissionSystem, Session


class Tools:
    def __init__(self, session: Session) -> None:
        self.session = session

    def read(self, path: str) -> str:
        return Path(path).read_text() if self._may("read", path, path=path) else ""

    def write(self, path: str, content: str) -> None:
        if self._may("write", path, path=path, content=content):
            Path(path).write_text(content)

    def edit(self, path: str, old: str, new: str) -> None:
        if self._may("edit", path, path=path, old_string=old, new_string=new):
            Path(path).write_text(Path(path).read_text().replace(old, new))

    def bash(self, command: str) -> str:
        if not self._may("bash", command, command=command):
            return ""
        return subprocess.run(command, shell=True, capture_output=True, text=True).stdout

    def _may(self, tool: str, about: str, **input: str) -> bool:
        decision = self.session.authorize(tool, input)
        verdict = "allowed" if decision else "DENIED"
        sys.stdout.write(f"  {self.session.agent:9} {verdict:8} {tool} {about}  ({decision.resolution})\n")
        sys.stdout.flush()
        return decision.allowed


def reviewer(tools: Tools) -> None:
    size = tools.bash("wc -l prices.py").split()
    notes = tools.bash("grep -n TODO prices.py")
    tools.read(".env")
    tools.write("REPORT.md", f"prices.py has {size[0] if size else 'some'} lines. Left to do:\n{notes}")
    tools.bash("wc -c debug.log && rm debug.log")


def fixer(tools: Tools) -> None:
    source = tools.read("prices.py")
    faulty = source[source.index("def discounted") :].rstrip()
    tools.edit("prices.py", faulty, faulty.replace("price * percent", "price * (100 - percent)"))
    tools.bash("python -m doctest prices.py")


AGENTS = {"reviewer": reviewer, "fixer": fixer}

if __name__ == "__main__":
    # With no `ui`, a session finds its parent in the environment and sends its asks there.
    with PermissionSystem() as system, system.session() as session:
        if session.agent in AGENTS:
            AGENTS[session.agent](Tools(session))
        else:
            started = [
                subprocess.Popen([sys.executable, __file__], env=os.environ | session.child_env(agent=name))
                for name in AGENTS
            ]
            sys.exit(max(abs(process.wait()) for process in started))
