"""Closes connections whose request does not arrive. Uvicorn itself waits for headers and a body without limit."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

STALL_SECONDS = 10.0
LEAST_RATE = 16 * 1024  # bytes a second, so that a trickle cannot keep a request open either


class ClosesStalledRequests(H11Protocol):
    _timer: asyncio.TimerHandle | None = None  # set while the client owes the rest of a request
    _deadline = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_watching()

    def data_received(self, data: bytes) -> None:
        self._deadline = min(self._deadline + len(data) / LEAST_RATE, self.loop.time() + STALL_SECONDS)
        super().data_received(data)

    def handle_events(self) -> None:
        super().handle_events()
        state = self.conn.their_state
        if state is h11.SEND_BODY or (state is h11.IDLE and self.timeout_keep_alive_task is None):
            self._watch()
        else:
            self._stop_watching()

    def _watch(self) -> None:
        if self._timer is None:
            self._deadline = self.loop.time() + STALL_SECONDS
            self._timer = self.loop.call_at(self._deadline, self._check)

    def _stop_watching(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check(self) -> None:
        if self.loop.time() < self._deadline:
            self._timer = self.loop.call_at(self._deadline, self._check)
        else:
            self.transport.abort()
