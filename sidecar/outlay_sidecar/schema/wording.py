"""How measures and limits are named, in refusals and in the commands alike."""

NOUNS = {
    "model_requests": "model request",
    "input_tokens": "input token",
    "output_tokens": "output token",
    "turns": "turn",
    "writes": "write",
    "destructive": "destructive call",
}


def counted(measure: str, count: int) -> str:
    """`3 model requests`."""
    return f"{count:,} {NOUNS[measure]}{'' if count == 1 else 's'}"


def limit_name(name: str) -> str:
    """The limit as people write it."""
    return "max_cost" if name == "max_cost_nanos" else name


def written(measure: str) -> str:
    """The same, for the limit on a measure."""
    return limit_name(f"max_{measure}")
