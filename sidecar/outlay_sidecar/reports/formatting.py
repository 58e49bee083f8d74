"""Formats amounts, limits and times for people, in the terminal and in reports."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from outlay.money import format_usd
from outlay_sidecar.schema.wording import NOUNS, counted, limit_name


def printable(text: str) -> str:
    """Replace control characters and invisible marks with their escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def amount(name: str, value: int) -> str:
    """Format a value of the measure or limit `name`, as in `$0.25`, `1.5s` or `3`."""
    if name.endswith("cost_nanos"):
        return format_usd(value)
    return duration(value) if name.endswith("wall_ms") else f"{value:,}"


def amounts(by_measure: Mapping[str, int]) -> str:
    """List the amounts that are not zero, as in `$0.25, 3 model requests`."""
    parts = [format_usd(nanos)] if (nanos := by_measure.get("cost_nanos")) else []
    for measure in NOUNS:
        if count := by_measure.get(measure):
            parts.append(counted(measure, count))
    if ms := by_measure.get("wall_ms"):
        parts.append(duration(ms))
    return ", ".join(parts)


def limit(name: str, value: int) -> str:
    """Format a limit in the unit that people give it in, as in `max_cost $2.00`."""
    number = f"{value:,}" if name == "max_wall_ms" else amount(name, value)
    return f"{limit_name(name)} {number}"


def limits(by_name: Mapping[str, int]) -> str:
    return ", ".join(limit(name, value) for name, value in by_name.items())


def attributes(values: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def duration(ms: int) -> str:
    if ms < 60_000:
        return f"{ms / 1000:.1f}s"
    minutes, seconds = divmod(ms // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"


def local_time(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def cost(scope: Mapping[str, Any]) -> str:
    """A scope's cost for a table: `<=` marks an upper bound, and `+?` calls with no price."""
    before = "<=" if scope["upper_bound"] else ""
    after = "+?" if scope["unpriced_requests"] else ""
    return before + format_usd(scope["spent"]["cost_nanos"]) + after


def caveats(scope: Mapping[str, Any]) -> list[str]:
    """A sentence for each reason why a scope's spend is not exact or not complete."""
    sentences = []
    if scope["upper_bound"]:
        sentences.append("Some calls reported no usage, and are counted at their worst case.")
    if unpriced := scope["unpriced_requests"]:
        requests = amounts({"model_requests": unpriced})
        sentences.append(f"The cost leaves out {requests} with no known price.")
    if held := amounts(scope["held"]):
        sentences.append(f"Held for calls that have not settled: {held}.")
    return sentences
