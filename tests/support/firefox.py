"""Debian's Firefox over WebDriver, with a home of its own and no way to any address but loopback."""

import os
import shutil
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import eventually

_FIREFOX = shutil.which("firefox-esr")
_DRIVER = shutil.which("geckodriver", path=f"{Path(sys.prefix, 'agents/gecko/bin')}{os.pathsep}{os.environ['PATH']}")


class Firefox:
    """Finds what is shown by a CSS selector and a part of its text, and waits for it."""

    def __init__(self, driver):
        self.driver = driver

    def find(self, selector, text=""):
        script = """
          const [selector, text] = arguments;
          const found = [...document.querySelectorAll(selector)].filter((node) => node.textContent.includes(text));
          return found.find((node) => node.checkVisibility() && node.ariaDisabled !== "true");
        """
        return eventually(lambda: self.driver.execute_script(script, selector, text))

    def click(self, selector, text=""):
        self.find(selector, text).click()

    def type(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)


@contextmanager
def firefox(folder):
    if not (_FIREFOX and _DRIVER):
        pytest.skip("firefox-esr or geckodriver is not installed")
    webdriver = pytest.importorskip("selenium.webdriver")
    with pytest.MonkeyPatch.context() as patch, socket.socket() as nowhere:
        patch.setenv("no_proxy", "*")
        patch.setenv("SE_OFFLINE", "true")
        patch.setenv("SE_AVOID_STATS", "true")
        nowhere.bind(("127.0.0.1", 0))  # it does not listen, so as a proxy it refuses everything but loopback
        options = webdriver.FirefoxOptions()
        options.binary_location = _FIREFOX
        for argument in ("-headless", "--width=1280", "--height=1200"):
            options.add_argument(argument)
        preferences = {
            "network.proxy.type": 1,
            "network.proxy.failover_direct": False,
            "network.proxy.allow_bypass": False,
            "network.dns.disabled": True,
            "network.trr.mode": 5,
            "dom.ipc.processPrelaunch.enabled": False,
        }
        for scheme in ("http", "ssl"):
            preferences[f"network.proxy.{scheme}"], preferences[f"network.proxy.{scheme}_port"] = nowhere.getsockname()
        for name, value in preferences.items():
            options.set_preference(name, value)
        environment = {"HOME": str(folder), "PATH": "/usr/bin:/bin", "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
        with webdriver.Firefox(options, webdriver.FirefoxService(_DRIVER, env=environment)) as driver:
            yield Firefox(driver)
