"""Reports each decision to OpenTelemetry. Where nothing is set up to receive it, OpenTelemetry is never imported."""

import os
import sys
import threading
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError

from permission_forwarding.folder import first_fault
from permission_hookspecs import DecisionEvent, LeftToHostEvent
from permission_hookspecs.hooks import hookimpl
from permission_system.concurrency.forks import after_fork
from permission_system.errors import how_to_install

if TYPE_CHECKING:
    from permission_system.plugins.otel_reporter import Reporter

_SDK = ("opentelemetry.sdk.trace", "opentelemetry.sdk.metrics")
_EXTRA = f"the otel extra. {how_to_install('otel')}"


class OtelSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    enabled: bool = False  # also before the program has imported the SDK
    endpoint: str | None = None
    headers: dict[str, str] = {}
    values: bool = True  # whether spans have the command or path, and the reason


class OpenTelemetry:
    def __init__(self) -> None:
        self._reporter: Reporter | None = None
        self._make_lock()
        after_fork(self._make_lock)

    @hookimpl
    def plugin_configure(self, settings: dict[str, Any]) -> str | None:
        in_program = any(name in sys.modules for name in _SDK)
        if not (settings or in_program or _signals_in_environment()):
            return 'set "plugins": {"otel": {"endpoint": "http://localhost:4318"}} in settings.json'
        self._settings = _read(settings)
        endpoint = self._settings.endpoint
        self._endpoints: dict[str, str | None] = dict.fromkeys(_signals_in_environment())
        if endpoint:
            self._endpoints = {signal: f"{endpoint.rstrip('/')}/v1/{signal}" for signal in ("traces", "metrics")}
        if self._endpoints and not _is_installed("opentelemetry.exporter.otlp.proto.http"):
            self._endpoints = {}
            if endpoint or not (in_program or self._settings.enabled):
                return f"sending to a collector needs {_EXTRA}"
        if not (self._endpoints or in_program or self._settings.enabled):
            return "it has no endpoint"
        return None if _is_installed("opentelemetry") else f"it needs {_EXTRA}"

    @hookimpl
    def permissions_decision(self, event: DecisionEvent) -> None:
        if not event.traced_by_requester:
            self._report(event)

    @hookimpl
    def permissions_left_to_host(self, event: LeftToHostEvent) -> None:
        self._report(event)

    @hookimpl
    def plugin_close(self) -> None:
        with self._lock:
            if self._reporter:
                self._reporter.close()

    def _report(self, event: DecisionEvent | LeftToHostEvent) -> None:
        """The slow imports happen here, on the listener's thread, where no call waits for them."""
        with self._lock:
            if self._reporter is None:
                from permission_system.plugins.otel_reporter import Reporter

                self._reporter = Reporter(self._endpoints, self._settings.headers, values=self._settings.values)
            self._reporter.report(event)

    def _make_lock(self) -> None:
        self._lock = threading.Lock()


def _read(settings: dict[str, Any]) -> OtelSettings:
    try:
        read = OtelSettings.model_validate(settings)
    except ValidationError as error:
        raise ValueError(first_fault(error)) from None
    if read.endpoint is not None and not read.endpoint.startswith(("http://", "https://")):
        raise ValueError("endpoint must be an address such as http://localhost:4318")
    return read


def _signals_in_environment() -> list[str]:
    """Those for which the standard variables name a collector that takes OTLP over HTTP."""

    def setting(signal: str, name: str) -> str:
        names = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
        return os.environ.get(names[0]) or os.environ.get(names[1], "")

    return [
        signal
        for signal in ("traces", "metrics")
        if setting(signal, "ENDPOINT")
        and setting(signal, "PROTOCOL") != "grpc"
        and "otlp" in (os.environ.get(f"OTEL_{signal.upper()}_EXPORTER") or "otlp")
    ]


def _is_installed(module: str) -> bool:
    try:
        return module in sys.modules or find_spec(module) is not None
    except ModuleNotFoundError:
        return False
