"""`outlay approvals`, `approve` and `deny`: agents' requests for more tool calls."""

from typing import Annotated, Any

import typer

from outlay_sidecar.cli.client import call, connect, connect_to_raise_caps, path_segment
from outlay_sidecar.cli.options import JsonFlag, WhoFlag, login_name
from outlay_sidecar.cli.output import print_json, print_line, print_table
from outlay_sidecar.reports import formatting

RequestId = Annotated[str, typer.Argument(metavar="ID", help="As `outlay approvals` lists it.")]
NoteFlag = Annotated[
    str,
    typer.Option("--why", "--note", metavar="TEXT", help="For the audit trail, and for the agent."),
]


def approvals(as_json: JsonFlag = False) -> None:
    """List pending requests for more budget, oldest first."""
    with connect() as client:
        found = call(client, "/v1/approvals")
    if as_json:
        print_json(found)
    elif found["approvals"]:
        headings = ("id", "run", "service", "asks for", "expires", "reason")
        print_table(headings, map(_row, found["approvals"]))
    else:
        print_line("No requests are pending.")


def approve(
    request_id: RequestId,
    amount: Annotated[
        int | None,
        typer.Option(min=1, max=1_000_000, help="Give this many calls, whatever was asked for."),
    ] = None,
    note: NoteFlag = "",
    who: WhoFlag = None,
) -> None:
    """Approve a request, so that its run goes on."""
    approval = _decide(request_id, "approve", who, note=note, amount=amount)
    print_line(f"Approved {_calls(approval)} for run {approval['run_id']}.")


def deny(request_id: RequestId, note: NoteFlag = "", who: WhoFlag = None) -> None:
    """Deny a request. Its run goes on without the calls."""
    approval = _decide(request_id, "deny", who, note=note)
    print_line(f"Denied {_calls(approval)} for run {approval['run_id']}.")


def _decide(request_id: str, action: str, who: str | None, **details: Any) -> Any:
    verdict = {"who": who or login_name(), **details}
    with connect_to_raise_caps() as client:
        return call(client, f"/v1/approvals/{path_segment(request_id)}/{action}", verdict)


def _calls(approval: dict[str, Any]) -> str:
    measure = "writes" if approval["effect"] == "write" else "destructive"
    return formatting.amounts({measure: approval["amount"]})


def _row(approval: dict[str, Any]) -> list[str]:
    names = [approval[key] for key in ("id", "run_id", "service")]
    expires = formatting.local_time(approval["expires_at"])
    return [*names, _calls(approval), expires, approval["reason"]]
