"""How amounts, limits and times read in a terminal."""

from collections.abc import Mapping
from datetime import datetime

from outlay_sidecar.money import format_usd

_NOUNS = {
    "model_requests": "model request",
    "input_tokens": "input token",
    "output_tokens": "output token",
    "turns": "turn",
    "writes": "write",
    "destructive": "destructive call",
}


def amount(name: str, value: int) -> str:
    """A number of the measure or limit `name`, without its noun."""
    if name.endswith("cost_nanos"):
        return format_usd(value)
    return duration(value) if name.endswith("wall_ms") else f"{value:,}"


def amounts(by_measure: Mapping[str, int]) -> str:
    """`$0.25, 3 model requests`: whatever is not zero, cost first."""
    parts = [format_usd(cost)] if (cost := by_measure.get("cost_nanos")) else []
    for measure, noun in _NOUNS.items():
        if count := by_measure.get(measure):
            parts.append(f"{count:,} {noun}{'' if count == 1 else 's'}")
    return ", ".join(parts)


def limit_name(name: str) -> str:
    return "max_cost" if name == "max_cost_nanos" else name


def limit(name: str, value: int) -> str:
    """`max_cost $2.00`."""
    return f"{limit_name(name)} {f'{value:,}' if name == 'max_wall_ms' else amount(name, value)}"


def limits(by_name: Mapping[str, int]) -> str:
    return ", ".join(limit(name, value) for name, value in by_name.items())


def duration(ms: int) -> str:
    if ms < 60_000:
        return f"{ms / 1000:.1f}s"
    minutes, seconds = divmod(ms // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"


def local_time(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")
