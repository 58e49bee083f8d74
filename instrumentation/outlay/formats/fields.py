"""Reading JSON of unknown shape, and building a demand or usage that the sidecar will accept."""

from collections.abc import Iterable, Mapping
from typing import Any

from outlay.billing import Demand, Usage
from outlay.protocol import MAX_ID_LENGTH

Json = dict[str, Any]

MAX_COUNT = 10**11  # of tokens or units
MAX_REPEATS = 10**6  # of passes or candidates
# What reading a body of the wrong shape can raise.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def obj(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Json]:
    if not isinstance(value, (list, tuple)):
        return []
    return [item for item in value if isinstance(item, dict)]


def listed(value: Any) -> list[Any]:
    """For fields that take either one thing or a list of them."""
    if isinstance(value, list):
        return value
    if isinstance(value, tuple):
        return list(value)
    return [] if value is None else [value]


def pick(holder: Json, names: Iterable[str]) -> Json:
    return {name: holder[name] for name in names if name in holder}


def label(value: Any) -> str:
    """A name or an id, cut to the length that the sidecar accepts. Anything else is empty."""
    return value[:MAX_ID_LENGTH] if isinstance(value, str) else ""


def count(value: Any) -> int:
    """A count in a reply. An absent one is zero. A bad one raises, so the usage is unknown."""
    if value is None:
        return 0
    if type(value) is bool or not 0 <= int(value) <= MAX_COUNT:
        raise ValueError("not a count")
    return int(value)


def required_count(report: Json, name: str) -> int:
    if report[name] is None:
        raise ValueError(f"no {name}")
    return count(report[name])


def limit(value: Any) -> int | None:
    """A limit in a request. Servers that accept zero or less take it to mean no limit."""
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if isinstance(value, (int, float)) and value >= 1:
        return int(min(value, MAX_COUNT))
    return None


def repeats(value: Any) -> int:
    """How many times a request asks for something: once, unless it says more."""
    return min(limit(value) or 1, MAX_REPEATS)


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


def by_lifetime(total: int, split: dict[str, int], asked: str) -> dict[str, int]:
    """Cache writes by lifetime. Any that `split` leaves out have the lifetime asked for."""
    unplaced = total - sum(split.values())
    return {**split, asked: split.get(asked, 0) + unplaced} if unplaced > 0 else split
