"""How measures, limits and times are written, in replies and in the commands alike."""

from datetime import UTC, datetime

NOUNS = {
    "model_requests": "model request",
    "input_tokens": "input token",
    "output_tokens": "output token",
    "turns": "turn",
    "writes": "write",
    "destructive": "destructive call",
}


def counted(measure: str, count: int) -> str:
    """A count with its noun, such as `3 model requests`."""
    return with_noun(count, NOUNS[measure])


def with_noun(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def limit_name(name: str) -> str:
    """The limit as people write it."""
    return "max_cost" if name == "max_cost_nanos" else name


def written(measure: str) -> str:
    """The limit on a measure, as people write it."""
    return limit_name(f"max_{measure}")


def iso_time(unix_ms: int) -> str:
    moment = datetime.fromtimestamp(unix_ms / 1000, UTC)
    precision = "milliseconds" if unix_ms % 1000 else "seconds"
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")
