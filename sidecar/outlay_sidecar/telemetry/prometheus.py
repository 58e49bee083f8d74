"""The text of `/metrics`. Its names are those that Prometheus gives the same metrics from OTLP."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from outlay_sidecar.telemetry.instruments import Distribution, Instrument, Point, Readings
from outlay_sidecar.telemetry.pacing import with_pauses

# So many points take about a millisecond to write.
_POINTS_AT_ONCE = {"counter": 50, "gauge": 50, "histogram": 2}


async def render(readings: Readings) -> bytes:
    return b"".join([piece async for piece in with_pauses(_pieces(readings))])


def _pieces(readings: Readings) -> Iterator[bytes]:
    """One metric can have thousands of series, so it is written in pieces between decisions."""
    for instrument, points in readings.items():
        step = _POINTS_AT_ONCE[instrument.kind]
        for start in range(0, len(points), step):
            text = generate_latest(_Collector(instrument, points[start : start + step]))
            # Every piece starts with HELP and TYPE lines, which a metric may have only once.
            yield text.split(b"\n", 2)[2] if start else text


class _Collector:
    """Gives `prometheus_client` some points of one metric."""

    def __init__(self, instrument: Instrument, points: Sequence[Point]) -> None:
        self._instrument, self._points = instrument, points

    def collect(self) -> list[Metric]:
        kind, name, unit, description = self._instrument
        name = name.replace(".", "_") + ("_seconds" if unit == "s" else "")
        labels = list(self._points[0].labels)
        if kind == "histogram":
            histogram = HistogramMetricFamily(name, description, labels=labels)
            for point in self._points:
                assert isinstance(point.value, Distribution)
                bounds, counts, total = point.value
                buckets = list(zip([*map(str, bounds), "+Inf"], accumulate(counts), strict=True))
                histogram.add_metric([point.labels[each] for each in labels], buckets, total)
            return [histogram]
        family = CounterMetricFamily if kind == "counter" else GaugeMetricFamily
        numbers = family(name, description, labels=labels)
        for point in self._points:
            assert not isinstance(point.value, Distribution)
            numbers.add_metric([point.labels[each] for each in labels], point.value)
        return [numbers]
