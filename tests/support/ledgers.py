"""A ledger on each database, with an owner in this process and clients here and in another."""

import atexit
import multiprocessing
import os
import signal
import sqlite3
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial

import pytest

from permission_system.errors import Refusal
from permission_system.inbox.forms import Forms
from permission_system.inbox.models import ApprovalQuestion
from permission_system.inbox.prompts import Inbox, open_prompt
from permission_system.ledger import journal
from permission_system.ledger.database import Ledger
from permission_system.ledger.owner import Owner
from permission_system.steering.client import Steering
from permission_system.steering.turns import Turns
from support.postgres import ABSENT, Postgres, programs

PUSH = ApprovalQuestion(tool="bash", input={"command": "git push"}, surface="bash", value="git push")

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["pytest", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite", "psycopg"]
    + [f"permission_system.{name}" for name in ("inbox.prompts", "inbox.forms", "steering.client")]
)


@cache
def postgres():
    """The server that this process's tests share."""
    if not programs():
        pytest.skip(ABSENT)
    server = Postgres().__enter__()
    atexit.register(server.__exit__)
    return server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    return f"sqlite:///{tmp_path}/ledger.db" if request.param == "sqlite" else postgres().new_database()


@pytest.fixture
def rig(url):
    with Rig(url) as made:
        yield made


class Rig(ExitStack):
    """One owner with the session `s` open."""

    def __init__(self, url):
        super().__init__()
        self.url = url
        self.ledger = self.enter_context(Ledger(url))
        self.inbox, self.forms, self.steering = Inbox(self.ledger), Forms(self.ledger), Steering(self.ledger)
        self.announced = []
        self.replace_owner()

    def replace_owner(self, **options):
        """A new owner takes the session over. The old one stays alive, as a stalled process would."""
        self.owner = self.enter_context(Owner(self.ledger, self._announce))
        self.owned = self.owner.open_session("s", agent="main", cwd="/project", project="/project", **options)
        self.turns = Turns(self.owned)

    def _announce(self, channel, event, _session_id):
        if not channel.startswith("turns:"):  # `announced` is about prompts, forms and tickets
            self.announced.append(event)

    def ask(self, question=PUSH, timeout=None, **options):
        return open_prompt(self.owned, question, timeout=timeout, **options)

    def events(self, model):
        return [event for event in self.announced if isinstance(event, model)]

    def journal(self, channel):
        return [event.payload for event in journal.read(self.ledger, 0).events if event.channel == channel]

    def elsewhere(self, client):
        """A client, such as `Inbox`, whose methods run in another process."""
        return _Proxy(self.url, client)

    def dump(self):
        """Everything that the ledger holds, except the owners' leases."""
        return [sorted(map(repr, self.ledger.rows(query))) for query in _EVERYTHING]

    def execute(self, statement):
        if self.url.startswith("sqlite"):
            with closing(sqlite3.connect(self.ledger.backend.where, isolation_level=None)) as connection:
                connection.execute(statement)
        else:
            postgres().execute(statement, self.url)

    @contextmanager
    def broken(self, table):
        """Every statement on this table fails."""
        self.execute(f"ALTER TABLE {table} RENAME TO hidden")
        try:
            yield
        finally:
            self.execute(f"ALTER TABLE hidden RENAME TO {table}")

    @contextmanager
    def locked(self):
        """Another writer holds the lock."""
        with Ledger(self.url) as other, other.write():
            yield

    def spawn(self, work, *arguments):
        """Run `work(rig, *arguments)` in a process that takes the session over and then waits to be killed."""
        mine, theirs = PROCESSES.Pipe()
        process = PROCESSES.Process(target=_own, args=(self.url, theirs, work, arguments), daemon=True)
        process.start()
        self.callback(lambda: (process.kill(), process.join()))
        theirs.close()
        return process, mine.recv()

    def kill(self, process):
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        self.let_leases_lapse()

    def let_leases_lapse(self):
        """What 15 seconds would do on PostgreSQL, for this rig's clients. Owners in this process count as alive."""
        if self.ledger.backend.lease:
            self.ledger.backend.lease = 0.001


_EVERYTHING = [f"SELECT * FROM {table}" for table in ("entries", "sessions", "journal", "grants")]


@contextmanager
def refused(code, match=None):
    with pytest.raises(Refusal, match=match) as caught:
        yield
    assert caught.value.code == code, caught.value


def code_of(call, *arguments, **options):
    """The call's result, or the code of its refusal."""
    try:
        return call(*arguments, **options)
    except Refusal as refusal:
        return refusal.code


def _own(url, pipe, work, arguments):
    pipe.send(work(Rig(url), *arguments))
    threading.Event().wait()


class _Proxy:
    def __init__(self, url, client):
        self._target = url, client

    def __getattr__(self, method):
        return partial(self._call, method)

    def _call(self, method, *arguments, **options):
        return _other_process().submit(_call, *self._target, method, arguments, options).result()


@cache
def _other_process():
    return ProcessPoolExecutor(2, PROCESSES)


def _call(url, client, method, arguments, options):
    with Ledger(url) as ledger:
        return getattr(client(ledger), method)(*arguments, **options)
