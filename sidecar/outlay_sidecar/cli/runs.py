"""`outlay runs` and `outlay show`: list runs, and show one in full."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from outlay_sidecar.cli.client import call, connect, path_segment
from outlay_sidecar.cli.options import JsonFlag
from outlay_sidecar.cli.output import print_json, print_line, print_table
from outlay_sidecar.reports import formatting
from outlay_sidecar.schema.messages import Status

_Json = dict[str, Any]

_SPEND_HEADINGS = (">cost", ">requests", ">input", ">output", ">writes", ">destructive")
_COUNTED = ("model_requests", "input_tokens", "output_tokens", "writes", "destructive")


def runs(
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to list.")] = 20,
    service: Annotated[str | None, typer.Option(help="Only this service's runs.")] = None,
    status: Annotated[Status | None, typer.Option(help="Only runs in this state.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List runs, the most recently active first."""
    with connect() as client:
        found = call(client, "/v1/runs", limit=limit, service=service, status=status)
    if as_json:
        print_json(found)
    elif found["runs"]:
        headings = ("run", "service", "status", "started", ">time", *_SPEND_HEADINGS)
        print_table(headings, map(_run_row, found["runs"]))
    else:
        print_line("No runs match." if service or status else "No runs are recorded.")


def show(
    run_id: Annotated[str, typer.Argument(metavar="ID", help="A run's or a thread's id.")],
    as_json: JsonFlag = False,
) -> None:
    """Show one run: its agents, what each spent, and its audit trail."""
    with connect() as client:
        run = call(client, f"/v1/runs/{path_segment(run_id)}")
    if as_json:
        print_json(run)
        return
    print_line(f"{run['kind'].capitalize()} {run['id']} of {run['service']}: {run['status']}")
    print_line(
        f"Started {formatting.local_time(run['started_at'])}, "
        f"active for {formatting.duration(run['wall_ms'])}"
    )
    if run["attributes"]:
        print_line(f"Attributes: {formatting.attributes(run['attributes'])}")
    for sentence in formatting.caveats(run):
        print_line(sentence)
    print_line()
    print_table(("scope", "status", *_SPEND_HEADINGS, "limits"), _tree_rows(run))
    if run["audit"]:
        print_line()
        print_table(("time", "event", "scope", "details"), map(_audit_row, run["audit"]))


def _run_row(run: _Json) -> list[str]:
    started, took = formatting.local_time(run["started_at"]), formatting.duration(run["wall_ms"])
    return [run["id"], run["service"], run["status"], started, took, *_spend_cells(run)]


def _spend_cells(scope: _Json) -> list[str]:
    return [formatting.cost(scope), *(f"{scope['spent'][measure]:,}" for measure in _COUNTED)]


def _tree_rows(scope: _Json, branch: str = "", indent: str = "") -> Iterator[list[str]]:
    label = f"{branch}{scope['kind']} {scope['name'] or scope['id']}"
    caps = "; ".join(_cap(cap, scope["kind"]) for cap in scope["caps"])
    yield [label, scope["status"], *_spend_cells(scope), caps]
    for child in scope["children"]:
        fork, below = ("└─ ", "   ") if child is scope["children"][-1] else ("├─ ", "│  ")
        yield from _tree_rows(child, indent + fork, indent + below)


def _cap(cap: _Json, kind: str) -> str:
    name = "" if cap["budget"] == kind else f"{cap['budget']}: "
    return f"{name}{formatting.limits(cap['limits'])}{' (shadow)' if cap['shadow'] else ''}"


def _audit_row(row: _Json) -> list[str]:
    details = [row[key] for key in ("model", "tool", "status") if row.get(key)]
    if counted := formatting.amounts(row.get("amounts") or {}):
        details.append(f"at most {counted}" if row.get("upper_bound") else counted)
    if row.get("cut_short"):
        details.append("cut short")
    if row.get("limit"):
        details.append(_limit_reached(row))
    if "count" in row:
        details.append(f"{row['count']:,} times since {formatting.local_time(row['first_at'])}")
    details += [f"{key}: {row[key]}" for key in ("key", "who", "why") if row.get(key)]
    time = formatting.local_time(row["at"])
    return [time, row["event"], row.get("scope", ""), "; ".join(details)]


def _limit_reached(row: _Json) -> str:
    name = row["limit"]
    limit = formatting.limit(name, row["limit_value"]) if "limit_value" in row else name
    reach = f", would reach {formatting.amount(name, row['observed'])}" if "observed" in row else ""
    return f"{limit} ({row['budget']}){reach}"
