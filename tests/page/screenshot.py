"""Retakes docs/inbox.png: python tests/page/screenshot.py"""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from permission_system import Policy
from permission_system.inbox.models import AskItem, AskQuestion
from support import ROOT
from support.browser import Agents, chromium
from support.server import Server

POLICY = """{"permission": {"*": "ask", "read": "allow",
  "bash": {"*": "ask", "npm test *": "allow", "git commit *": "allow", "git push *": "ask"}}}"""
EDIT = {
    "file_path": "src/retry.py",
    "old_string": "for attempt in range(3):\n    time.sleep(1)",
    "new_string": "for attempt in range(3):\n    time.sleep(2**attempt + random.random())",
}
QUESTION = AskItem(id="v", text="Which version should the guide cover?", options=("2.4 (stable)", "3.0 (beta)", "Both"))

# The temporary folder is shown as a home folder.
SHORTEN = """folder => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) texts.currentNode.data = texts.currentNode.data.replaceAll(folder, "~");
  for (const box of document.querySelectorAll("input")) box.value = box.value.replaceAll(folder, "~");
}"""


@contextmanager
def scene():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        home = folder / ".config/permission-system"
        home.mkdir(parents=True, mode=0o700)
        (home / "policy.json").write_text(POLICY)
        os.environ["PERMISSION_SYSTEM_HOME"] = str(home)
        with Server() as server, Agents(Policy.discover(), folder) as agents:
            claude, codex, writer = (
                _working(agents, name, folder / "code" / project)
                for name, project in [("claude-code", "storefront"), ("codex", "billing"), ("docs-writer", "handbook")]
            )
            claude.steer("Run the tests before you push.")
            claude.current_turn.ack(*claude.current_turn.lease())
            codex.steer("Cap the delay at 30 seconds.")
            agents.run(claude, 'npm test && git commit -am "Fix cart totals" && git push origin main')
            agents.start(codex.authorize, "edit", EDIT)
            agents.start(writer.prompt, AskQuestion(questions=[QUESTION]))
            yield server, agents


def _working(agents, name, project):
    (project / ".git").mkdir(parents=True)
    session = agents.session(name, project)
    session.turn()
    return session


def main():
    with scene() as (server, agents), chromium() as browser:
        page = browser.new_page(viewport={"width": 1240, "height": 1300}, device_scale_factor=1.25)
        page.goto(server.link)
        page.get_by_text("Queued for this turn").wait_for()
        page.keyboard.press("j")
        page.evaluate(SHORTEN, str(agents.cwd))
        page.screenshot(path=ROOT / "docs/inbox.png")


if __name__ == "__main__":
    main()
