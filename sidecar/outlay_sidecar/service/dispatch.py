"""Hands each message to its handler, and turns whatever goes wrong into a Problem."""

import asyncio
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any, NamedTuple

from msgspec import DecodeError, Struct

from outlay_sidecar.ledger.batches import StoreUnavailable
from outlay_sidecar.ledger.client import StalePlan
from outlay_sidecar.schema import messages as m
from outlay_sidecar.schema.views import RunView
from outlay_sidecar.service import approvals, launches, model_calls, scopes
from outlay_sidecar.service.core import Service

# What decoding a bad message may raise.
UNREADABLE = (DecodeError, UnicodeDecodeError, RecursionError)
# What a handler may raise to be answered with a Problem.
PROBLEMS = (m.Rejected, StoreUnavailable, *UNREADABLE)
_ABOUT_AN_OPEN_CALL = (m.Settle, m.Release, m.ClaimTool, m.RefundTool)


class Handler(NamedTuple):
    handle: Callable[[Service, Any], Awaitable[Struct]]
    answer: Any  # the type of its reply, or a tuple of types, for the OpenAPI file


HANDLERS: dict[type[m.Message], Handler] = {
    m.Hello: Handler(scopes.hello, m.Welcome),
    m.Open: Handler(scopes.open_scope, m.Decision),
    m.Close: Handler(scopes.close_scope, (RunView, m.Done)),
    m.Turn: Handler(scopes.take_turn, m.Decision),
    m.Remaining: Handler(scopes.remaining, m.Left),
    m.Watch: Handler(launches.watch, m.Progress),
    m.Reserve: Handler(model_calls.reserve, m.Decision),
    m.Settle: Handler(model_calls.settle, m.Settled),
    m.Release: Handler(model_calls.release, m.Settled),
    m.Renew: Handler(model_calls.renew, m.Settled),
    m.ChargeTool: Handler(scopes.charge_tool, m.Decision),
    m.ClaimTool: Handler(scopes.claim_tool, m.Done),
    m.RefundTool: Handler(model_calls.release, m.Settled),
    m.RequestBudget: Handler(approvals.request_budget, m.Approval),
}


def problem_for(error: Exception) -> m.Problem:
    if isinstance(error, m.Rejected):
        return error.problem
    if isinstance(error, StoreUnavailable):
        return m.Problem(error="unavailable", message=f"The store is unavailable: {error}")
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
        except PROBLEMS as error:
            return problem_for(error)


async def dispatch(service: Service, message: m.Message | m.Problem) -> Struct:
    """A Problem stands for a message that could not be read, and is its own reply."""
    if isinstance(message, m.Problem):
        return message
    started = perf_counter()
    reply = await attempt(HANDLERS[type(message)].handle, service, message)
    service.observer.answered(message, reply, perf_counter() - started)
    return reply


async def dispatch_in_order(
    service: Service, messages: list[m.Message | m.Problem]
) -> list[Struct]:
    """Handles messages side by side, so that they reach the ledger in order and in one batch.

    The order holds because no handler waits for anything before its operation is queued.
    """
    replies = []
    while messages:
        count, granted_elsewhere = _next_group(service, messages)
        if granted_elsewhere:
            # Ending such a call takes a read, which the messages after it would overtake.
            await service.ledger.load_calls(granted_elsewhere)
        # The first needs no task. It is queued now, and the tasks start as soon as it waits.
        later = [asyncio.create_task(dispatch(service, each)) for each in messages[1:count]]
        replies.append(await dispatch(service, messages[0]))
        for task in later:
            replies.append(await task)
        messages = messages[count:]
    return replies


def _next_group(service: Service, messages: list[m.Message | m.Problem]) -> tuple[int, list[str]]:
    """How many of the messages can start together, and which calls they end that we do not know.

    A group ends where an id recurs, since a settlement needs the answer to its own reservation.
    """
    ids: set[str] = set()
    unknown: list[str] = []
    for count, message in enumerate(messages):
        if call_id := getattr(message, "id", None):
            if call_id in ids:
                return count, unknown
            ids.add(call_id)
            if isinstance(message, _ABOUT_AN_OPEN_CALL) and not service.ledger.knows(call_id):
                unknown.append(call_id)
    return len(messages), unknown
