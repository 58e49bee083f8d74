"""The sentences and figures that the terminal and the HTML report share."""

from outlay.money import format_usd
from outlay_sidecar.reports import formatting
from outlay_sidecar.reports.calibration.runs import COST, count_runs
from outlay_sidecar.reports.calibration.study import ServiceAdvice
from outlay_sidecar.reports.calibration.what_if import Saving, WhatIf
from outlay_sidecar.schema.views import writes_include_destructive

SAVING_HEADINGS = (
    "service",
    ">runs stopped",
    ">of them successful",
    ">stopped/day",
    ">tool calls saved/day",
    ">requests saved/day",
    ">saved/day",
)


def share(part: int | None, whole: int) -> str:
    if part is None:
        return "-"
    return f"{part:,} ({part / whole:.1%})" if part else "0"


def figure(limit: str, value: int | None) -> str:
    if value is None:
        return "-"
    if limit == COST:
        # Round to three significant digits, but always keep the cents.
        value = round(value, -min(max(len(str(value)) - 3, 0), 7))
    if limit == "max_wall_ms" and value < 1000:
        return f"{value}ms"
    return formatting.amount(limit, value)


def cap(limit: str, value: int | None) -> str:
    """Like `figure`, but a cost is not rounded, since people copy a cap into their policy."""
    return format_usd(value) if limit == COST and value is not None else figure(limit, value)


def outcomes(group: ServiceAdvice) -> str:
    return (
        f"{count_runs(group.runs, 'successful')}, {group.failed:,} failed, "
        f"{group.cut_off:,} cut off by a cap"
    )


def conclusion(group: ServiceAdvice, min_runs: int) -> str:
    if group.would_stop is None:
        return f"Too few successful runs to recommend caps: it takes {min_runs:,}."
    return (
        f"Together, these caps would have stopped {share(group.would_stop, group.runs)} "
        f"of {count_runs(group.runs, 'successful')}."
    )


def what_if_title(what_if: WhatIf) -> str:
    price = what_if.cost_per_write_nanos
    priced = f", at {format_usd(price)} a write" if price else ""
    included = " (destructive calls included)" if writes_include_destructive(what_if.limits) else ""
    return f"What if each run had {formatting.limits(what_if.limits)}{included}{priced}?"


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
