"""Runs the services that plugins register: each on one server of a ledger, and again after a crash."""

import asyncio
import inspect
import logging
import re
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import NamedTuple, Self

from permission_system.concurrency import in_background, set_result_once
from permission_system.errors import LedgerError, Refusal
from permission_system.events.masking import mask
from permission_system.ledger.owner import Owner
from permission_system.ledger.services import Lease, RunState
from permission_system.plugin_manager.extensions import ExtensionPoint
from permission_system.plugin_manager.registry import described
from permission_system.server.service_context import Service, as_problem
from permission_system.system import PermissionSystem
from permission_system.text import visible

LOOK_EVERY = 1.0  # seconds between looks at who holds a lease
FIRST_BACK_OFF, LONGEST_BACK_OFF = 1.0, 60.0  # it doubles, and starts over after a run that outlasts the longest
STOP_SECONDS = 5.0  # how long a service has to return; an async one has half to finish its event, and is cancelled

log = logging.getLogger("permission_system.services")


class ServiceDefinition(NamedTuple):
    """What a plugin hands to `register` in `register_services`."""

    name: str
    run: Callable[[Service], object]
    when: Callable[[], object] | None

    def is_wanted(self) -> bool:
        """If `when` fails, the service runs, where its trouble is seen."""
        with suppress(Exception):
            return self.when is None or bool(self.when())
        return True


def _accept(
    name: str, run: Callable[[Service], object], *, when: Callable[[], object] | None = None
) -> dict[str, ServiceDefinition]:
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.:-]{0,99}", name)):
        raise ValueError(f"register() takes a name of up to 100 letters, digits and . : - first, not {name!r}")
    if not (callable(run) and (when is None or callable(when))):
        raise TypeError(f"the service {name} and its `when` must be functions")
    return {name: ServiceDefinition(name, run, when)}


SERVICES = ExtensionPoint("register_services", _accept)


class ServiceRunner:
    """Runs a system's services in this process, as `serve` does, from the start of a `with` block to its end."""

    def __init__(self, system: PermissionSystem) -> None:
        self._system = system
        self._definitions, problems = SERVICES.added(system.plugins)
        for problem in problems:
            log.warning("%s", problem)
        self._closing: Future[None] = Future()
        self._owner: Owner | None = None
        self._supervising: list[Future[None]] = []

    @property
    def names(self) -> list[str]:
        """The services that are wanted now, which a chat that is not set up is not."""
        return sorted(name for name, each in self._definitions.items() if each.is_wanted())

    def __enter__(self) -> Self:
        """When it returns, each service that is this process's to run has its place in the stream."""
        if self._definitions:
            self._owner = owner = Owner(self._system.ledger, lambda *_: None)
            supervisors = [Supervisor(self._system, owner, each, self._closing) for each in self._definitions.values()]
            self._supervising = [in_background(each.supervise) for each in supervisors]
            for each in supervisors:
                each.has_tried.wait(STOP_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the services within a bound, and free them for another server."""
        if set_result_once(self._closing, None) and self._owner:
            wait(self._supervising, STOP_SECONDS)
            self._owner.close()


class Supervisor:
    """Keeps one service running for as long as it is wanted and no other server has it."""

    def __init__(
        self, system: PermissionSystem, owner: Owner, definition: ServiceDefinition, closing: Future[None]
    ) -> None:
        self.has_tried = threading.Event()
        self._system = system
        self._owner = owner
        self._definition = definition
        self._name = definition.name
        self._closing = closing
        self._state: RunState | None = None  # of the last run here; None if the service is not this server's
        self._crashes = 0
        self._problem: str | None = None
        self._back_off = FIRST_BACK_OFF

    def supervise(self) -> None:
        while not self._closing.done():
            try:
                pause = self._step()
            except Refusal as error:  # the ledger is down, or the lease is lost
                log.info("Service %s: %s", self._name, error)
                pause = LOOK_EVERY
            except Exception as error:
                log.warning("Service %s cannot be started: %s", self._name, described(error))
                pause = LONGEST_BACK_OFF
            self.has_tried.set()
            wait([self._closing], pause)

    def _step(self) -> float:
        """Returns how long to wait before the next."""
        if not self._definition.is_wanted():
            if self._state:
                Lease.release(self._owner, self._name)
                self._state = None
        elif self._state != "finished" and (lease := Lease.take(self._owner, self._name, self._crashes, self._problem)):
            self._state = "running"
            return self._run(lease)
        return LOOK_EVERY

    def _run(self, lease: Lease) -> float:
        began = time.monotonic()
        service = Service(self._system, lease)
        self.has_tried.set()
        running = in_background(self._call, service)
        try:
            ended_itself = self._watch(lease, running)
        finally:
            service.stopping.set()
            service._events.close()
        if not ended_itself and not wait([running], STOP_SECONDS - 1).done:
            log.warning("Service %s was told to stop, but has not returned", self._name)
        error = running.exception()  # it waits: two runs never share a process
        state: RunState = "stopped" if not ended_itself else "restarting" if error else "finished"
        self._state = state
        pause = LOOK_EVERY
        if error and ended_itself:
            pause = self._back_off = FIRST_BACK_OFF if time.monotonic() - began > LONGEST_BACK_OFF else self._back_off
            self._back_off = min(2 * pause, LONGEST_BACK_OFF)
            self._crashes += 1
            self._problem = as_problem(described(error))
            log.warning("Service %s crashed, and starts again in %g s:\n%s", self._name, pause, _traceback(error))
        elif isinstance(error, Exception) and not isinstance(error, Refusal):
            log.warning("Service %s failed as it stopped:\n%s", self._name, _traceback(error))
        with suppress(LedgerError):
            lease.end_run(state, self._crashes, self._problem)
        return pause

    def _call(self, service: Service) -> None:
        if inspect.isawaitable(result := self._definition.run(service)):
            asyncio.run(_until_stopped(result, service))
        if not service.stopping.is_set():  # it may have given up on its event
            service._events.finish(service._events.in_hand)

    def _watch(self, lease: Lease, running: Future[None]) -> bool:
        """True if the run ends by itself, and False if it has to be stopped."""
        confirmed = time.monotonic()
        while not wait([running, self._closing], LOOK_EVERY, FIRST_COMPLETED).done:
            try:
                if not lease.is_held(lease.ledger):
                    log.warning("Service %s has lost its lease, and is stopped here", self._name)
                    return False
                confirmed = time.monotonic()
            except LedgerError:  # cut off for so long, it has to assume that another server has taken over
                if (most := lease.ledger.backend.lease) and time.monotonic() - confirmed > most / 2:
                    return False
            if not self._definition.is_wanted():
                return False
        if running.done() and isinstance(running.exception(), Refusal):
            with suppress(LedgerError):
                return lease.is_held(lease.ledger)  # to be refused for a lost lease is no crash
        return running.done()


def _traceback(error: BaseException) -> str:
    return visible(mask("".join(traceback.format_exception(error)).rstrip()))


async def _until_stopped(work: Awaitable[object], service: Service) -> None:
    """Cancels the service when it is to stop, if possible between two events."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)

    def cancel() -> None:
        service.stopping.wait()
        deadline = time.monotonic() + STOP_SECONDS / 2
        while service._events.in_hand and time.monotonic() < deadline:
            time.sleep(0.01)
        with suppress(RuntimeError):  # it has ended
            loop.call_soon_threadsafe(task.cancel)

    in_background(cancel)
    await task
