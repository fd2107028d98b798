"""The tests of a module share a server and a browser. Each has a tab, an owner and a project of its own."""

import os

import pytest
from playwright.sync_api import expect

from support.browser import ABSENT, CHROMIUM, Agents, chromium
from support.gating import policy
from support.server import Server

expect.set_options(timeout=20_000)

# A card that has appeared or moved ignores its buttons for 0.4 s.
SKIP_ARMING = "{ const real = setTimeout; setTimeout = (act, ms, ...rest) => real(act, ms === 400 ? 0 : ms, ...rest) }"


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("PERMISSION_SYSTEM_", "PI_"))]:
            patch.delenv(name)
        patch.setenv("PERMISSION_SYSTEM_HOME", str(path := tmp_path_factory.mktemp("home")))
        yield path


@pytest.fixture(autouse=True)
def home(shared_home):
    return shared_home


# Not for the whole run: while Playwright is open, no other test could start an event loop.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip(ABSENT)
    with chromium() as made:
        yield made


@pytest.fixture(scope="module")
def server(browser, shared_home):
    with Server() as made:
        yield made


@pytest.fixture
def agents(server, tmp_path):
    (tmp_path / ".git").mkdir()
    with Agents(policy(), tmp_path) as made:
        yield made


@pytest.fixture
def session(agents):
    return agents.session("builder")


@pytest.fixture
def skips_arming():
    """Whether a card's buttons work at once. Tests of aim and of keys override it."""
    return True


@pytest.fixture
def tab(browser, skips_arming):
    """A blank tab. A script error, a breach of the content policy or a request to elsewhere fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 1400}) as context:
        if skips_arming:
            context.add_init_script(SKIP_ARMING)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        context.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield context.new_page()
    assert faults == []


@pytest.fixture
def page(tab, server):
    tab.goto(server.link)
    expect(tab.locator("#connection")).to_have_text("Live")
    return tab
