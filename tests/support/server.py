"""A real `permission-system serve` on a free loopback port."""

import os
import subprocess
import tempfile

import httpx

from support import COMMAND


class Server:
    """A context manager. It has this process's environment, and so its home and ledger, plus `environment`.

    `link` is what it printed: `url` and the local `token`. `http` sends that token. It restarts on the same port.
    """

    def __init__(self, *options, environment=None):
        self._options = options
        self._environment = {**os.environ, **(environment or {})}
        self.port = 0

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile("a")
        self.start()
        self.http = self.client(self.token)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.stop()
        self._log.close()

    def start(self):
        command = [*COMMAND, "serve", "--port", str(self.port), *self._options]
        self.process = subprocess.Popen(
            command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        with self.process.stdout as output:
            line = output.readline()
        assert line.startswith("Inbox: "), self.log
        self.link = line.split()[1]
        self.url, _, fragment = self.link.rpartition("/")
        self.token = fragment.removeprefix("#token=") or None
        self.port = int(self.url.rpartition(":")[2])

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        with open(self._log.name) as file:
            return file.read()

    def client(self, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=30, trust_env=False, verify=False)
