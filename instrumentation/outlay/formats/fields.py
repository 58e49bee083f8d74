"""Reading JSON of unknown shape."""

from collections.abc import Iterable
from typing import Any

from outlay.protocol import MAX_ID_LENGTH

Json = dict[str, Any]

MAX_COUNT = 10**11  # of tokens or units
_MAX_REPEATS = 10**6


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


def count(value: Any, required: bool = False) -> int:
    """A count in a reply. A bad one raises, so that the usage is unknown."""
    if value is None and not required:
        return 0
    if value is None or type(value) is bool or not 0 <= int(value) <= MAX_COUNT:
        raise ValueError("not a count")
    return int(value)


def limit(value: Any) -> int | None:
    """A limit in a request. Servers that accept zero or less take it to mean no limit."""
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if isinstance(value, (int, float)) and value >= 1:
        return int(min(value, MAX_COUNT))
    return None


def repeats(value: Any) -> int:
    """A number of passes or candidates: one, unless the value says more."""
    return min(limit(value) or 1, _MAX_REPEATS)
