"""The arithmetic of prices.

Prices are exact fractions of a dollar while they are looked up and combined. They are then turned
into `Rates`, which are whole numbers, so that pricing a call is both quick and exact.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import ceil

from outlay.money import NANOS_PER_USD

Prices = dict[str, Fraction]  # USD per million tokens, by kind of token; or fees in USD, by unit
Tiers = dict[int, Prices]  # the prices for input above each number of tokens, starting with 0

# Rates count in parts of a nano-dollar. The factor 9 lets an hourly price divide into seconds.
_PARTS_PER_NANO = 9 * 10**12
_PARTS_PER_USD = _PARTS_PER_NANO * NANOS_PER_USD

MEDIA = ("audio", "image", "video")
_NO_WRITES: Mapping[str, int] = {}


def highest_prices(candidates: Iterable[Prices]) -> Prices:
    """The highest price that any of the candidates has for each kind."""
    highest: Prices = {}
    for prices in candidates:
        for kind, price in prices.items():
            highest[kind] = max(price, highest.get(kind, price))
    return highest


def highest_tiers(candidates: Iterable[Tiers]) -> Tiers:
    """The highest prices that any of the candidates has at each size of input."""
    candidates = list(candidates)
    starts = sorted({start for tiers in candidates for start in tiers})
    return {
        start: highest_prices(_prices_above(tiers, start) for tiers in candidates)
        for start in starts
    }


def scale_tiers(tiers: Tiers, factor: Fraction) -> Tiers:
    return {
        start: {kind: price * factor for kind, price in prices.items()}
        for start, prices in tiers.items()
    }


def policy_tiers(base: Prices, tiers: Tiers) -> Tiers:
    """Joins the `usd_per_mtok` and the `tiers` of an entry in the policy."""
    return {0: base} | {start: _fill_kinds(tiers[start], base) for start in sorted(tiers)}


def complete_tiers(partial: Tiers, standard: Tiers) -> Tiers:
    """Fills in the prices that a service tier leaves out, in proportion to the standard ones.

    Otherwise a long priority call would be billed as a short one, and a cached one as standard.
    """
    if len(partial) == 1:
        partial = {0: partial[0]} | _fill_sizes(partial[0], standard)
    return {
        start: _fill_kinds(_prices_above(partial, start), _prices_above(standard, start))
        for start in sorted(partial | standard)
    }


def _prices_above(tiers: Tiers, tokens: int) -> Prices:
    return tiers[max(start for start in tiers if start <= tokens)]


def _fill_sizes(base: Prices, standard: Tiers) -> Tiers:
    """Makes the base prices rise with the size of the input, as the standard ones do."""
    return {
        start: {kind: price * _ratio(prices, standard[0], kind) for kind, price in base.items()}
        for start, prices in standard.items()
    }


def _fill_kinds(prices: Prices, standard: Prices) -> Prices:
    """Adds the missing kinds of token, each as far above its standard price as input is."""
    factor = _ratio(prices, standard, "input")
    return {kind: price * factor for kind, price in standard.items()} | prices


def _ratio(prices: Prices, base: Prices, kind: str) -> Fraction:
    """The ratio is at least 1, because a price that is not published may not be any cheaper."""
    if not prices.get(kind) or not base.get(kind):
        return Fraction(1)
    return max(Fraction(1), prices[kind] / base[kind])


@dataclass(frozen=True, slots=True)
class Rates:
    """What one token or one unit costs, in parts of a nano-dollar."""

    input: int
    output: int
    reasoning: int
    cache_read: int
    cache_writes: dict[str, int]  # by lifetime
    # The counts for media can add up to more than the total of tokens. The most expensive medium
    # comes first, so that the tokens left uncounted are the cheapest ones.
    input_media: list[tuple[int, int, str, str]]  # the rate, the cached rate, and their units
    output_media: list[tuple[int, str]]
    fees: dict[str, int]
    min_units: dict[str, int]
    per_request: int


def to_rates(prices: Prices, fees: Prices, min_units: dict[str, int]) -> Rates:
    parts = {kind: ceil(price * _PARTS_PER_USD / 10**6) for kind, price in prices.items()}
    fee_parts = {unit: ceil(fee * _PARTS_PER_USD) for unit, fee in fees.items()}
    text_in, text_out = parts.get("input", 0), parts.get("output", 0)
    write = parts.get("cache_write", text_in)
    input_media = [
        (rate, cached, f"input_{medium}_tokens", f"cache_{medium}_read_tokens")
        for medium in MEDIA
        if (rate := parts.get(f"input_{medium}")) is not None
        for cached in [parts.get(f"cache_{medium}_read", parts.get("cache_read", rate))]
    ]
    output_kinds = [kind for medium in MEDIA if (kind := f"output_{medium}") in parts]
    return Rates(
        input=text_in,
        output=text_out,
        reasoning=parts.get("output_reasoning", text_out),
        cache_read=parts.get("cache_read", text_in),
        cache_writes={"5m": write, "30m": write}
        | {life: parts.get(f"cache_write_{life}", write) for life in ("1h", "12h")},
        input_media=sorted(input_media, reverse=True),
        output_media=sorted(((parts[k], f"{k}_tokens") for k in output_kinds), reverse=True),
        per_request=fee_parts.pop("requests", 0),
        fees=fee_parts,
        min_units=min_units,
    )


def cost_in_parts(
    rates: Rates,
    uncached: int,
    output: int,
    units: Mapping[str, int],
    cache_read: int = 0,
    cache_writes: Mapping[str, int] = _NO_WRITES,
    reasoning: int = 0,
    requests: int = 1,
) -> int:
    """The cost of a call. Holds and bills both come from here, so they cannot disagree.

    `output` does not include `reasoning`. The media tokens in `units` are included in `uncached`,
    `cache_read` and `output`, and are taken out of those to be priced at their own rates.
    """
    parts = requests * rates.per_request + reasoning * rates.reasoning
    for lifetime, tokens in cache_writes.items():
        known = rates.cache_writes.get(lifetime)
        parts += tokens * (max(rates.cache_writes.values()) if known is None else known)
    if units:
        for rate, cached_rate, unit, cached_unit in rates.input_media:
            cached = min(units.get(cached_unit, 0), cache_read)
            fresh = min(max(units.get(unit, 0) - cached, 0), uncached)
            parts += fresh * rate + cached * cached_rate
            uncached, cache_read = uncached - fresh, cache_read - cached
        for rate, unit in rates.output_media:
            share = min(units.get(unit, 0), output)
            parts += share * rate
            output -= share
        for unit, count in units.items():
            if count and unit in rates.fees:
                parts += max(count, rates.min_units.get(unit, 0)) * rates.fees[unit]
    return parts + uncached * rates.input + cache_read * rates.cache_read + output * rates.output


def to_nanos(parts: int) -> int:
    """Rounds up. Add up all of a call's parts first, so that it is rounded only once."""
    return -(-parts // _PARTS_PER_NANO)
