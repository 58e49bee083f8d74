"""The sentences and figures that the terminal and the report share."""

from collections.abc import Iterator

from outlay.money import format_usd
from outlay_sidecar.reports import formatting
from outlay_sidecar.reports.calibration.advice import Group
from outlay_sidecar.reports.calibration.runs import (
    COST,
    HELD_LIMITS,
    ServiceRuns,
    pools_tool_calls,
    stopped,
)
from outlay_sidecar.reports.calibration.what_if import Saving, WhatIf
from outlay_sidecar.schema.wording import limit_name

SAVING_HEADINGS = (
    "service",
    ">runs stopped",
    ">of them successful",
    ">stopped/day",
    ">tool calls saved/day",
    ">requests saved/day",
    ">saved/day",
)


def count(number: int, kind: str = "") -> str:
    """`3 failed runs`."""
    return " ".join(filter(None, (f"{number:,}", kind, "run" if number == 1 else "runs")))


def share(part: int | None, whole: int) -> str:
    if part is None:
        return "-"
    return f"{part:,} ({part / whole:.1%})" if part else "0"


def figure(limit: str, value: int | None) -> str:
    if value is None:
        return "-"
    if limit == COST:
        # Three digits that count, and never less than cents.
        value = round(value, -min(max(len(str(value)) - 3, 0), 7))
    if limit == "max_wall_ms" and value < 1000:
        return f"{value}ms"
    return formatting.amount(limit, value)


def cap(limit: str, value: int | None) -> str:
    return format_usd(value) if limit == COST and value is not None else figure(limit, value)


def outcomes(group: Group) -> str:
    return (
        f"{count(group.runs, 'successful')}, {group.failed:,} failed, "
        f"{group.cut_off:,} cut off by a cap"
    )


def verdict(group: Group, min_runs: int) -> str:
    if group.would_stop is None:
        return f"Too few successful runs to recommend caps: it takes {min_runs:,}."
    return (
        f"Together, these caps would have stopped {share(group.would_stop, group.runs)} "
        f"of {count(group.runs, 'successful')}."
    )


def notes(group: Group, runs: ServiceRuns, min_runs: int) -> Iterator[str]:
    """Whatever was left out of the figures, or should change how they are read."""
    if group.cut_off:
        causes = ", ".join(f"{n:,} by {limit_name(x)}" for x, n in group.cut_off_by.items())
        yield f"Cut off, and left out of the figures: {causes}."
    if group.cut_off * 20 > group.runs + group.cut_off:
        yield (
            "Over 5% were cut off, so the figures show only what fits under today's caps. "
            "Record with `mode: shadow` to see what those runs need."
        )
    if group.upper_bound:
        yield (
            f"Left out of the cost and token percentiles: {count(group.upper_bound)} with calls "
            "that reported no usage."
        )
    if group.unpriced:
        yield (
            f"Left out of the cost percentiles: {count(group.unpriced)} with calls that have no "
            "price. Add the model under `models` in the policy."
        )
    for limit in HELD_LIMITS:
        advice, name = group.limits[limit], limit_name(limit)
        if advice.unbounded:
            result = "none is recommended" if advice.recommended is None else "counted as stopped"
            yield (
                f"Any {name} would refuse {count(advice.unbounded)} with calls that it cannot "
                f"bound: {result}. See `outlay check --model` and `unbounded_hold`."
            )
        elif advice.runs < min_runs and not group.too_few:
            yield f"Too few runs with exact usage to recommend a {name}: {advice.runs:,}."
    if group.enclosing:
        yield f"Left out: {count(group.enclosing, 'process')} with other runs inside."
    if over := len(stopped(runs.enclosing, group.caps)):
        yield (
            "Unless `run_boundary` is `agent` or `trace`, a run budget binds the whole process "
            f"too, and these caps would have stopped {over:,} of those."
        )


def what_if_title(what_if: WhatIf) -> str:
    price = what_if.cost_per_write_nanos
    priced = f", at {format_usd(price)} a write" if price else ""
    pooled = " (destructive calls included)" if pools_tool_calls(what_if.limits) else ""
    return f"What if each run had {formatting.limits(what_if.limits)}{pooled}{priced}?"


def saving_rows(what_if: WhatIf) -> list[list[str]]:
    rows = [_saving_row(service, saving) for service, saving in what_if.services.items()]
    return [*rows, _saving_row("(all)", what_if.total)] if len(rows) > 1 else rows


def _saving_row(service: str, saving: Saving) -> list[str]:
    return [
        service,
        share(saving.runs_stopped, saving.runs),
        f"{saving.successful_runs_stopped:,}",
        f"{saving.runs_stopped_per_day:,.1f}",
        f"{saving.tool_calls_saved_per_day:,.1f}",
        f"{saving.model_requests_saved_per_day:,.1f}",
        format_usd(round(saving.saved_nanos_per_day, -7)),
    ]
