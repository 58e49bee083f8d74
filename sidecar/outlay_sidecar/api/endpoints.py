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
from outlay_sidecar.service.core import Engine
from outlay_sidecar.service.dispatch import HANDLERS, dispatch


@dataclass(frozen=True)
class Endpoint:
    """`handle` takes the engine, then the path's `id` if it has one, then the query or body."""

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


async def _runs(engine: Engine, query: RunsQuery) -> views.Runs:
    return views.Runs(
        await runs.latest_runs(engine.store, query.limit, query.service, query.status)
    )


async def _run(engine: Engine, run_id: str) -> views.RunView:
    return await runs.read_run(engine.store, run_id)


async def _budgets(engine: Engine, query: BudgetsQuery) -> views.Budgets:
    return await standing.read_standing(engine.store, engine.policy, query.name)


async def _history(engine: Engine, query: HistoryQuery) -> History:
    return await history.read_history(engine.store, query.since_ms, query.cursor)


async def _approvals(engine: Engine) -> views.Approvals:
    return views.Approvals(await approvals.pending(engine.store))


async def _approve(engine: Engine, approval_id: str, verdict: views.Verdict) -> Approval:
    return await approvals.decide(engine, approval_id, "approved", verdict)


async def _deny(engine: Engine, approval_id: str, verdict: views.Verdict) -> Approval:
    return await approvals.decide(engine, approval_id, "denied", verdict)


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
