"""Queries on the ledger's metrics that are exact, however many sidecars report them."""

from dataclasses import dataclass
from typing import NamedTuple

SERVICE = 'agent_service=~"$service"'

# A series may be this old before Prometheus first sees it.
_FIRST_SCRAPE_S = 300


class Window(NamedTuple):
    duration: str
    seconds: str


RANGE = Window("$__range", "$__range_ms / 1000")
STEP = Window("$__interval", "$__interval_ms / 1000")
DAY = Window("1d", "86400")


@dataclass(frozen=True)
class Tally:
    """Counters that the ledger begins together. The gauge `began` says when."""

    began: str
    labels: str


USAGE = Tally("outlay_usage_first_timestamp_seconds", "agent_service, provider, model")
TOOLS = Tally("outlay_tool_first_timestamp_seconds", "agent_service, effect, tool")
REFUSALS = Tally(
    "outlay_refusal_first_timestamp_seconds", "agent_service, budget, scope, limit, mode"
)
RUNS = Tally("outlay_run_first_timestamp_seconds", "agent_service")


@dataclass(frozen=True)
class Counter:
    name: str
    tally: Tally
    labels: str = ""  # beyond the tally's

    def growth(self, window: Window, by: str = "", where: str = "") -> str:
        """What `increase()` estimates, but exact, and with a new series' first value included.

        It is measured from the value at the window's start; failing that, from zero if the series
        is new, and from its first sample if Prometheus was not yet watching.
        """
        series = f"{self.name}{{{_joined(SERVICE, where)}}}"
        tally = _joined("ledger", self.tally.labels)
        each = f"by ({_joined(tally, self.labels)})"
        span = f"[{window.duration}]"
        latest = f"max {each} (max_over_time({series}{span}))"
        is_new = (
            f"max_over_time({self.tally.began}{span})"
            f" > time() - {window.seconds} - {_FIRST_SCRAPE_S}"
        )
        return (
            f"sum by ({by}) (\n"
            f"  {latest}\n"
            f"  - (\n"
            f"    max {each} ({series} offset {window.duration})\n"
            f"    or min {each} (min_over_time({series}{span}) unless on ({tally}) ({is_new}))\n"
            f"    or 0 * {latest}\n"
            f"  )\n"
            f")"
        )


@dataclass(frozen=True)
class Net:
    """What was charged, less the upper bounds that were later corrected."""

    stem: str
    labels: str = ""

    def growth(self, window: Window, by: str = "") -> str:
        charged, returned = (
            Counter(self.stem.format(side), USAGE, self.labels).growth(window, by)
            for side in ("charged", "returned")
        )
        return f"{charged}\n-\n{returned}"


COST = Net("outlay_cost_{}_usd_total")
TOKENS = Net("outlay_tokens_{}_total", "type")
REQUESTS = Counter("outlay_model_requests_total", USAGE)
IRREGULAR = Counter("outlay_irregular_charges_total", USAGE, "kind")
TOOL_CALLS = Counter("outlay_tool_calls_total", TOOLS, "outcome")
REFUSED = Counter("outlay_refusals_total", REFUSALS)
FINISHED = Counter("outlay_runs_total", RUNS, "status")
RUN_BUCKETS = Counter("outlay_run_usage_bucket", RUNS, "limit, le")


def once(gauge: str, by: str = "") -> str:
    """A ledger gauge, taken once for each ledger."""
    return f"max by ({_joined('ledger', by)}) ({gauge})"


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))
