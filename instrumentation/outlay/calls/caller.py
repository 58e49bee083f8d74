"""What the guard needs from whoever is making a call."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from outlay.calls.leases import Leases
from outlay.formats.base import Json, ToolCall
from outlay.formats.memory import Memory
from outlay.modes import Mode
from outlay.protocol import Decision, Release, Reserve, Settle, Settled, new_id
from outlay.tracing import Tracer

OnSettled = Callable[[Settled], None]


@dataclass(slots=True)
class Offer:
    """The tools that a request offers the model, and that the program would run."""

    names: list[str]
    forced: str | None  # the one that the model must call
    body: Json
    id: str = field(default_factory=new_id)


class Caller(Protocol):
    """The maker of one call, who knows its scopes and has a way to the sidecar.

    Only the async methods may wait. The others can be called from a finalizer.
    """

    memory: Memory
    leases: Leases  # the caller renews those that are due
    # By response id, the calls whose work goes on at the provider. Only `Call` changes this.
    background_calls: OrderedDict[str | None, Any]
    tracer: Tracer
    run_id: str  # read only after a decision

    async def decide(self, mode: Mode, message: Reserve) -> Decision:
        """Send the message with the caller's scopes, and wait for the sidecar's answer."""

    def tell(self, message: Settle | Release, on_settled: OnSettled | None = None) -> None:
        """Send the message without waiting."""

    async def gates_tools(self, mode: Mode, offer: Offer) -> bool:
        """Whether the tool calls in the reply to this request must go through `admit_tools`.

        Raises BudgetExhausted if the request has had a reply already, which had to be withheld.
        """

    async def admit_tools(self, mode: Mode, calls: list[ToolCall]) -> None:
        """Charge all of these calls, or raise BudgetExhausted and charge none."""
