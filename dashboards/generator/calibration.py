"""What runs use, against their caps and against a cap that is being considered."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models.dashboard import VariableSort

from dashboards.generator.panels import SHARE, Panel, choice, figure, lines, option, page, rows
from dashboards.generator.promql import DAY, FINISHED, RANGE, RUN_BUCKETS, SERVICE, Window

_LIMIT = 'limit="$limit"'
_CONTINUOUS = "max_cost|max_wall"
_PERCENTILES = (50, 95, 99)
_CAP = f"max by (agent_service) (last_over_time(outlay_run_cap{{{SERVICE}, {_LIMIT}}}[$__range]))"
_CAP_THEN = f"max by (agent_service) (outlay_run_cap{{{SERVICE}, {_LIMIT}}})"


def _percentile(rank: int, window: Window, by: str = "le") -> str:
    """Counts are rounded up: a run in the bucket from 2 to 3 made 3 calls, not 2.6."""
    counts, amounts = (
        f"histogram_quantile({rank / 100}, "
        + RUN_BUCKETS.growth(window, by, f'{_LIMIT}, limit{matches}"{_CONTINUOUS}"')
        + ")"
        for matches in ("!~", "=~")
    )
    return f"(ceil({counts})\nor {amounts}) >= 0"


def _share_above(bound: str, by: str = "", also_by: str = "") -> str:
    within = RUN_BUCKETS.growth(RANGE, by or also_by, f"{_LIMIT}, {bound}")
    every = RUN_BUCKETS.growth(RANGE, by, f'{_LIMIT}, le="+Inf"')
    return f"1 - {within}\n/ on ({by}) group_left () ({every} > 0)"


def dashboard() -> Dashboard:
    buckets = f"outlay_run_usage_bucket{{{_LIMIT}}}"
    variables = [
        choice("limit", "Limit", "outlay_run_usage_count", "limit").current(
            option("max_cost", "max_cost")
        ),
        choice("candidate", "Candidate cap", buckets, "le")
        .regex("/^[0-9.]+$/")
        .sort(VariableSort.NUMERICAL_ASC)
        .current(option("1.0", "1.0")),
    ]
    candidate, by_service = 'le="$candidate"', "agent_service, le"
    panels: list[Panel] = [
        figure(
            "Finished runs",
            "The runs behind these figures, whatever their status. With under a hundred, widen "
            "the period before you trust the 95th percentile.",
            FINISHED.growth(RANGE),
        ),
        figure(
            "Stopped by today's caps",
            "These runs count at what they had used when stopped. If there are many, the upper "
            "percentiles are too low: run the budget with `mode: shadow` for a while.",
            FINISHED.growth(RANGE, where='status="budget_exhausted"'),
        ),
        figure(
            "95th percentile of $limit",
            "Cost is in dollars and wall time in seconds. Choose one service and set its cap a "
            "little above this; `outlay calibrate` gives the exact figure.",
            _percentile(95, RANGE),
        ),
        figure(
            "Runs above the candidate cap",
            "The share of runs that the candidate would stop. Aim for under 5%. For cost and "
            "tokens a cap also needs room for the last hold: confirm with `outlay calibrate`.",
            _share_above(candidate),
            SHARE,
            alarm_at=0.05,
        ),
        lines(
            "$limit per run, against the cap",
            "Percentiles of the runs that finished in the day before each point. Raise a cap "
            "that p95 is nearing; lower one that is many times p99, since it will never fire.",
            {
                **{
                    f"{{{{agent_service}}}} p{rank}": _percentile(rank, DAY, by_service)
                    for rank in _PERCENTILES
                },
                "{{agent_service}} cap": _CAP_THEN,
            },
        )
        .span(24)
        .height(10)
        .max_data_points(100),
        rows(
            "$limit by service",
            "Percentiles are estimated from buckets. Give services that differ much a budget "
            "each, with `match`, and give a cap to any service that has none.",
            {
                "Runs": FINISHED.growth(RANGE, "agent_service"),
                **{f"p{rank}": _percentile(rank, RANGE, by_service) for rank in _PERCENTILES},
                "Cap": _CAP,
                "Above candidate": _share_above(candidate, "agent_service"),
            },
            {"Above candidate": SHARE},
        ).height(12),
        rows(
            "Share of runs that each cap would stop",
            "`le` is the cap. Pick the lowest whose share you can accept, and try it with "
            "`outlay calibrate --what-if`.",
            {"Stopped": "0 < (" + _share_above('le!="+Inf"', also_by="le") + ") < 1"},
            {"Stopped": SHARE},
        ).height(12),
    ]
    return page("calibration", "Calibration", "7d", panels, variables)
