"""What the guard needs from whoever is making a call."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Protocol

from outlay.formats.base import Json, ToolCall
from outlay.formats.memory import Memory
from outlay.modes import Mode
from outlay.protocol import Decision, Release, Reserve, Settle, Settled
from outlay.tracing import Tracer

OnSettled = Callable[[Settled], None]


class Caller(Protocol):
    """The maker of one call, who knows its scopes and has a way to the sidecar.

    Only the async methods may wait. The others can be called from a finalizer.
    """

    memory: Memory
    # By response id, the calls whose work goes on at the provider. Only `Call` changes this.
    background_calls: OrderedDict[str | None, Any]
    tracer: Tracer
    run_id: str  # read only after a decision

    async def decide(self, mode: Mode, message: Reserve) -> Decision:
        """Send the message with the caller's scopes, and wait for the sidecar's answer."""

    def tell(self, message: Settle | Release, on_settled: OnSettled | None = None) -> None:
        """Send the message without waiting."""

    def keep_lease(self, hold_id: str, lease_ms: int) -> None:
        """Keep renewing the hold's lease until it is dropped."""

    def drop_lease(self, hold_id: str) -> bool:
        """Returns true only the first time, even when threads race."""

    def gates_tools(self, offered: list[str], body: Json) -> bool:
        """Whether the tool calls in the reply to this request must go through `admit_tools`."""

    async def admit_tools(self, mode: Mode, calls: list[ToolCall]) -> None:
        """Charge all of these calls, or raise BudgetExhausted and charge none."""
