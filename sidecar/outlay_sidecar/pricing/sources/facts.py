"""What genai-prices lacks, from the table that `scripts/refresh-models` writes."""

from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

TABLE_PATH = Path(__file__).with_name("facts.json")
ANY_SELLER = "any"

# Cache writes by lifetime, as multiples of the input rate, where no rate is listed.
# The refresh fails if its source has a higher one.
WRITE_PREMIUMS = {"cache_write": "1.25", "cache_write_1h": "2", "cache_write_12h": "2.5"}
REGIONAL_UPLIFT = "1.1"


class Facts(Struct, omit_defaults=True, gc=False):
    """The highest figures among the snapshots of one model at one seller."""

    context_window: int = 0
    max_output_tokens: int = 0
    regional_uplift: bool = False
    priority: str | None = None  # as a multiple of the standard rates
    usd_per_mtok: dict[str, str] = {}
    usd_per_unit: dict[str, str] = {}
    # Bedrock's input and output rates by "region/profile", where they are above its lowest.
    places: dict[str, tuple[str, str]] = {}


class Table(Struct):
    source: str
    models: dict[str, Facts]  # by "seller/stem"


@cache
def table() -> Table:
    return msgspec.json.decode(TABLE_PATH.read_bytes(), type=Table)


def facts_about(seller: str, *stems: str) -> Facts | None:
    models = table().models
    return next((models[key] for stem in stems if (key := f"{seller}/{stem}") in models), None)
