"""`outlay calibrate`."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from outlay.errors import ConfigError, OutlayError
from outlay.limits import checked_limits
from outlay_sidecar.cli.calibrate_reading import read_runs
from outlay_sidecar.cli.calibrate_terminal import print_study
from outlay_sidecar.cli.client import connect
from outlay_sidecar.cli.options import JsonFlag, parse_usd
from outlay_sidecar.cli.output import print_json, say
from outlay_sidecar.reports.calibration.runs import by_service
from outlay_sidecar.reports.calibration.study import Study, study_of
from outlay_sidecar.reports.calibration.what_if import what_if

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LONGEST_PERIOD = timedelta(days=3650)


def calibrate(
    since: Annotated[
        str, typer.Option(metavar="PERIOD", help="How far back to look: 90m, 12h, 3d, 2w.")
    ] = "7d",
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Only this service.")] = None,
    min_runs: Annotated[
        int, typer.Option(min=1, metavar="N", help="The fewest successful runs to recommend from.")
    ] = 20,
    trials: Annotated[
        list[str] | None,
        typer.Option("--what-if", metavar="LIMIT=N", help="Try a cap on each run. Repeatable."),
    ] = None,
    cost_per_write: Annotated[
        str | None,
        typer.Option(metavar="USD", help="What a write or destructive call costs, for --what-if."),
    ] = None,
    print_policy: Annotated[
        bool, typer.Option("--print-policy", help="Print a policy with the recommended caps.")
    ] = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Also write a report with plots."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Recommend caps from recorded runs."""
    period, caps = _parse_period(since), _parse_caps(trials or [])
    write_nanos = 0 if cost_per_write is None else parse_usd("--cost-per-write", cost_per_write)
    if cost_per_write is not None and not caps.keys() & {"max_writes", "max_destructive"}:
        raise ConfigError("--cost-per-write needs a cap on tool calls, like --what-if max_writes=4")
    if print_policy and (as_json or caps):
        raise ConfigError("--print-policy prints only the policy: leave out --json and --what-if")

    now = datetime.now(UTC).replace(microsecond=0)
    with connect() as client:
        runs = read_runs(client, since_ms=int((now - period).timestamp() * 1000))
    services = by_service(run for run in runs if service in (None, run.service))
    if runs and not services:
        raise OutlayError(f"no run of {service!r} finished in the last {since}; see `outlay runs`")
    study = study_of(services, now - period, now, min_runs)
    if caps:
        study.what_if = what_if(services, caps, write_nanos, study.days)

    if html:
        from outlay_sidecar.reports.calibration.html_report import render_report

        html.write_text(render_report(study, services), encoding="utf-8")
        say(f"wrote {html}")
    if print_policy:
        _print_policy(study)
    elif as_json:
        print_json(msgspec.to_builtins(study))
    else:
        print_study(study)


def _print_policy(study: Study) -> None:
    from outlay_sidecar.reports.calibration.draft import draft_policy

    draft = draft_policy(study)
    for sentence in draft.left_out:
        say(sentence)
    if not draft.text:
        raise OutlayError("there is no cap to recommend, and so no policy")
    print(draft.text, end="")


def _parse_period(text: str) -> timedelta:
    if found := re.fullmatch(r"([1-9][0-9]{0,6})([mhdw])", text):
        period = timedelta(**{_UNITS[found[2]]: int(found[1])})
        if period <= _LONGEST_PERIOD:
            return period
    raise ConfigError(
        f"--since: {text[:60]!r} is not a period like 90m, 12h, 3d or 2w, "
        f"of at most {_LONGEST_PERIOD.days}d"
    )


def _parse_caps(trials: list[str]) -> dict[str, int]:
    given: dict[str, str | int] = {}
    for trial in trials:
        name, equals, text = trial.partition("=")
        if not equals:
            raise ConfigError(f"--what-if: {trial[:60]!r} is not LIMIT=N, like max_writes=4")
        if name in given:
            raise ConfigError(f"--what-if: {name} is given twice")
        given[name] = text
        with suppress(ValueError):  # left as text, it is dollars or is refused below
            given[name] = int(text)
    try:
        return checked_limits(given)
    except ConfigError as error:
        raise ConfigError(f"--what-if: {error}") from None
