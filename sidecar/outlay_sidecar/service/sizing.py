"""How much to hold for a request, and how far its output limit may be lowered."""

from bisect import bisect_left

from outlay.protocol import LARGEST_AMOUNT
from outlay_sidecar.ledger.records import HOLDABLE, Amounts, by_measure
from outlay_sidecar.policy.model import Policy
from outlay_sidecar.pricing import Bill, Quote
from outlay_sidecar.schema.billing import Demand, Usage


def amounts_of(bill: Bill) -> Amounts:
    return {
        "input_tokens": bill.input_tokens,
        "output_tokens": bill.output_tokens,
        "cost_nanos": bill.cost_nanos,
    }


class Sizing:
    """The holds that one request could be given.

    `unenforceable` has each measure that cannot be bounded, with the reason. `floor` is the
    lowest output limit to send, or None if the limit may not be lowered.
    """

    __slots__ = ("_chosen_hold", "_demand", "_quote", "floor", "unenforceable")

    def __init__(
        self, demand: Demand, quote: Quote, policy: Policy, unbounded_hold_nanos: int | None = None
    ) -> None:
        self._demand, self._quote = demand, quote
        self._chosen_hold: int | None = None  # the `unbounded_hold`, if the request needs one
        self.floor: int | None = None
        if demand.unbounded:
            holds = (policy.unbounded_hold_nanos, unbounded_hold_nanos)
            self._chosen_hold = max((hold for hold in holds if hold is not None), default=None)
            unbounded = HOLDABLE if self._chosen_hold is None else ()
            reason = f"This request has no worst case: {demand.unbounded}."
            self.unenforceable = dict.fromkeys(unbounded, reason)
            return
        self.unenforceable = quote.unenforceable and by_measure(quote.unenforceable)
        if policy.fit_output and demand.lowest_output_limit is not None:
            floor = max(demand.lowest_output_limit, policy.min_output_tokens, 1)
            if floor < (quote.output_limit or 0):
                self.floor = floor

    def at(self, output_limit: int | None) -> Amounts:
        """The hold if the request is sent with this output limit. None stands for its own."""
        worst = self._quote.worst(output_limit)
        if self._chosen_hold is not None:
            worst = Bill(self._demand.input_tokens, worst.output_tokens, self._chosen_hold)
        if max(worst) > LARGEST_AMOUNT:
            # This is still above every limit, and is small enough for the Lua to count exactly.
            worst = Bill(*(min(amount, LARGEST_AMOUNT + 1) for amount in worst))
        return amounts_of(worst)

    def binding(self, hold: Amounts) -> Amounts:
        """The parts of a hold that its bill should not pass."""
        if self._chosen_hold is not None:
            return {"cost_nanos": self._chosen_hold}
        if self.unenforceable:
            return {m: amount for m, amount in hold.items() if m not in self.unenforceable}
        return hold

    def affordable(self, room: Amounts) -> int:
        """The highest output limit whose hold fits in `room`. The floor is known to fit."""
        assert self.floor and self._quote.output_limit

        def is_too_large(output_limit: int) -> bool:
            hold = self.at(output_limit)
            return any(hold[measure] > left for measure, left in room.items())

        limits = range(self.floor + 1, self._quote.output_limit + 1)
        return self.floor + bisect_left(limits, True, key=is_too_large)

    def needed_for(self, usage: Usage) -> Amounts:
        """The smallest hold under which this reply would have been given whole."""
        if self.floor is None:
            return self.at(None)
        per_candidate = usage.output_tokens // self._demand.candidates + 1
        return self.at(min(max(self.floor, per_candidate), self._quote.output_limit or 0))
