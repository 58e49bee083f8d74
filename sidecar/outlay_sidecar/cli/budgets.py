"""`outlay budgets` and `outlay grant`: standing budgets, and top-ups."""

import uuid
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from outlay.errors import ConfigError
from outlay_sidecar.cli.client import call, connect, connect_to_raise_caps
from outlay_sidecar.cli.options import JsonFlag, PolicyFlag, WhoFlag, login_name, with_limit_flags
from outlay_sidecar.cli.output import print_json, print_line, print_table, say
from outlay_sidecar.reports import formatting
from outlay_sidecar.schema.wording import limit_name

_HEADINGS = ("budget", "by", "window", "limit", ">cap", ">spent", ">held", ">remaining", "resets")


def budgets(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only this budget.")] = None,
    policy: PolicyFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List standing budgets: spend, remainder and reset time."""
    with connect(policy) as client:
        found = call(client, "/v1/budgets", name=name)
    counters = found["budgets"]
    if as_json:
        print_json(found)
    elif counters:
        print_table(_HEADINGS, (row for counter in counters for row in _counter_rows(counter)))
        if grants := [row for counter in counters for row in _grant_rows(counter)]:
            print_line()
            print_table(("granted", "budget", "by", "added", "who", "why"), grants)
    else:
        named = f" named {name!r}" if name else ""
        print_line(f"No standing budget{named} has been used in its current window.")
    if found["truncated"]:
        say(f"only {len(counters):,} counters are listed. Name a budget to see fewer.")


@with_limit_flags
def grant(
    *,
    run_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="The run or thread to top up.")
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="NAME", help="The standing budget to top up.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Which of its counters. Repeat for each key."),
    ] = None,
    limits: dict[str, int],
    why: Annotated[str, typer.Option(metavar="TEXT", help="For the audit trail.")],
    who: WhoFlag = None,
    policy: PolicyFlag = None,
) -> None:
    """Top up a run, a thread or a standing budget's current window.

    Each --max-... flag gives the amount to add to that limit.
    """
    if (run_id is None) == (budget is None):
        raise ConfigError("name either a run's id or a standing budget, with --budget")
    if by and budget is None:
        raise ConfigError("--by picks a counter of a standing budget: give --budget too")
    if not any(limits.values()):
        raise ConfigError("say how much to add, as in --max-cost 5")
    if not why.strip():
        raise ConfigError("--why must give a reason")
    counter = _parse_by(by or [])
    request = {"id": uuid.uuid4().hex, "add": limits, "who": who or login_name(), "why": why}
    with connect_to_raise_caps(policy) as client:
        call(client, "/v1/grants", request | {"run_id": run_id, "budget": budget, "by": counter})
    target = f"{run_id or budget} {formatting.attributes(counter)}".strip()
    print_line(f"Added to {target}: {formatting.limits(limits)}")


def _parse_by(pairs: list[str]) -> dict[str, str]:
    by: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise ConfigError(f"--by: {pair!r} is not KEY=VALUE")
        if key in by:
            raise ConfigError(f"--by: {key!r} is given twice")
        by[key] = value
    return by


def _counter_rows(counter: dict[str, Any]) -> Iterator[list[str]]:
    """A counter has one row for each of its limits."""
    for name, cap in counter["limits"].items():
        measure = name.removeprefix("max_")
        is_upper_bound = counter["upper_bound"] and measure.endswith(("_nanos", "_tokens"))
        yield [
            counter["budget"] + (" (shadow)" if counter["shadow"] else ""),
            formatting.attributes(counter["by"]),
            counter["window"] or "lifetime",
            limit_name(name),
            formatting.amount(name, cap),
            ("<=" if is_upper_bound else "") + formatting.amount(name, counter["used"][name]),
            formatting.amount(name, counter["held"].get(measure, 0)),
            formatting.amount(name, counter["remaining"][name]),
            formatting.local_time(counter["resets_at"]) if counter["resets_at"] else "never",
        ]


def _grant_rows(counter: dict[str, Any]) -> Iterator[list[str]]:
    for row in counter["audit"]:
        if row["event"] == "grant":
            whose = [counter["budget"], formatting.attributes(counter["by"])]
            added = formatting.amounts(row["amounts"])
            yield [formatting.local_time(row["at"]), *whose, added, row["who"], row["why"]]
