"""The `/v1` endpoints, as a table from which both the routes and the OpenAPI file are made."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Struct

from outlay_sidecar.api.access import Role
from outlay_sidecar.reports import history, runs, standing
from outlay_sidecar.schema import views
from outlay_sidecar.schema.billing import Label
from outlay_sidecar.schema.history import History
from outlay_sidecar.schema.messages import Approval, Body, Done, Id, Status
from outlay_sidecar.service import approvals, grants
from outlay_sidecar.service.core import Service
from outlay_sidecar.service.dispatch import HANDLERS, dispatch


@dataclass(frozen=True)
class Endpoint:
    """`handle` takes the service, then the path's `id` if it has one, then the query or body."""

    method: str
    path: str
    role: Role
    summary: str
    handle: Callable[..., Awaitable[Struct]]
    takes: type[Struct] | None
    answer: Any


class RunsQuery(Body):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20
    service: Label | None = None
    status: Status | None = None


class BudgetsQuery(Body):
    name: Id | None = None


class HistoryQuery(Body):
    since_ms: Annotated[int, Meta(ge=0, le=2**53)] = 0
    cursor: Annotated[str, Meta(pattern=r"^\d{1,2}:\d{1,16}:\d{1,9}$")] | None = None


async def _runs(service: Service, query: RunsQuery) -> views.Runs:
    return views.Runs(
        await runs.latest_runs(service.ledger.reader, query.limit, query.service, query.status)
    )


async def _run(service: Service, run_id: str) -> views.RunView:
    return await runs.read_run(service.ledger.reader, run_id)


async def _budgets(service: Service, query: BudgetsQuery) -> views.Budgets:
    return await standing.read_standing(service.ledger.reader, service.policy, query.name)


async def _history(service: Service, query: HistoryQuery) -> History:
    return await history.read_history(service.ledger.reader, query.since_ms, query.cursor)


async def _approvals(service: Service) -> views.Approvals:
    return views.Approvals(await service.ledger.reader.pending_approvals())


async def _approve(service: Service, approval_id: str, verdict: views.Verdict) -> Approval:
    return await approvals.decide(service, approval_id, "approved", verdict)


async def _deny(service: Service, approval_id: str, verdict: views.Verdict) -> Approval:
    return await approvals.decide(service, approval_id, "denied", verdict)


# fmt: off
ENDPOINTS = [
    *(
        Endpoint("POST", f"/v1/{message.__struct_config__.tag}", "agent", message.__doc__ or "",
                 dispatch, message, handler.answer)
        for message, handler in HANDLERS.items()
    ),
    Endpoint("GET", "/v1/runs", "reader", "List runs, most recently active first.",
             _runs, RunsQuery, views.Runs),
    Endpoint("GET", "/v1/runs/{id}", "reader", "Read a run or thread: its tree and audit trail.",
             _run, None, views.RunView),
    Endpoint("GET", "/v1/budgets", "reader", "List standing budgets in their current windows.",
             _budgets, BudgetsQuery, views.Budgets),
    Endpoint("GET", "/v1/history", "reader", "Page through finished runs.",
             _history, HistoryQuery, History),
    Endpoint("GET", "/v1/approvals", "reader", "List pending requests for more budget.",
             _approvals, None, views.Approvals),
    Endpoint("POST", "/v1/approvals/{id}/approve", "admin", "Approve a request.",
             _approve, views.Verdict, Approval),
    Endpoint("POST", "/v1/approvals/{id}/deny", "admin", "Deny a request.",
             _deny, views.Verdict, Approval),
    Endpoint("POST", "/v1/grants", "admin", "Top up a run, a thread or a standing budget.",
             grants.grant, views.Grant, Done),
]
# fmt: on
