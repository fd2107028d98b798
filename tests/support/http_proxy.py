"""A reverse proxy on loopback that can lose, hold, cut or replace what passes through it."""

import http.client
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

_OF_ONE_HOP = ("connection", "content-length", "transfer-encoding")


class Proxy(ThreadingHTTPServer):
    """A context manager in front of a `Server`. `rules[path]` is a list of actions, one for each next request.

    An action is called with the exchange, and may use its `forward` and `reply`. One that does nothing loses the
    request. `seen` lists each request's method and path, and `chunks` what came back.
    """

    def __init__(self, server, tls=None):
        super().__init__(("127.0.0.1", 0), _Exchange)
        if tls:
            # A browser opens spare connections, whose handshakes must not hold up the others.
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.upstream = server
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.rules, self.seen, self.chunks, self.streams, self.blocked = {}, [], [], set(), set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.cut_streams()
        self.server_close()

    def handle_error(self, *details):
        if not isinstance(sys.exception(), OSError):  # a client that hangs up, or does not trust the certificate
            super().handle_error(*details)

    def cut_streams(self):
        for stream in list(self.streams):
            with suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)

    def block_events(self):
        self.blocked.add("/api/events")
        self.cut_streams()


def self_signed(folder):
    """The TLS of a proxy on loopback. Its certificate is the file `cert` in the folder."""
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert", folder / "key")
    return tls


def lose_request(exchange):
    pass


def lose_reply(exchange):
    with closing(exchange.send_upstream()) as connection:
        connection.getresponse().read()


class _Exchange(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = urlsplit(self.path).path
        self.server.seen.append(f"{self.command} {self.path}")
        if path not in self.server.blocked:
            actions = self.server.rules.get(path)
            with suppress(OSError, http.client.HTTPException):
                (actions.pop(0) if actions else _Exchange.forward)(self)

    do_POST = do_DELETE = do_GET

    def forward(self):
        with closing(self.send_upstream()) as connection:
            stream = connection.sock
            reply = connection.getresponse()
            if "event-stream" in reply.getheader("Content-Type", ""):
                self.server.streams.add(stream)
            self.reply(
                reply.status, headers=[each for each in reply.getheaders() if each[0].lower() not in _OF_ONE_HOP]
            )
            while chunk := reply.read1():
                self.server.chunks.append(chunk)
                self.wfile.write(chunk)

    def reply(self, status, body=b"", headers=()):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def send_upstream(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream.port)
        connection.request(self.command, self.path, self.body or None, dict(self.headers))
        return connection

    def log_message(self, *_):
        pass
