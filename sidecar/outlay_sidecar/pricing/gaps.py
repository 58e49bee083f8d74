"""Why a limit cannot be bounded for a request, with the policy line that mends it."""

import json

from outlay_sidecar.pricing.resolver import ANY_HOST
from outlay_sidecar.pricing.sources import MEASURES
from outlay_sidecar.pricing.tariff import Tariff
from outlay_sidecar.schema.billing import Demand

_RATES = "usd_per_mtok: {input: USD, output: USD}"


def find_gaps(demand: Demand, tariff: Tariff, output_limit: int | None) -> dict[str, str]:
    """By the name of each limit that they stand in the way of."""
    model = tariff.model
    gaps = {}
    if demand.hidden_input and model.sizes.context_window is None:
        cause = "has no known context window to bound input that Outlay cannot see"
        gaps["max_input_tokens"] = _sentence(demand, cause, "context_window: TOKENS")
    if output_limit is None:
        cause = "has no known output ceiling, and the request sets no output limit"
        gaps["max_output_tokens"] = _sentence(demand, cause, "max_output_tokens: TOKENS")
    if cost_gap := _missing_price(demand, tariff) or (gaps and _size_that_costs(gaps, tariff)):
        gaps["max_cost_nanos"] = cost_gap
    return gaps


def _missing_price(demand: Demand, tariff: Tariff) -> str | None:
    model = tariff.model
    if demand.units and (unit := _unit_without_fee(demand, tariff)):
        cause = f"has no known fee for {unit!r}"
        return _sentence(demand, cause, f"usd_per_unit: {{{json.dumps(unit)}: USD}}")
    if model.standard is None:
        if model.like:
            cause = f"is like {model.like!r}, which has no known price"
            return _sentence(demand, cause, "like: KNOWN_MODEL")
        cause = "has no known price" + (
            "" if demand.host in ("", ANY_HOST) else f" at {demand.host!r}"
        )
        own = f"{_RATES}, context_window: TOKENS, max_output_tokens: TOKENS"
        return f"{_sentence(demand, cause, 'like: KNOWN_MODEL')} or {_line(demand, own)}"
    if tariff.unpriced_option:
        option, value = tariff.unpriced_option
        cause = f"has no known price for {option} {value!r}"
        return _sentence(demand, cause, f"service_tiers: {{{json.dumps(value)}: {{{_RATES}}}}}")
    if tariff.sold_by and demand.units.keys().isdisjoint(tariff.sold_by):
        cause = f"is billed by {tariff.sold_by[0]}, which this request does not state"
        return _sentence(demand, cause, _RATES)
    return None


def _unit_without_fee(demand: Demand, tariff: Tariff) -> str | None:
    fees = tariff.model.fees
    # Token rates stand in for a fee by the picture or the second only if there are tokens.
    has_tokens = demand.input_tokens or demand.hidden_input or demand.output_limit != 0
    for unit, count in demand.units.items():
        if not count or unit in fees or unit.endswith("_tokens"):
            continue
        if unit in MEASURES and not has_tokens:
            return unit
        if unit not in MEASURES and tariff.model.standard:  # else the model's own price comes first
            return unit
    return None


def _size_that_costs(gaps: dict[str, str], tariff: Tariff) -> str | None:
    """Tokens that are free need no bound for the sake of a cost limit."""
    rates = tariff.held_unseen[0][1]
    if rates.input and "max_input_tokens" in gaps:
        return gaps["max_input_tokens"]
    return gaps.get("max_output_tokens") if rates.output else None


def _sentence(demand: Demand, cause: str, keys: str) -> str:
    return f"Model {demand.model!r} {cause}. Add to the policy: {_line(demand, keys)}"


def _line(demand: Demand, keys: str) -> str:
    return f"models: {{{json.dumps(demand.model)}: {{{keys}}}}}"
