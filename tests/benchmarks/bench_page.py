"""The inbox page in Chromium: from a prompt to its card, and the first cards of a crowded inbox."""

import statistics
import time

from benchmarks.figures import Figure
from support.browser import CHROMIUM, chromium
from support.ledgers import Rig
from support.server import Server

# Notes when each card has been laid out, by the wall clock, and when the frame after the first one was drawn.
WATCH = """
window.shown = {};
window.painted = new Promise((resolve) => {
  new MutationObserver((changes) => {
    for (const node of changes.flatMap((change) => [...change.addedNodes])) {
      if (!node.dataset?.ref || !node.offsetHeight) continue;
      shown[node.dataset.ref] ??= Date.now();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
    }
  }).observe(document, { childList: true, subtree: true });
});
"""


def measure(scale):
    if not CHROMIUM:
        return
    with Server() as server, Rig(None) as rig, chromium() as browser:
        page = browser.new_page()
        page.add_init_script(WATCH)
        page.goto(server.link)
        page.get_by_text("Nothing is waiting").wait_for()

        def prompt_to_card():
            began = time.time() * 1000
            ref = rig.ask().prompt.ref
            time.sleep(0.1)  # asking the browser any sooner would compete with it
            return page.wait_for_function("ref => shown[ref]", arg=ref).json_value() - began

        latency = statistics.median(prompt_to_card() for _ in range(30))
        yield Figure("prompt opened to card on the page", "HTTP", latency, "ms", at_most=50)

        def first_paint():
            page.goto("about:blank")
            page.goto(server.link)
            return page.evaluate("painted")

        few = statistics.median(first_paint() for _ in range(3))
        page.goto("about:blank")
        pending = 10_000 * scale
        for _ in range(pending):
            rig.ask()
        many = statistics.median(first_paint() for _ in range(3))
        name = f"page opened to first cards painted, {pending:,} pending"
        yield Figure(name, "HTTP", many, "ms", baseline=few, baseline_name="with 30 pending", at_most=2)
