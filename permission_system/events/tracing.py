"""The caller's place in a trace, as a W3C `traceparent`. Nothing here imports OpenTelemetry."""

import re
import sys

PLUGIN = "otel"  # the built-in plugin that reports decisions

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def valid_traceparent(text: object) -> str | None:
    """None for anything else: a broken trace is no reason to refuse a call."""
    return text.strip() if isinstance(text, str) and _TRACEPARENT.fullmatch(text.strip()) else None


def current_traceparent() -> str | None:
    """That of the span which is current in this thread or task, if the program uses OpenTelemetry."""
    # Another thread may be in the middle of importing it.
    get_current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if get_current_span is None or not (span := get_current_span().get_span_context()).is_valid:
        return None
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
