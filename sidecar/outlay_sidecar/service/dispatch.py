"""Hands each message to its handler, and turns whatever goes wrong into a problem."""

from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any, NamedTuple

from msgspec import DecodeError, Struct

from outlay_sidecar.ledger.batches import StoreUnavailable
from outlay_sidecar.schema import messages as m
from outlay_sidecar.schema.views import RunView
from outlay_sidecar.service import approvals, model_calls, scopes, settling
from outlay_sidecar.service.core import Engine, StalePlan
from outlay_sidecar.service.problems import Rejected


class Handler(NamedTuple):
    handle: Callable[[Engine, Any], Awaitable[Struct]]
    answer: Any


HANDLERS: dict[type[m.Message], Handler] = {
    m.Hello: Handler(scopes.hello, m.Welcome),
    m.Open: Handler(scopes.open_scope, m.Decision),
    m.Close: Handler(scopes.close_scope, (RunView, m.Done)),
    m.Turn: Handler(scopes.take_turn, m.Decision),
    m.Remaining: Handler(scopes.remaining, m.Left),
    m.Reserve: Handler(model_calls.reserve, m.Decision),
    m.Settle: Handler(settling.settle, m.Settled),
    m.Release: Handler(settling.release, m.Settled),
    m.Renew: Handler(settling.renew, m.Settled),
    m.ChargeTool: Handler(scopes.charge_tool, m.Decision),
    m.RefundTool: Handler(settling.release, m.Settled),
    m.RequestBudget: Handler(approvals.request_budget, m.Approval),
}


UNREADABLE = (DecodeError, UnicodeDecodeError, RecursionError)


def invalid(error: Exception) -> m.Problem:
    return m.Problem(error="invalid", message=f"The message is not valid: {error}")


async def attempt(handle: Callable[..., Awaitable[Struct]], *arguments: Any) -> Struct:
    while True:
        try:
            return await handle(*arguments)
        except StalePlan:
            continue
        except Rejected as rejected:
            return rejected.problem
        except UNREADABLE as error:
            return invalid(error)
        except StoreUnavailable as error:
            return m.Problem(error="unavailable", message=f"The store is unavailable: {error}")


async def dispatch(engine: Engine, message: m.Message) -> Struct:
    started = perf_counter()
    reply = await attempt(HANDLERS[type(message)].handle, engine, message)
    engine.telemetry.answered(message, reply, perf_counter() - started)
    return reply
