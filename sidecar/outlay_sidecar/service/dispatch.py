"""Hands each message to its handler, and turns whatever goes wrong into a Problem."""

from collections.abc import Awaitable, Callable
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
