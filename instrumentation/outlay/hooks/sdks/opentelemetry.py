"""OpenTelemetry's SDK. Whoever flushes or reads spans gets those of the calls that are over."""

from typing import Any

from outlay.calls import stopped_spans
from outlay.hooks.patching import patch


def install(trace: Any) -> None:
    _flush_with(trace.TracerProvider, "force_flush", "shutdown")


def install_processors(export: Any) -> None:
    _flush_with(export.BatchSpanProcessor, "force_flush", "shutdown")


def install_in_memory(exporter: Any) -> None:
    _flush_with(exporter.InMemorySpanExporter, "get_finished_spans", "clear")


def _flush_with(owner: Any, *names: str) -> None:
    for name in names:
        patch(owner, name, _end_spans_first)


def _end_spans_first(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    stopped_spans.end_all()
    return wrapped(*args, **kwargs)
