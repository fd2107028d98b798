"""Turns decisions into OpenTelemetry spans and metrics, for the program's own SDK or for a collector."""

import json
import os
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from permission_hookspecs import DecisionEvent, LeftToHostEvent
from permission_system.concurrency import in_background
from permission_system.config import APP
from permission_system.events.masking import shortened

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

MOST_TOOLS = 50  # a model can make up names, and each is a new series of every metric
EXPORT_SECONDS = 2.0  # `exec` waits for the export before it starts its command

_LONGEST_NAME = 64
_LONGEST_TEXT = 500
_WAIT_BUCKETS = (0.001, 0.01, 0.1, 1, 5, 15, 30, 60, 300, 900, 3600, 86_400)  # from a rule to a person who is away


class Reporter:
    """Uses the program's providers if it has set a tracer provider, and otherwise sends to `endpoints` itself.

    `endpoints` has the address for "traces" and for "metrics", or None for the one in the standard variables.
    """

    def __init__(self, endpoints: Mapping[str, str | None], headers: dict[str, str], *, values: bool) -> None:
        self._values = values
        self._tools: set[str] = set()
        self._shutdowns: list[Callable[[], object]] = []
        tracers, meters = trace.get_tracer_provider(), metrics.get_meter_provider()
        if isinstance(tracers, trace.ProxyTracerProvider):
            if "traces" in endpoints:
                tracers = self._export_spans(endpoints["traces"], headers)
            if "metrics" in endpoints and not hasattr(meters, "shutdown"):  # only an SDK's provider has that
                meters = self._export_metrics(endpoints["metrics"], headers)
        self._tracer, meter = tracers.get_tracer(APP), meters.get_meter(APP)
        self._count = meter.create_counter("permission.decisions", "{decision}", "Calls that the gate has decided")
        self._wait = meter.create_histogram(
            "permission.wait", "s", "How long the gate held a call", explicit_bucket_boundaries_advisory=_WAIT_BUCKETS
        )

    def report(self, event: DecisionEvent | LeftToHostEvent) -> None:
        result, resolution = "defer", "left_to_host"
        if isinstance(event, DecisionEvent):
            result, resolution = event.result, event.resolution
        labels = {
            "permission.result": result,
            "permission.resolution": resolution,
            "permission.effect": event.effect or "unknown",
            "gen_ai.tool.name": self._bounded(event.surface or "unknown"),
        }
        end = round((event.time or datetime.now(UTC)).timestamp() * 1e6) * 1000
        caller = TraceContextTextMapPropagator().extract({"traceparent": event.traceparent or ""}, Context())
        span = self._tracer.start_span(
            f"authorize {labels['gen_ai.tool.name']}",
            caller,
            attributes=labels | self._details(event),
            start_time=end - round(event.waited_ms * 1e6),
        )
        if resolution == "gate_error":  # a denial is the gate at work, not a fault
            span.set_status(trace.StatusCode.ERROR)
        span.end(end)
        in_span = trace.set_span_in_context(span, caller)  # for exemplars
        self._count.add(1, labels, in_span)
        self._wait.record(event.waited_ms / 1000, labels, in_span)

    def close(self) -> None:
        """Send what is batched. The program's own providers are for the program to shut down."""
        wait([in_background(shutdown) for shutdown in self._shutdowns], EXPORT_SECONDS + 0.5)

    def _bounded(self, tool: str) -> str:
        if len(self._tools) < MOST_TOOLS and len(tool) <= _LONGEST_NAME:
            self._tools.add(tool)
        return tool if tool in self._tools else "_OTHER"

    def _details(self, event: DecisionEvent | LeftToHostEvent) -> dict[str, Any]:
        details = {
            "gen_ai.tool.name": event.surface,
            "gen_ai.tool.call.id": event.call_id,
            "gen_ai.agent.name": event.agent_name,
            "session.id": event.session_id,
            "permission.tenant": event.tenant,
            "permission.request_id": event.request_id,
            "permission.turn_id": event.turn_id,
            "permission.decided_by": event.decided_by,
            "permission.matched_pattern": event.matched_pattern,
            "permission.origin": event.origin,
            "permission.forwarded": event.forwarded,
            "permission.value": event.value if self._values else None,
            "permission.reason": event.reason if self._values else None,
        } | {f"permission.metadata.{key}": value for key, value in event.metadata.items()}
        return {name: _attribute(value) for name, value in details.items() if value is not None}

    def _export_spans(self, endpoint: str | None, headers: dict[str, str]) -> trace.TracerProvider:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider(resource=_resource())
        exporter = OTLPSpanExporter(endpoint, headers=headers or None, timeout=EXPORT_SECONDS)
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=1000))
        self._shutdowns.append(provider.shutdown)
        return provider

    def _export_metrics(self, endpoint: str | None, headers: dict[str, str]) -> metrics.MeterProvider:
        from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
        from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
        from opentelemetry.sdk.metrics.export import AggregationTemporality, PeriodicExportingMetricReader

        # Running totals from many short processes could not be added up.
        deltas: dict[type, Any] | None = dict.fromkeys((Counter, Histogram), AggregationTemporality.DELTA)
        if os.environ.get("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"):
            deltas = None
        exporter = OTLPMetricExporter(
            endpoint, headers=headers or None, timeout=EXPORT_SECONDS, preferred_temporality=deltas
        )
        provider = MeterProvider([PeriodicExportingMetricReader(exporter)], _resource())
        self._shutdowns.append(provider.shutdown)
        return provider


def _resource() -> "Resource":
    from opentelemetry.sdk.resources import Resource

    resource = Resource.create()
    is_named = not str(resource.attributes["service.name"]).startswith("unknown_service")
    return resource if is_named else resource.merge(Resource({"service.name": APP}))


def _attribute(value: object) -> str | float:
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return shortened(value if isinstance(value, str) else json.dumps(value), _LONGEST_TEXT)
