"""OpenTelemetry's SDK: a span knows its run, and a flush includes the calls that are over."""

import sys
from types import ModuleType
from typing import Any

from outlay.hooks.context import runtime_if_loaded
from outlay.hooks.patching import Patcher
from outlay.scopes.traces import RUN_ID, run_id_of


def install_traces(patcher: Patcher, sdk: ModuleType) -> None:
    patcher.wrap(sdk.Tracer, "start_span", _start_span)


def install_provider(patcher: Patcher, sdk: ModuleType) -> None:
    for name in ("force_flush", "shutdown"):
        patcher.wrap(sdk.TracerProvider, name, _end_spans_first)


def install_processors(patcher: Patcher, export: ModuleType) -> None:
    for name in ("force_flush", "shutdown"):
        patcher.wrap(export.BatchSpanProcessor, name, _end_spans_first)


def install_in_memory(patcher: Patcher, exporter: ModuleType) -> None:
    for name in ("get_finished_spans", "clear"):
        patcher.wrap(exporter.InMemorySpanExporter, name, _end_spans_first)


def _start_span(
    start: Any, tracer: Any, /, name: str, context: Any = None, *args: Any, **kwargs: Any
) -> Any:
    api = sys.modules["opentelemetry.trace"]
    span = start(tracer, name, context, *args, **kwargs)
    run_id = run_id_of(api.get_current_span(context))
    # A span around a single request is not a run, or each call would get a fresh budget.
    kind = args[0] if args else kwargs.get("kind")
    if run_id is None and (kind is api.SpanKind.CLIENT or str(name).startswith("outlay.")):
        run_id = ""
    if run_id is not None and span is not api.INVALID_SPAN:
        setattr(span, RUN_ID, run_id)
    return span


def _end_spans_first(flush: Any, /, *args: Any, **kwargs: Any) -> Any:
    if runtime := runtime_if_loaded():
        runtime.tracer.end_stopped()
    return flush(*args, **kwargs)
