"""Reserves a model call's worst case, and ends the hold exactly once."""

from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from outlay.billing import Demand, Usage
from outlay.calls.caller import Caller, OnSettled
from outlay.errors import BudgetExhausted, raise_if_refused
from outlay.modes import Mode
from outlay.protocol import Decision, Reserve, Settle, new_id

# Asks the provider to count a request's input.
CountInput = Callable[[], Awaitable[int | None]]

_FAIL_OPEN_LEASE_MS = 30_000


class Hold:
    """Room that is reserved for one call. No method waits, so a finalizer may use any of them."""

    def __init__(self, caller: Caller, message: Reserve, decision: Decision) -> None:
        self.caller = caller
        self.id = decision.get("id", message["id"])
        self.waited_ms = message.get("waited_ms", 0)
        self.cost_nanos = decision.get("held_cost_nanos")
        self.output_limit = decision.get("output_limit")  # if the request's must be lowered
        self.failed_open = "failed_open" in decision
        self._decision = decision
        self._was_abandoned = False
        caller.keep_lease(self.id, decision.get("lease_ms", _FAIL_OPEN_LEASE_MS))

    def settle(
        self, usage: Usage, cut_short: bool = False, on_settled: OnSettled | None = None
    ) -> None:
        """Charge what was used. This also corrects the charge for an abandoned hold."""
        if self.caller.drop_lease(self.id) or self._was_abandoned:
            self._was_abandoned = False
            message: Settle = {"op": "settle", "id": self.id, "usage": usage}
            if cut_short:
                message["cut_short"] = True
            self.caller.tell(message, on_settled)

    def abandon(self, on_settled: OnSettled | None = None) -> None:
        """Charge the whole hold, as an upper bound."""
        if self.caller.drop_lease(self.id):
            self._was_abandoned = True
            self.caller.tell({"op": "settle", "id": self.id}, on_settled)

    def release(self, sent: bool = False) -> None:
        """Give the hold back, for a request that surely cost nothing."""
        if self.caller.drop_lease(self.id):
            self.caller.tell({"op": "release", "id": self.id, "sent": sent})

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
    started = monotonic()
    while True:
        decision = await caller.decide(mode, message)
        if decision["decision"] == "granted":
            return Hold(caller, message, decision)
        raise_if_refused(decision)
        if decision["decision"] == "wait":
            await mode.sleep(decision["retry_after_ms"] / 1000)
            message["waited_ms"] = int((monotonic() - started) * 1000)
        elif count:
            del message["can_count"]
            message["demand"] = _with_count(demand, await count())


def _with_count(demand: Demand, counted: int | None) -> Demand:
    if counted is None:
        return demand
    if not demand.get("hidden_input"):
        counted = min(counted, demand["input_tokens"])
    return demand | {"input_tokens": counted, "hidden_input": False}
