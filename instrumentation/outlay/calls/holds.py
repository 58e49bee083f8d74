"""Reserves a model call's worst case, and ends the hold."""

from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from outlay.billing import Demand, Usage
from outlay.calls.caller import Caller, OnSettled
from outlay.calls.leases import Lease
from outlay.errors import BudgetExhausted, OutlayError, raise_if_refused
from outlay.modes import Mode
from outlay.protocol import Decision, Release, Reserve, Settle, new_id

# Asks the provider to count a request's input.
CountInput = Callable[[], Awaitable[int | None]]

_FAIL_OPEN_LEASE_MS = 30_000


class Hold:
    """Room that is reserved for one call. No method waits, so a finalizer may use any of them.

    The first way of ending it wins. Each tells the sidecar before it gives up the lease, so that
    one that was interrupted can be tried again.
    """

    def __init__(self, caller: Caller, message: Reserve, decision: Decision) -> None:
        self.caller = caller
        self.id = message["id"]
        self.waited_ms = message.get("waited_ms", 0)
        self.cost_nanos = decision.get("held_cost_nanos")
        self.output_limit = decision.get("output_limit")  # if the request's must be lowered
        self.failed_open = "failed_open" in decision
        self.lease = Lease(self.id, decision.get("lease_ms", _FAIL_OPEN_LEASE_MS))
        self._decision = decision
        self._was_abandoned = False
        caller.leases.add(self.lease)

    def settle(
        self, usage: Usage, cut_short: bool = False, on_settled: OnSettled | None = None
    ) -> None:
        """Charge what was used. This also corrects the charge for an abandoned hold."""
        if self.id in self.caller.leases or self._was_abandoned:
            message: Settle = {"op": "settle", "id": self.id, "usage": usage}
            if cut_short:
                message["cut_short"] = True
            self._end(message, on_settled)
            self._was_abandoned = False

    def abandon(self, on_settled: OnSettled | None = None) -> None:
        """Charge the whole hold, as an upper bound."""
        if self.id in self.caller.leases:
            self._was_abandoned = True
            self._end({"op": "settle", "id": self.id}, on_settled)

    def release(self, sent: bool = False) -> None:
        """Give the hold back, for a request that surely cost nothing."""
        if self.id in self.caller.leases:
            self._end({"op": "release", "id": self.id, "sent": sent})

    def _end(self, message: Settle | Release, on_settled: OnSettled | None = None) -> None:
        self.caller.tell(message, on_settled)
        self.caller.leases.discard(self.id)

    def cut_error(self, partial: Any) -> BudgetExhausted:
        """What to raise when the reply ran into the lowered output limit."""
        return BudgetExhausted(**self._decision["refusal"], partial=partial)


async def reserve(
    mode: Mode,
    caller: Caller,
    demand: Demand,
    count: CountInput | None = None,
) -> Hold:
    """Wait for room, or raise the refusal. The input is counted only if that may avoid one."""
    message: Reserve = {"op": "reserve", "id": new_id(), "demand": demand}
    if count:
        message["can_count"] = True
    try:
        return Hold(caller, message, await _ask_until_granted(mode, caller, message, count))
    except OutlayError:
        raise
    except BaseException:
        # The interrupt may have come just after the grant.
        caller.tell({"op": "release", "id": message["id"], "sent": False})
        caller.leases.discard(message["id"])
        raise


async def _ask_until_granted(
    mode: Mode, caller: Caller, message: Reserve, count: CountInput | None
) -> Decision:
    started = monotonic()
    while (decision := await caller.decide(mode, message))["decision"] != "granted":
        raise_if_refused(decision)
        if decision["decision"] == "wait":
            await mode.sleep(decision["retry_after_ms"] / 1000)
            message["waited_ms"] = int((monotonic() - started) * 1000)
        elif count:
            del message["can_count"]
            message["demand"] = _with_count(message["demand"], await count())
    return decision


def _with_count(demand: Demand, counted: int | None) -> Demand:
    if counted is None:
        return demand
    if not demand.get("hidden_input"):
        counted = min(counted, demand["input_tokens"])
    return demand | {"input_tokens": counted, "hidden_input": False}
