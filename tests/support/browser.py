"""The Chromium on PATH, and real agents whose prompts wait in the inbox."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from playwright.sync_api import expect, sync_playwright

from permission_system import PermissionSystem
from permission_system.inbox.prompts import open_prompt
from support import eventually

_NAMES = ["chromium-headless-shell", "chromium", "chromium-browser"]  # the first needs a third less CPU
CHROMIUM = next(filter(None, map(shutil.which, _NAMES)), None)
ABSENT = "chromium is not on PATH"

_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # This replaces Playwright's own list, so it repeats what keeps the browser offline and steady.
    "--disable-features=AimEnabled,DestroyProfileOnBrowserClose,HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,"
    "LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch,"
    # Each new window would start these processes, which cost as much as loading the page.
    "SpareRendererForSitePerProcess,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,WebUIOmniboxPopup",
]


@contextmanager
def chromium():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE) as made:
        yield made


class Agents(ExitStack):
    """A host in this process. What blocks runs on a thread, and gives a future."""

    def __init__(self, policy, cwd):
        super().__init__()
        self.cwd = cwd
        self._threads = self.enter_context(ThreadPoolExecutor(32))
        self.system = self.enter_context(PermissionSystem(policy, installed_plugins=False))

    def session(self, agent, cwd=None, **options):
        return self.system.session(cwd or self.cwd, ui="inbox", agent=agent, **options)

    def start(self, work, *arguments):
        """Returns once the work's prompt is pending. The future has that `prompt`."""
        before = {prompt.ref for prompt in self.system.inbox.pending().items}
        future = self._threads.submit(work, *arguments)
        fresh = eventually(lambda: [each for each in self.system.inbox.pending().items if each.ref not in before])
        future.prompt = fresh[0]
        return future

    def run(self, session, command):
        return self.start(session.authorize, "bash", {"command": command})

    def ask(self, session, question, **options):
        """Opens a prompt as an adapter would, and returns its waiter."""
        return open_prompt(session.register(), question, timeout=None, **options)


def card_of(page, asked):
    return page.locator(f'[data-ref="{asked.prompt.ref}"]')


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def ready(card):
    """Waits until the card takes answers."""
    expect(card.locator("footer button").first).to_be_enabled()
    return card


def posts_of(page):
    """The bodies that the page posts from now on."""
    bodies = []

    def is_action(sent):
        return sent.method == "POST" and not sent.url.endswith("/sign-in")

    page.on("request", lambda sent: is_action(sent) and bodies.append(sent.post_data_json))
    return bodies


def deafen(page):
    """After the next load, the page gets `ready` and then no events."""
    page.add_init_script("""
      const real = fetch;
      const silent = () => new ReadableStream({
        start: (stream) => {
          window.tell = (name) => stream.enqueue(new TextEncoder().encode(`event: ${name}\\ndata: {}\\n\\n`));
          tell("ready");
        },
      });
      window.fetch = async (url, options) =>
        url.startsWith("api/stream") ? new Response(silent()) : real(url, options);
    """)


def lose_next_reply(page, path):
    page.route(f"**/api/{path}*", lambda route: (route.fetch(), route.abort()), times=1)
