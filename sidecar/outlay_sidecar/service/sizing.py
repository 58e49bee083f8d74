"""How much to hold for a request, and how far its output limit may be lowered."""

from bisect import bisect_left

from outlay.protocol import LARGEST_AMOUNT
from outlay_sidecar.billing import Demand, Usage
from outlay_sidecar.ledger.records import HOLDABLE, Amounts
from outlay_sidecar.policy.model import Policy
from outlay_sidecar.pricing import Bill, Quote


def amounts_of(bill: Bill) -> Amounts:
    return {
        "input_tokens": bill.input_tokens,
        "output_tokens": bill.output_tokens,
        "cost_nanos": bill.cost_nanos,
    }


class Sizing:
    def __init__(self, demand: Demand, quote: Quote, policy: Policy) -> None:
        self._demand = demand
        self._quote = quote
        self.floor = None  # the lowest output limit to send, if it may be lowered at all
        if policy.fit_output and demand.lowest_output_limit is not None and not demand.unbounded:
            floor = max(demand.lowest_output_limit, policy.min_output_tokens, 1)
            if floor < (quote.output_limit or 0):
                self.floor = floor

    def at(self, output_limit: int | None) -> Amounts:
        worst = self._quote.worst(output_limit)
        if max(worst) > LARGEST_AMOUNT:
            # Still above every limit, and small enough for the Lua to count exactly.
            worst = Bill(*(min(amount, LARGEST_AMOUNT + 1) for amount in worst))
        return amounts_of(worst)

    def gaps(self, unbounded_hold_nanos: int | None) -> dict[str, str]:
        """By measure, why it cannot be bounded."""
        if not self._demand.unbounded:
            return {name.removeprefix("max_"): why for name, why in self._quote.gaps.items()}
        if unbounded_hold_nanos is not None:
            return {}
        why = (
            f"This request has no worst case: {self._demand.unbounded}. Put a use limit on the "
            "request where the provider has one, or give such calls a hold: `unbounded_hold: "
            "1.00` in the policy, or `outlay run --unbounded-hold 1.00`."
        )
        return dict.fromkeys(HOLDABLE, why)

    def unbounded(self, hold_nanos: int) -> Amounts:
        """The owner's chosen hold, with the tokens that can be seen."""
        seen = {"input_tokens": self._demand.input_tokens, "cost_nanos": hold_nanos}
        return self.at(None) | seen

    def affordable(self, room: Amounts) -> int:
        """The highest output limit whose hold fits in `room`. The floor is known to fit."""
        assert self.floor and self._quote.output_limit

        def is_too_dear(output_limit: int) -> bool:
            hold = self.at(output_limit)
            return any(hold[measure] > left for measure, left in room.items())

        limits = range(self.floor + 1, self._quote.output_limit + 1)
        return self.floor + bisect_left(limits, True, key=is_too_dear)

    def needed_for(self, usage: Usage) -> Amounts:
        """The smallest hold under which this reply would have been given whole."""
        if self.floor is None:
            return self.at(None)
        per_candidate = usage.output_tokens // self._demand.candidates + 1
        return self.at(min(max(self.floor, per_candidate), self._quote.output_limit or 0))
