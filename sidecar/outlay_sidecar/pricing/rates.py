"""The one price function, for holds and bills, on whole numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

from outlay.money import NANOS_PER_USD
from outlay_sidecar.pricing.ladders import Card

# Rates count in parts of a nano-dollar. The 9 keeps a price per hour exact for a second.
PARTS_PER_NANO = 9 * 10**12
_PARTS_PER_USD = PARTS_PER_NANO * NANOS_PER_USD

MEDIA = ("audio", "image", "video")
NONE: Mapping[str, int] = {}


@dataclass(frozen=True, slots=True)
class Rates:
    """Parts for one token or one unit."""

    input: int
    output: int
    reasoning: int
    cache_read: int
    cache_writes: dict[str, int]  # by lifetime
    # Dearest first, so that shares which add up to more than the whole are never priced low.
    input_media: list[tuple[int, int, str, str]]  # the rate, the cached rate, and their units
    output_media: list[tuple[int, str]]
    fees: dict[str, int]
    least_units: dict[str, int]
    per_request: int


def to_rates(card: Card, fees: Card, least_units: dict[str, int]) -> Rates:
    parts = {kind: ceil(rate * _PARTS_PER_USD / 10**6) for kind, rate in card.items()}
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
        least_units=least_units,
    )


def price(
    rates: Rates,
    uncached: int,
    output: int,
    units: Mapping[str, int],
    cache_read: int = 0,
    cache_writes: Mapping[str, int] = NONE,
    reasoning: int = 0,
    requests: int = 1,
) -> int:
    """In parts. `output` leaves out `reasoning`; tokens in `units` are shares of the counts."""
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
                parts += max(count, rates.least_units.get(unit, 0)) * rates.fees[unit]
    return parts + uncached * rates.input + cache_read * rates.cache_read + output * rates.output


def to_nanos(parts: int) -> int:
    """Rounds up. Done once for a call."""
    return -(-parts // PARTS_PER_NANO)
