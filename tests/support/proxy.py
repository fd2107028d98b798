"""A loopback proxy in front of a test's own PostgreSQL server, which fails as networks do."""

import select
import socket
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress

from sqlalchemy import make_url

# What the server's replies hold after a commit, and end with while a transaction is open.
_COMMITTED = b"C\0\0\0\x0bCOMMIT\0"
_IN_TRANSACTION = b"Z\0\0\0\x05T"


class Proxy:
    """A context manager. `url` leads through it to the database whose URL it was given.

    It holds back each reply and notification for `delay` seconds.
    """

    def __init__(self, url, delay=0):
        direct = make_url(url)
        self._target = f"{direct.query['host']}/.s.PGSQL.5432"
        self._listener = socket.create_server(("127.0.0.1", 0))
        through = direct.difference_update_query(["host"]).set(host="127.0.0.1", port=self._listener.getsockname()[1])
        self.url = through.render_as_string()
        self.loses_reply = lambda: False  # asked at each commit: True cuts the connection, and lets the commit through
        self.round_trips = []  # for each: whether it was made in a transaction, and so under the write lock
        self._delay = delay
        self._last_reply = {}  # by client, until it sends again
        self._clients = set()
        self._forgotten = set()
        self._flowing = threading.Event()
        self._flowing.set()

    def __enter__(self):
        _start(self._accept)
        return self

    def __exit__(self, *_):
        _cut(self._listener)
        self._listener.close()
        self.drop()

    def drop(self):
        for client in list(self._clients):
            _cut(client)

    def forget(self):
        """The present connections stay open, but never carry anything again. New ones work."""
        self._forgotten = set(self._clients)

    @contextmanager
    def silent(self):
        """Like a frozen server: it accepts connections and bytes, and acts on them only afterwards."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                _start(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        self._clients.add(client)
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.connect(self._target)
            replies = _start(self._carry, client, server, client)
            self._carry(client, client, server)
            replies.join()
        self._clients.discard(client)

    def _carry(self, client, source, sink):
        with suppress(OSError):
            for data in _received(source, 0 if source is client else self._delay):
                self._flowing.wait()
                if source is not client:
                    self._on_reply(client, data)
                elif reply := self._last_reply.pop(client, None):
                    self.round_trips.append(reply.endswith(_IN_TRANSACTION))
                if client not in self._forgotten:
                    sink.sendall(data)
        self._flowing.wait()
        if source is client or client not in self._forgotten:
            _cut(sink)

    def _on_reply(self, client, data):
        self._last_reply[client] = data
        if _COMMITTED in data and self.loses_reply():
            _cut(client)


def _received(source, delay):
    """Each piece `delay` after it came. As on a long wire, one that follows another does not wait twice."""
    held = deque()
    while True:
        if held and not select.select([source], [], [], max(held[0][0] - time.monotonic(), 0))[0]:
            yield held.popleft()[1]
        elif not (data := source.recv(65536)):
            yield from (data for _, data in held)
            return
        elif delay:
            held.append((time.monotonic() + delay, data))
        else:
            yield data


def _start(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _cut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
