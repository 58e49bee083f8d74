"""Builds a demand or a usage, within the bounds that the sidecar accepts."""

from collections.abc import Mapping
from typing import Any

from outlay.billing import Demand, Usage
from outlay.formats.fields import MAX_COUNT, label


def set_output_limit(demand: Demand, asked: int | None, lowest: int | None = 1) -> None:
    """Record the caller's output limit, and the lowest (if any) that Outlay may set instead."""
    if asked is not None:
        demand["output_limit"] = asked
    if lowest is not None:
        demand["lowest_output_limit"] = lowest if asked is None else min(lowest, asked)


def add_options(target: Demand | Usage, **options: Any) -> None:
    for name, value in options.items():
        if value and isinstance(value, str):
            target.setdefault("options", {})[name] = label(value).lower()


def add_units(target: Demand | Usage, units: Mapping[str, int]) -> None:
    for name, amount in units.items():
        if amount:
            totals = target.setdefault("units", {})
            totals[name] = min(totals.get(name, 0) + amount, MAX_COUNT)


def tokens_used(
    input_tokens: int,
    output_tokens: int,
    *,
    reasoning: int = 0,
    cache_read: int = 0,
    cache_writes: Mapping[str, int] | None = None,
) -> Usage:
    """Build a usage. The input count includes the cache, and the output count the reasoning."""
    writes = {ttl: tokens for ttl, tokens in (cache_writes or {}).items() if tokens}
    cached = cache_read + sum(writes.values())
    if cached > input_tokens:  # a host that leaves the cache out of its input count
        input_tokens += cached
    usage: Usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    if reasoning:
        usage["reasoning_tokens"] = min(reasoning, output_tokens)
    if cache_read:
        usage["cache_read_tokens"] = cache_read
    if writes:
        usage["cache_write_tokens"] = writes
    return usage


def by_ttl(total: int, split: dict[str, int], asked: str) -> dict[str, int]:
    """Cache writes by lifetime. Any that `split` leaves out have the lifetime asked for."""
    unplaced = total - sum(split.values())
    return {**split, asked: split.get(asked, 0) + unplaced} if unplaced > 0 else split
