"""Reserves a model call's worst case, and ends the hold exactly once."""

from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from outlay import scopes, session
from outlay.billing import Demand, Usage
from outlay.client.channel import Then
from outlay.errors import BudgetExhausted
from outlay.modes import Mode
from outlay.protocol import Message, ToolBudget

_FAIL_OPEN_LEASE_MS = 30_000


class Hold:
    """No method blocks, even in a finalizer. `then` later gets the reply, in any thread."""

    __slots__ = ("_decision", "_is_estimate", "_session", "id", "scope", "waited_ms")

    def __init__(
        self, hold_id: str, scope: scopes.Scope, decision: Message, waited_ms: int
    ) -> None:
        self.id, self.scope, self.waited_ms = hold_id, scope, waited_ms
        self._decision = decision
        self._is_estimate = False
        self._session = session.current()
        self._session.leases[hold_id] = session.Lease(decision.get("lease_ms", _FAIL_OPEN_LEASE_MS))

    @property
    def cost_nanos(self) -> int | None:
        return self._decision.get("held_cost_nanos")

    @property
    def output_limit(self) -> int | None:
        """The lower limit that the request must be sent with, if any."""
        return self._decision.get("output_limit")

    @property
    def tools(self) -> ToolBudget | None:
        return self._decision.get("tools")

    @property
    def failed_open(self) -> bool:
        return "failed_open" in self._decision

    def settle(self, usage: Usage, cut_short: bool = False, then: Then | None = None) -> None:
        if self._end() or self._is_estimate:
            self._is_estimate = False
            message: Message = {"op": "settle", "id": self.id, "usage": usage}
            if cut_short:
                message["cut_short"] = True
            self._session.tell(message, then=then)

    def abandon(self, then: Then | None = None) -> None:
        """Charge the whole hold, as an upper bound."""
        if self._end():
            self._is_estimate = True
            self._session.tell({"op": "settle", "id": self.id}, then=then)

    def release(self, sent: bool = False) -> None:
        """For a request that surely cost nothing."""
        if self._end():
            self._session.tell({"op": "release", "id": self.id, "sent": sent})

    def cut_error(self, partial: Any) -> BudgetExhausted:
        """What to raise when the reply ran into the lowered output limit."""
        return BudgetExhausted(**self._decision["refusal"], partial=partial)

    def _end(self) -> bool:
        """True for the first caller only."""
        return self._session.leases.pop(self.id, None) is not None


async def reserve(
    mode: Mode,
    demand: Demand,
    offers_tools: bool = False,
    count: Callable[[], Awaitable[int | None]] | None = None,
) -> Hold:
    """`count` gives a counted bound on the whole input. It is the last resort before a refusal."""
    scope = await scopes.resolve(mode)
    sidecar = session.current()
    message: Message = {"op": "reserve", "id": session.new_id(), "demand": demand}
    if offers_tools:
        message["offers_tools"] = True
    if count:
        message["can_count"] = True
    started = monotonic()
    while True:
        decision = await sidecar.decide(mode, message, scope, undo="release")
        if decision["decision"] == "granted":
            return Hold(message["id"], scope, decision, message.get("waited_ms", 0))
        session.raise_if_refused(decision)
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
