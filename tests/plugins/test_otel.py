"""The OpenTelemetry plugin, with the real SDK: in a program, and sending to a collector on loopback."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry import metrics, trace
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from permission_system import Answer, Policy
from permission_system.gate.deferral import Deferral
from permission_system.plugins.otel import OpenTelemetry
from permission_system.plugins.otel_reporter import MOST_TOOLS
from permission_system.testing import ScriptedUI
from support import COMMAND, cli, eventually
from support.gating import bash, gate
from support.hooks import ScriptedHost, end_residents, residents

TRACE = "0af7651916cd43dd8448eb211c80319c"


def traceparent(span):
    return f"00-{TRACE}-{span * 16}-01"


class Program:
    """An SDK that keeps everything in memory. It stands in for the global providers, which can be set only once."""

    def __init__(self, monkeypatch):
        self._spans, self._metrics = InMemorySpanExporter(), InMemoryMetricReader()
        tracers, meters = TracerProvider(shutdown_on_exit=False), MeterProvider([self._metrics], shutdown_on_exit=False)
        tracers.add_span_processor(SimpleSpanProcessor(self._spans))
        monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracers)
        monkeypatch.setattr(metrics, "get_meter_provider", lambda: meters)
        self.tracer = tracers.get_tracer("program")

    def spans(self):
        return [span for span in self._spans.get_finished_spans() if span.name.startswith("authorize")]

    def points(self, name):
        (scope,) = self._metrics.get_metrics_data().resource_metrics[0].scope_metrics
        return next(metric for metric in scope.metrics if metric.name == name).data.data_points


@pytest.fixture
def program(monkeypatch):
    return Program(monkeypatch)


def traced(*arguments, **options):
    plugin = OpenTelemetry()
    plugin.name = "otel"
    return gate(*arguments, plugins=[plugin], **options)


def test_a_span_lies_under_the_callers_and_around_the_wait(program):
    asked_at = []

    def person(_):
        asked_at.append(time.time_ns())
        return Answer.allow()

    with traced(person, metadata={"tenant": "acme"}) as (session, _), program.tracer.start_as_current_span("t") as tool:
        session.authorize(*bash("API_TOKEN=correct-horse git push"), call_id="call-1")
    (span,) = program.spans()
    assert (span.name, span.parent.span_id) == ("authorize bash", tool.context.span_id)
    assert span.start_time < asked_at[0] < span.end_time
    assert span.attributes["permission.value"] == "API_TOKEN=*** git push"
    assert span.attributes["gen_ai.tool.call.id"] == "call-1"
    assert span.attributes["permission.metadata.tenant"] == "acme"
    (wait,) = program.points("permission.wait")
    assert wait.sum == pytest.approx((span.end_time - span.start_time) / 1e9)
    assert wait.attributes["permission.resolution"] == "user_approved"


def test_each_task_and_thread_has_its_own_parent(program):
    async def call(session, command):
        with program.tracer.start_as_current_span(command) as span:
            await session.authorize_async(*bash(command))
            await asyncio.to_thread(session.authorize, *bash(f"ls {command}"))
        return {command: span.context.span_id, f"ls {command}": span.context.span_id}

    async def both(session):
        return await asyncio.gather(call(session, "make"), call(session, "tox"))

    with traced(ScriptedUI(Answer.allow(), Answer.allow())) as (session, _):
        first, second = asyncio.run(both(session))
    assert {span.attributes["permission.value"]: span.parent.span_id for span in program.spans()} == first | second


@pytest.mark.parametrize(("above", "below"), [(traced, traced), (traced, gate), (gate, traced)])
def test_a_forwarded_decision_counts_once(program, above, below):
    with above(ScriptedUI(Answer.allow())) as (parent, _), below(environment=parent.child_env()) as (child, _):
        child.authorize(*bash("make"), traceparent=traceparent("1"))
    assert [span.parent.span_id for span in program.spans()] == [int("1" * 16, 16)]
    assert [point.value for point in program.points("permission.decisions")] == [1]


def test_made_up_tools_do_not_multiply_the_metrics(program):
    with traced(given=Policy.from_dict({"permission": {"*": "deny"}})) as (session, _):
        for number in range(MOST_TOOLS + 10):
            session.authorize(f"tool{number}", {})
    assert len(program.points("permission.decisions")) == MOST_TOOLS + 1
    assert program.spans()[-1].attributes["gen_ai.tool.name"] == f"tool{MOST_TOOLS + 9}"


def test_a_call_that_is_left_to_the_host_is_reported_and_values_can_be_left_out(program, home, tmp_path):
    (home / "settings.json").write_text('{"plugins": {"otel": {"values": false}}}')
    with traced(given=Policy.from_dict({"extends": "starter"}), cwd=tmp_path) as (session, _):
        session.authorize(*bash("mkdir plans"), deferral=Deferral())
    (span,) = program.spans()
    assert span.attributes["permission.result"] == "defer"
    assert "plans" not in str(dict(span.attributes))


@pytest.mark.parametrize("settings", [{"endpoint": "localhost:4318"}, {"endpont": "http://localhost:4318"}])
def test_a_wrong_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        OpenTelemetry().plugin_configure(settings)


def test_without_a_setup_nothing_is_imported_and_nothing_listens():
    script = """
import sys
from permission_system import PermissionSystem
with PermissionSystem() as system:
    system.session().authorize("bash", {"command": "ls"})
    print([each.state for each in system.plugins.statuses() if each.name == "otel"])
print([name for name in sys.modules if name.startswith("opentelemetry")])
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["['off']", "[]"]


@contextmanager
def collector():
    """Yields its address, and lists of the spans, the counts and the keys that it is sent."""
    spans, counts, keys = [], [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            keys.append(self.headers["x-key"])
            if self.path == "/v1/traces":
                spans.extend(ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans)
            else:
                found = ExportMetricsServiceRequest.FromString(body).resource_metrics[0].scope_metrics[0].metrics
                counts.extend(point.as_int for metric in found for point in metric.sum.data_points)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", spans, counts, keys
        server.shutdown()


def test_exec_under_run_sends_one_span_to_the_collector_in_the_environment(tmp_path):
    with collector() as (url, spans, counts, _):
        environment = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "TRACEPARENT": traceparent("1")}
        done = cli("run", "--", *COMMAND, "exec", "--", "echo", "hi", env=environment, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("hi\n", "")
    assert [(span.trace_id.hex(), span.parent_span_id.hex()) for span in spans] == [(TRACE, "1" * 16)]
    assert counts == [1]


def test_the_hook_sends_each_call_under_its_own_traceparent(home, tmp_path):
    with collector() as (url, spans, counts, keys):
        settings = {"plugins": {"otel": {"endpoint": url, "headers": {"x-key": "made-up"}}}}
        (home / "settings.json").write_text(json.dumps(settings))
        try:
            for span in "12":
                host = ScriptedHost("claude-code", tmp_path, TRACEPARENT=traceparent(span))
                host.shell("ls", tool_use_id=f"toolu_{span}").output()
            eventually(lambda: len(spans) == 2)
            os.kill(residents(home)[0], signal.SIGTERM)
            eventually(lambda: sum(counts) == 2)
        finally:
            end_residents(home)
    assert [span.parent_span_id.hex() for span in spans] == ["1" * 16, "2" * 16]
    assert "toolu_2" in str(spans[1].attributes)
    assert set(keys) == {"made-up"}
