"""Hands events and readings to the OpenTelemetry SDK. Only the thread in `otlp.py` imports this.

The providers belong to one sidecar, and none of them is made global.
"""

import time
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from opentelemetry.context import Context
from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider, export
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from outlay_sidecar.telemetry.events import Event
from outlay_sidecar.telemetry.instruments import Distribution, Instrument, Point, Readings

_SCOPE = InstrumentationScope("outlay.sidecar")

_EXPORTERS = {
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "LOGS": ("log_exporter", "OTLPLogExporter"),
}


class _Producer(export.MetricProducer):
    def __init__(self, read: Callable[[float], Readings]) -> None:
        self._read = read

    def produce(self, timeout_millis: float = 10_000) -> list[export.ScopeMetrics]:
        readings, now_ns = self._read(timeout_millis / 1000), time.time_ns()
        metrics = [_metric(instrument, points, now_ns) for instrument, points in readings.items()]
        return [export.ScopeMetrics(_SCOPE, metrics, "")] if metrics else []


class Providers:
    """A signal that is not configured has a provider with nothing behind it."""

    def __init__(self, signals: dict[str, str], read: Callable[[float], Readings]) -> None:
        exporters = {signal: _exporter(signal, package) for signal, package in signals.items()}
        from_variables = OTELResourceDetector().detect()
        resource = Resource.create({"service.name": "outlay"}).merge(from_variables)

        traces = TracerProvider(resource=resource, shutdown_on_exit=False)
        logs = LoggerProvider(resource, shutdown_on_exit=False)
        self._readers = []
        if exporter := exporters.get("TRACES"):
            traces.add_span_processor(BatchSpanProcessor(exporter))
        if exporter := exporters.get("LOGS"):
            logs.add_log_record_processor(BatchLogRecordProcessor(exporter))
        if exporter := exporters.get("METRICS"):
            self._readers = [
                export.PeriodicExportingMetricReader(exporter, metric_producers=[_Producer(read)])
            ]
        self.all = (traces, logs, MeterProvider(self._readers, resource, shutdown_on_exit=False))
        self._tracer = traces.get_tracer(_SCOPE.name) if "TRACES" in signals else None
        self._logger = logs.get_logger(_SCOPE.name)

    def export_metrics(self) -> None:
        for reader in self._readers:
            reader.collect()

    def emit(self, event: Event) -> None:
        carrier = {"traceparent": event.traceparent} if event.traceparent else {}
        context = TraceContextTextMapPropagator().extract(carrier, Context())
        if event.span_name and self._tracer:
            span = self._tracer.start_span(
                event.span_name, context, attributes=event.attributes, start_time=event.started_ns
            )
            if event.error:
                span.set_status(StatusCode.ERROR, event.error)
            span.end(event.ended_ns or event.started_ns)
            context = set_span_in_context(span, context)
        if event.body:
            severity = SeverityNumber.WARN if event.error else SeverityNumber.INFO
            self._logger.emit(
                timestamp=event.started_ns,
                context=context,
                severity_number=severity,
                severity_text=severity.name,
                event_name=event.name,
                body=event.body,
                attributes=event.attributes,
            )


def _exporter(signal: str, package: str) -> Any:
    module, name = _EXPORTERS[signal]
    return getattr(import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module}"), name)()


def _metric(instrument: Instrument, points: Sequence[Point], now_ns: int) -> export.Metric:
    numbers, histograms = [], []
    for labels, value, since_ms in points:
        # A ledger's series began by the store's clock, which may be ahead of ours.
        since_ns = min(since_ms * 10**6, now_ns)
        if isinstance(value, Distribution):
            counts, bounds = value.counts, value.bounds
            point = export.HistogramDataPoint(
                labels, since_ns, now_ns, sum(counts), value.total, counts, bounds, None, None
            )
            histograms.append(point)
        else:
            numbers.append(export.NumberDataPoint(labels, since_ns, now_ns, value))
    cumulative = export.AggregationTemporality.CUMULATIVE
    data: dict[str, export.Sum | export.Gauge | export.Histogram] = {
        "counter": export.Sum(numbers, cumulative, is_monotonic=True),
        "gauge": export.Gauge(numbers),
        "histogram": export.Histogram(histograms, cumulative),
    }
    kind, name, unit, description = instrument
    return export.Metric(name, description, unit, data[kind])
