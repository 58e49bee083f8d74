"""Exports the guard's spans for a program that has an OTLP endpoint but sets up no tracing.

The provider is never made the global one. That can be set only once, and is the program's to set.
"""

import os
from functools import cache
from typing import Any

from outlay.hooks.imports import load
from outlay.settings import resource

_EXPORTERS = {
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http.trace_exporter:OTLPSpanExporter",
    "grpc": "opentelemetry.exporter.otlp.proto.grpc.trace_exporter:OTLPSpanExporter",
}


@cache
def fallback_tracer() -> Any:
    """A tracer that exports by OTLP, or None if none is asked for or can be had."""
    if not _otlp_setting("ENDPOINT") or "otlp" not in os.getenv("OTEL_TRACES_EXPORTER", "otlp"):
        return None
    protocol = _otlp_setting("PROTOCOL") or "http/protobuf"
    try:
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider(resource=Resource.create(resource()))
        provider.add_span_processor(BatchSpanProcessor(load(_EXPORTERS[protocol])()))
    except Exception as error:  # telemetry must never stop a call
        import logging

        logging.getLogger("outlay").warning(
            "outlay: no spans are exported over %s (%r). That takes opentelemetry-sdk and "
            "opentelemetry-exporter-otlp in this program's environment",
            protocol,
            error,
        )
        return None
    return provider.get_tracer("outlay")


def _otlp_setting(name: str) -> str | None:
    return os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.getenv(f"OTEL_EXPORTER_OTLP_{name}")
