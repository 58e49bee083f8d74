"""The limits that an unknown price or size leaves unenforceable, and what to add to the policy."""

import json

from outlay_sidecar.pricing.sources import ANY_HOST, MEDIA_UNITS
from outlay_sidecar.pricing.tariff import Tariff
from outlay_sidecar.schema.billing import Demand
from outlay_sidecar.schema.commands import shell_word

_RATES_TO_FILL_IN = "usd_per_mtok: {input: USD, output: USD}"
_LIKE = "like: KNOWN_MODEL"


class _Gap:
    """What is not known of a model, and each set of keys under `models` that would supply it."""

    def __init__(self, cause: str, *mends: str) -> None:
        self.cause = cause
        self.mends = mends


def unenforceable_limits(
    demand: Demand, tariff: Tariff, output_limit: int | None, takes_flags: bool
) -> dict[str, str]:
    """The reason why each such limit cannot be enforced, by the limit's name."""
    gaps = {}
    if demand.hidden_input and tariff.model.sizes.context_window is None:
        cause = "has no known context window to bound input that Outlay cannot see"
        gaps["max_input_tokens"] = _Gap(cause, "context_window: TOKENS")
    if output_limit is None:
        cause = "has no known output ceiling, and the request sets no output limit"
        gaps["max_output_tokens"] = _Gap(cause, "max_output_tokens: TOKENS")
    if gap := _missing_price(demand, tariff) or (gaps and _missing_size(gaps, tariff)):
        gaps["max_cost_nanos"] = gap
    if not gaps:
        return {}
    return {limit: _sentence(demand, tariff, gap, takes_flags) for limit, gap in gaps.items()}


def _missing_price(demand: Demand, tariff: Tariff) -> _Gap | None:
    model = tariff.model
    if demand.units and (unit := _unit_without_fee(demand, tariff)):
        return _Gap(f"has no known fee for {unit!r}", f"usd_per_unit: {{{_key(unit)}: USD}}")
    if model.standard is None:
        if model.like:
            return _Gap(f"is like {model.like!r}, which has no known price", _LIKE)
        where = "" if demand.host in ("", ANY_HOST) else f" at {demand.host!r}"
        own = f"{_RATES_TO_FILL_IN}, context_window: TOKENS, max_output_tokens: TOKENS"
        return _Gap(f"has no known price{where}", _LIKE, own)
    if tariff.unpriced_option:
        option, value = tariff.unpriced_option
        cause = f"has no known price for {option} {value!r}"
        return _Gap(cause, f"service_tiers: {{{_key(value)}: {{{_RATES_TO_FILL_IN}}}}}")
    if tariff.billed_units and demand.units.keys().isdisjoint(tariff.billed_units):
        cause = f"is billed by {tariff.billed_units[0]}, which this request does not state"
        return _Gap(cause, _RATES_TO_FILL_IN)
    return None


def _unit_without_fee(demand: Demand, tariff: Tariff) -> str | None:
    fees = tariff.model.fees
    # Token rates stand in for a fee by the picture or the second only if there are tokens.
    has_tokens = demand.input_tokens or demand.hidden_input or demand.output_limit != 0
    for unit, count in demand.units.items():
        if not count or unit in fees or unit.endswith("_tokens"):
            continue
        if unit in MEDIA_UNITS and not has_tokens:
            return unit
        # If the model itself has no price, the user is told of that first.
        if unit not in MEDIA_UNITS and tariff.model.standard:
            return unit
    return None


def _missing_size(gaps: dict[str, _Gap], tariff: Tariff) -> _Gap | None:
    """An unknown number of tokens defeats a cost limit too, unless those tokens are free."""
    rates = tariff.held_hidden[0][1]
    if rates.input and "max_input_tokens" in gaps:
        return gaps["max_input_tokens"]
    return gaps.get("max_output_tokens") if rates.output else None


def _sentence(demand: Demand, tariff: Tariff, gap: _Gap, takes_flags: bool) -> str:
    # Only one entry applies to a model, so a new one would hide a glob's and lose its prices.
    name = _key(tariff.model.policy_entry or demand.model)
    entries = [f"{{{name}: {{{keys}}}}}" for keys in gap.mends]
    lines = " or ".join(f"models: {entry}" for entry in entries)
    said = f"Model {demand.model!r} {gap.cause}."
    if not takes_flags:
        return f"{said} Add to the policy: {lines}"
    flags = " or ".join(f"`--models {shell_word(entry)}`" for entry in entries)
    return f"{said} Give `outlay run` the flag {flags}. Or add to the policy: {lines}"


def _key(text: str) -> str:
    # YAML does not read the pairs of escapes that JSON writes for characters such as emoji.
    return json.dumps(text, ensure_ascii=not text.isprintable())
