"""Hands each message to its handler, and turns whatever goes wrong into a Problem."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from time import perf_counter
from typing import Any, NamedTuple

from msgspec import DecodeError, Struct

from outlay_sidecar.ledger.batches import StoreUnavailable
from outlay_sidecar.ledger.operations import StalePlan
from outlay_sidecar.schema import messages as m
from outlay_sidecar.schema.views import RunView
from outlay_sidecar.service import approvals, model_calls, scopes
from outlay_sidecar.service.core import Service

# What decoding a bad message may raise.
UNREADABLE = (DecodeError, UnicodeDecodeError, RecursionError)
_ENDS_A_CALL = (m.Settle, m.Release, m.RefundTool)


class Handler(NamedTuple):
    handle: Callable[[Service, Any], Awaitable[Struct]]
    answer: Any  # the type of its reply, or a tuple of types, for the OpenAPI file


HANDLERS: dict[type[m.Message], Handler] = {
    m.Hello: Handler(scopes.hello, m.Welcome),
    m.Open: Handler(scopes.open_scope, m.Decision),
    m.Close: Handler(scopes.close_scope, (RunView, m.Done)),
    m.Turn: Handler(scopes.take_turn, m.Decision),
    m.Remaining: Handler(scopes.remaining, m.Left),
    m.Reserve: Handler(model_calls.reserve, m.Decision),
    m.Settle: Handler(model_calls.settle, m.Settled),
    m.Release: Handler(model_calls.release, m.Settled),
    m.Renew: Handler(model_calls.renew, m.Settled),
    m.ChargeTool: Handler(scopes.charge_tool, m.Decision),
    m.RefundTool: Handler(model_calls.release, m.Settled),
    m.RequestBudget: Handler(approvals.request_budget, m.Approval),
}


def invalid(error: Exception) -> m.Problem:
    return m.Problem(error="invalid", message=f"The message is not valid: {error}")


async def attempt(
    handle: Callable[..., Awaitable[Struct]], service: Service, *arguments: Any
) -> Struct:
    """Returns what the handler returns, or the Problem that kept it from doing so."""
    while True:
        try:
            return await handle(service, *arguments)
        except StalePlan:
            service.forget_plans()
        except m.Rejected as rejected:
            return rejected.problem
        except UNREADABLE as error:
            return invalid(error)
        except StoreUnavailable as error:
            return m.Problem(error="unavailable", message=f"The store is unavailable: {error}")


async def dispatch(service: Service, message: m.Message) -> Struct:
    started = perf_counter()
    reply = await attempt(HANDLERS[type(message)].handle, service, message)
    service.observer.answered(message, reply, perf_counter() - started)
    return reply


async def dispatch_in_order(service: Service, messages: list[m.Message]) -> list[Struct]:
    """Handles messages side by side, so that they reach the ledger in order and in one batch.

    The order holds because no handler waits for anything before its operation is queued.
    """
    replies = []
    for group in _without_repeated_ids(messages):
        # Ending a call that was granted elsewhere takes a read, which later messages would
        # overtake. So all such calls are read first.
        ending = [each.id for each in group if isinstance(each, _ENDS_A_CALL)]
        await service.ledger.load_calls(ending)
        # The first needs no task: it is queued now, and the tasks start when it waits.
        later = [asyncio.create_task(dispatch(service, each)) for each in group[1:]]
        replies.append(await dispatch(service, group[0]))
        for task in later:
            replies.append(await task)
    return replies


def _without_repeated_ids(messages: list[m.Message]) -> Iterator[list[m.Message]]:
    """Starts a new group where an id recurs, since a settlement needs its reservation's answer."""
    group: list[m.Message] = []
    ids: set[str] = set()
    for message in messages:
        if call_id := getattr(message, "id", None):
            if call_id in ids:
                yield group
                group, ids = [], set()
            ids.add(call_id)
        group.append(message)
    if group:
        yield group
