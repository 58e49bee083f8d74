"""Reads facts.json, which has what genai-prices lacks. `scripts/refresh-models` writes it."""

from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

TABLE_PATH = Path(__file__).with_name("facts.json")
ANY_SELLER = "any"

# Multiples of the input price, for a cache write that has no listed price, and of every price, for
# a call that is kept within a region. The refresh script fails if its source has higher ones.
WRITE_PREMIUMS = {"cache_write": "1.25", "cache_write_1h": "2", "cache_write_12h": "2.5"}
REGIONAL_UPLIFT = "1.1"


class Facts(Struct, omit_defaults=True, gc=False):
    """One model at one seller. Where its snapshots differ, each figure is the highest of them."""

    context_window: int = 0
    max_output_tokens: int = 0
    regional_uplift: bool = False
    priority: str | None = None  # the priority tier, as a multiple of the standard prices
    usd_per_mtok: dict[str, str] = {}
    usd_per_unit: dict[str, str] = {}
    # Bedrock's input and output prices by "region/profile", where they are above its lowest.
    places: dict[str, tuple[str, str]] = {}


@cache
def facts_table() -> dict[str, Facts]:
    """Each key is a seller and a base name, like "openai/gpt-4o"."""
    file = msgspec.json.decode(TABLE_PATH.read_bytes(), type=dict[str, msgspec.Raw])
    return msgspec.json.decode(file["models"], type=dict[str, Facts])


def facts_about(seller: str, *base_names: str) -> Facts | None:
    """The facts under the first of these names that the table has for the seller."""
    models = facts_table()
    return next((models[key] for name in base_names if (key := f"{seller}/{name}") in models), None)
