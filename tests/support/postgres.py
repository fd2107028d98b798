"""A private PostgreSQL server, reached only through a socket in its own temporary folder."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

ABSENT = "PostgreSQL's initdb is not installed"


def programs():
    """The folder of `initdb` and `pg_ctl`, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class Postgres:
    """A context manager. `durable=False` skips fsync, which only a power cut would notice."""

    def __init__(self, durable=False):
        self._durable = durable
        self._user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        self._numbers = itertools.count()

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="ledger-pg-"))
        self._url = f"postgresql://postgres@/postgres?host={self._folder}"
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        settings = f"-h '' -k {self._folder} -c fsync={'on' if self._durable else 'off'} -c max_connections=200"
        self._run("pg_ctl", "start", "--wait", "--log=server.log", f"--options={settings}")

    def stop(self, mode="fast"):
        """The mode `immediate` is a crash."""
        if (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def new_database(self):
        """Returns its URL."""
        name = f"ledger_{next(self._numbers)}"
        self.execute(f"CREATE SCHEMA {name}")  # as good as a database here, and far quicker to make
        return f"{self._url}&options=-csearch_path%3D{name}"

    def drop_connections(self):
        self.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'permission-system'"
        )

    def execute(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self._url, autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        command = [programs() / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, user=self._user, cwd=self._folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
