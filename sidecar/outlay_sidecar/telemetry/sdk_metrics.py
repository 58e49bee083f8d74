"""Readings in the OpenTelemetry SDK's data model, which both kinds of export start from."""

import time
from collections.abc import Sequence

from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    Gauge,
    Histogram,
    HistogramDataPoint,
    Metric,
    NumberDataPoint,
    ScopeMetrics,
    Sum,
)
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from outlay_sidecar.telemetry.instruments import Distribution, Instrument, Point

SCOPE = InstrumentationScope("outlay.sidecar")


def scope_metrics(*families: tuple[Instrument, Sequence[Point]]) -> ScopeMetrics:
    now_ns = time.time_ns()
    return ScopeMetrics(SCOPE, [_metric(*family, now_ns) for family in families], "")


def _metric(instrument: Instrument, points: Sequence[Point], now_ns: int) -> Metric:
    numbers, histograms = [], []
    for labels, value, since_ms in points:
        # A ledger's series began by the store's clock, which may be ahead of ours.
        since_ns = min(since_ms * 10**6, now_ns)
        if isinstance(value, Distribution):
            bounds, counts, total = value
            histograms.append(
                HistogramDataPoint(
                    labels, since_ns, now_ns, sum(counts), total, counts, bounds, None, None
                )
            )
        else:
            numbers.append(NumberDataPoint(labels, since_ns, now_ns, value))
    data: dict[str, Sum | Gauge | Histogram] = {
        "counter": Sum(numbers, AggregationTemporality.CUMULATIVE, is_monotonic=True),
        "gauge": Gauge(numbers),
        "histogram": Histogram(histograms, AggregationTemporality.CUMULATIVE),
    }
    return Metric(instrument.name, instrument.description, instrument.unit, data[instrument.kind])
