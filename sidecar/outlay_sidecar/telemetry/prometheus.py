"""The text of `/metrics`, written by OpenTelemetry's Prometheus exporter."""

from collections.abc import Iterator, Sequence

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricsData, ResourceMetrics
from opentelemetry.sdk.resources import Resource
from prometheus_client import CollectorRegistry, generate_latest

from outlay_sidecar.telemetry.instruments import Instrument, Point, Readings
from outlay_sidecar.telemetry.pacing import with_pauses
from outlay_sidecar.telemetry.sdk_metrics import scope_metrics

# About a millisecond's work.
_POINTS_AT_ONCE = {"counter": 50, "gauge": 50, "histogram": 2}


class PrometheusText(PrometheusMetricReader):
    """This reader takes no metric producers, so it is handed the data."""

    def __init__(self) -> None:
        self._own_registry = CollectorRegistry()
        super().__init__(
            disable_target_info=True, scope_info_enabled=False, registry=self._own_registry
        )
        MeterProvider([self], Resource.get_empty(), shutdown_on_exit=False)

    async def render(self, readings: Readings) -> bytes:
        return b"".join([piece async for piece in with_pauses(self._pieces(readings))])

    def _pieces(self, readings: Readings) -> Iterator[bytes]:
        for instrument, points in readings.items():
            step = _POINTS_AT_ONCE[instrument.kind]
            for start in range(0, len(points), step):
                text = self._text(instrument, points[start : start + step])
                # Only a metric's first piece keeps the HELP and TYPE lines.
                yield text.split(b"\n", 2)[2] if start else text

    def _text(self, instrument: Instrument, points: Sequence[Point]) -> bytes:
        scopes = [scope_metrics((instrument, points))]
        self._receive_metrics(MetricsData([ResourceMetrics(Resource.get_empty(), scopes, "")]))
        return generate_latest(self._own_registry)
