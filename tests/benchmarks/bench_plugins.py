"""Services, chat and OpenTelemetry. The chat services are stand-ins on loopback, with no limit on their rate."""

import os
import queue
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from benchmarks.figures import Figure, elapsed_ms, in_turns, median_ms
from permission_system import PermissionSystem, ServiceRunner, hookimpl
from permission_system.plugins.otel import OpenTelemetry
from support.chat_desk import Desk
from support.chat_services import ANN, SlackStandIn, TelegramStandIn
from support.gating import DECIDED, Talker, bash, gate
from support.ledgers import Rig

# It replies with one word, so that a long run does not grow slower on the agent's side.
AGENT = """
import json, sys
from permission_system import PermissionSystem, Policy

with PermissionSystem(Policy.from_dict({"permission": {"*": "allow"}}), installed_plugins=False) as system:
    with system.session() as session:
        for line in sys.stdin:
            print(json.dumps(session.authorize(**json.loads(line)).resolution), flush=True)
"""


def measure(scale):
    yield from service(1000 * scale)
    for kind in (TelegramStandIn, SlackStandIn):
        yield from chat(kind, 10 * scale)
    yield telemetry(1000 * scale)


def service(burst):
    heard = queue.SimpleQueue()

    def listen(service):
        events = service.events("prompts:opened", DECIDED)
        heard.put("listening")
        for event in events:
            heard.put(event)

    class Listener:
        @hookimpl
        def register_services(self, register):
            register("listener", listen)

    def decide(count):
        for number in range(count):
            agent.authorize(*bash(f"ls {number}"))
        for _ in range(count):
            heard.get(timeout=30)

    system = PermissionSystem(plugins=[Listener()], installed_plugins=False)
    with system, ServiceRunner(system), Rig(None) as rig, Talker([sys.executable, "-c", AGENT]) as agent:
        heard.get(timeout=30)
        took = median_ms(lambda _: (rig.ask(), heard.get(timeout=30)), range(100))
        yield Figure("a prompt is opened and reaches a service", "library", took, "ms", at_most=20)
        took = median_ms(decide, [1] * 20)
        yield Figure("a rule's decision in another process reaches a service", "library", took, "ms", at_most=200)
        rate = burst / elapsed_ms(decide, burst) * 1000
        yield Figure(f"{burst:,} such decisions in a row", "library", rate, "a second", at_least=1000)


def chat(kind, agents):
    def until(look):
        while not (found := look()):
            time.sleep(0.001)
        return found

    with (
        tempfile.TemporaryDirectory() as home,
        patch.dict(os.environ, PERMISSION_SYSTEM_HOME=home, no_proxy="127.0.0.1"),
        kind() as stand_in,
        Desk(stand_in, Path(home), home) as desk,
    ):
        code = desk.invite("ann")
        desk.start()
        desk.pair(ANN, code)
        session, shown, answered = desk.session(), [], []
        for _ in range(agents):
            desk.enter_context(desk.session().turn())
        for number in range(15):
            began, decision = time.perf_counter(), desk.ask(command := f"git push origin topic-{number}!", session)
            card = until(lambda command=command: [each for each in stand_in.shown if command in each.text])[0]
            shown.append((tapped := time.perf_counter()) - began)
            tapping = desk.later(stand_in.tap, ANN, card, "Allow once")
            assert decision.result(30).allowed, stand_in.remarks
            answered.append(time.perf_counter() - tapped)
            tapping.result()
            stand_in.edited(card, "Allowed once")
    for what, times in (("a prompt to its message", shown), ("a button to the waiting call", answered)):
        name = f"{kind.name.title()}, {agents} agents at work: from {what}"
        yield Figure(name, "HTTP", statistics.median(times) * 1000, "ms", at_most=100)


def telemetry(calls):
    """Spans are made on the plugin's thread, so each round waits for the last of them."""
    trace.set_tracer_provider(tracers := TracerProvider())
    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
    tracers.add_span_processor(BatchSpanProcessor(spans := InMemorySpanExporter(), max_queue_size=calls))

    def run(plugins, _):
        with gate(plugins=[each() for each in plugins]) as (session, _):
            for number in range(calls):
                assert session.authorize(*bash(f"ls {number}")).allowed
        tracers.force_flush()

    without, traced = in_turns(3, partial(run, []), partial(run, [OpenTelemetry]))
    assert len(spans.get_finished_spans()) == 4 * calls
    name = f"OpenTelemetry adds to each of {calls:,} calls"
    return Figure(name, "library", (traced - without) / calls * 1000, "µs", at_most=500)
