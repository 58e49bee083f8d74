"""The text of `/metrics`. Its names are those that Prometheus gives the same metrics from OTLP."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import Metric, generate_latest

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


@dataclass
class _Collector:
    """Gives `prometheus_client` some points of one metric."""

    instrument: Instrument
    points: Sequence[Point]

    def collect(self) -> list[Metric]:
        kind, name, unit, description = self.instrument
        name = name.replace(".", "_") + ("_seconds" if unit == "s" else "")
        metric = Metric(name, description, kind)
        for labels, value, _ in self.points:
            if isinstance(value, Distribution):
                bounds = [*map(str, value.bounds), "+Inf"]
                for bound, count in zip(bounds, accumulate(value.counts), strict=True):
                    metric.add_sample(f"{name}_bucket", labels | {"le": bound}, count)
                metric.add_sample(f"{name}_count", labels, sum(value.counts))
                metric.add_sample(f"{name}_sum", labels, value.total)
            else:
                metric.add_sample(f"{name}_total" if kind == "counter" else name, labels, value)
        return [metric]
