"""The databases of a fault run, and what can go wrong with each. An outage is a method that lasts as long."""

import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from unittest.mock import patch

from support.postgres import Postgres
from support.proxy import Proxy

LONG = 7.0  # seconds; longer than the product waits for a database


class Site(ExitStack):
    """`disk` holds the product's home and the database. With `mounts` it is a small file system of its own."""

    def __init__(self, disk, mounts, random):
        super().__init__()
        self.disk, self.random = disk, random
        self.outages = [self.full_disk] if mounts else []
        if mounts:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", disk], check=True)
            self.callback(subprocess.run, ["umount", "--lazy", disk])

    def full_disk(self):
        usage = os.statvfs(self.disk)
        self._resize((usage.f_blocks - usage.f_bfree) * usage.f_frsize + 64 * 2**20)
        ending = time.monotonic() + self.random.uniform(1.5, 2.5)
        with tempfile.TemporaryFile(dir=self.disk, buffering=0) as filler:
            while time.monotonic() < ending:
                try:
                    filler.write(bytes(2**20))
                except OSError:
                    time.sleep(0.005)
        self._resize(2**33)

    def _resize(self, size):
        subprocess.run(["mount", "-o", f"remount,size={size}", self.disk], check=True)


class SQLiteSite(Site):
    servers = 1

    def __enter__(self):
        self._path = self.disk / "ledger.db"
        self.url = f"sqlite:///{self._path}"
        self.outages += [self.short_lock, self.long_lock]
        return self

    def short_lock(self):
        self._lock(self.random.uniform(0.2, 1))

    def long_lock(self):
        self._lock(LONG)

    def _lock(self, seconds):
        with closing(sqlite3.connect(self._path, timeout=120, isolation_level=None)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            time.sleep(seconds)


class PostgreSQLSite(Site):
    servers = 2

    def __enter__(self):
        with patch("tempfile.tempdir", str(self.disk)):
            self._server = self.enter_context(Postgres())
        self._proxy = self.enter_context(Proxy(self._server.new_database()))
        self.url = self._proxy.url
        self.outages += [self.restart, self.crash, self.dropped_connections, self.lost_replies, self.silence]
        return self

    def full_disk(self):
        super().full_disk()
        with suppress(AssertionError):  # it stops by itself if it cannot write its log
            self._server.stop("immediate")
        self._server.start()

    def restart(self):
        self._server.stop("fast")
        self._server.start()

    def crash(self):
        self._server.stop("immediate")
        time.sleep(self.random.uniform(0, 0.5))
        self._server.start()

    def dropped_connections(self):
        for _ in range(5):
            self._proxy.drop()
            time.sleep(self.random.uniform(0, 0.3))

    def lost_replies(self):
        with patch.object(self._proxy, "loses_reply", lambda: self.random.random() < 0.15):
            time.sleep(3)

    def silence(self):
        with self._proxy.silent():
            time.sleep(LONG)


SITES = {"sqlite": SQLiteSite, "postgresql": PostgreSQLSite}
