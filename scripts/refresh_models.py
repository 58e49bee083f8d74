"""Writes pricing/sources/facts.json from the model table in the wheel of LiteLLM.

The wheel is only downloaded and read. It is never installed.
"""

import json
import re
import subprocess
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from outlay_sidecar.pricing.sources.facts import (
    ANY_SELLER,
    REGIONAL_UPLIFT,
    TABLE_PATH,
    WRITE_PREMIUMS,
    Facts,
)
from outlay_sidecar.pricing.sources.genai import models_by_base_name, sellers
from outlay_sidecar.pricing.sources.names import base_name, bedrock_profile

Entry = dict[str, Any]

# The name that genai-prices has for each seller, by how LiteLLM's name for it begins.
SELLERS = {
    "openai": "openai",
    "text-completion-openai": "openai",
    "anthropic": "anthropic",
    "gemini": "google",
    "vertex_ai": "google",
    "bedrock": "aws",
    "cerebras": "cerebras",
    "cohere": "cohere",
    "deepseek": "deepseek",
    "fireworks_ai": "fireworks",
    "groq": "groq",
    "minimax": "minimax",
    "mistral": "mistral",
    "moonshot": "moonshotai",
    "together_ai": "together",
    "xai": "x-ai",
    "zai": "zai",
}
AUDIO_RATES = {
    "input_audio": "input_cost_per_audio_token",
    "output_audio": "output_cost_per_audio_token",
}
FEES = {
    "web_searches": "search_context_cost_per_query",
    "maps_searches": "google_maps_grounding_cost_per_query",
    "code_executions": "code_interpreter_cost_per_session",
}
LONG_WRITES = {
    "cache_write_1h": "cache_creation_input_token_cost_above_1hr",
    "cache_write_12h": "cache_creation_input_token_cost_above_12hr",
}
UPLIFTS = ("regional_endpoint_uplift_multiplier", "regional_processing_uplift_multiplier_us")
BEDROCK_NAME = re.compile(r"(?:bedrock/(?:([a-z-]+-\d)/)?)?([^/]+)")


def download(requirement: str) -> tuple[str, dict[str, Entry]]:
    with TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--only-binary=:all:", "--dest", folder, requirement], check=True)
        [wheel] = Path(folder).glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            text = archive.read("litellm/model_prices_and_context_window_backup.json")
    return wheel.name.split("-")[1], json.loads(text, parse_float=Decimal)


def group(entries: dict[str, Entry]) -> dict[str, dict[str, Entry]]:
    groups: dict[str, dict[str, Entry]] = defaultdict(dict)
    for name, entry in entries.items():
        provider = entry.get("litellm_provider") or ""
        seller = next((SELLERS[start] for start in SELLERS if provider.startswith(start)), None)
        if seller and "*" not in name:
            groups[f"{seller}/{base_name(name)}"][name] = entry
    return groups


def highest(entries: Iterable[Entry], key: str) -> Decimal:
    values = [entry.get(key) or 0 for entry in entries]
    return Decimal(max(max(v.values()) if isinstance(v, dict) else v for v in values))


def decimal_text(number: Decimal) -> str:
    """Rounds to nine places, which removes the noise of the floats in the source."""
    return format(round(number, 9).normalize(), "f")


def ratio(entry: Entry, key: str, base: str) -> Decimal:
    return Decimal(entry.get(key) or 0) / entry[base] if entry.get(base) else Decimal(0)


def summarise(key: str, named: dict[str, Entry]) -> Facts:
    entries = list(named.values())
    priority = max(
        ratio(entry, f"{rate}_priority", rate)
        for entry in entries
        for rate in ("input_cost_per_token", "output_cost_per_token")
    )
    rates = {kind: highest(entries, source) for kind, source in AUDIO_RATES.items()}
    fees = {unit: highest(entries, source) for unit, source in FEES.items()}
    return Facts(
        context_window=int(highest(entries, "max_input_tokens")),
        max_output_tokens=int(highest(entries, "max_output_tokens")),
        regional_uplift=any(highest(entries, uplift) > 1 for uplift in UPLIFTS),
        priority=decimal_text(priority) if priority >= 1 else None,
        usd_per_mtok={kind: decimal_text(rate * 10**6) for kind, rate in rates.items() if rate},
        usd_per_unit={unit: decimal_text(fee) for unit, fee in fees.items() if fee},
        places=bedrock_places(named) if key.startswith("aws/") else {},
    )


def bedrock_places(named: dict[str, Entry]) -> dict[str, tuple[str, str]]:
    rates: dict[str, tuple[Decimal, Decimal]] = {}
    for name, entry in named.items():
        if (parts := BEDROCK_NAME.fullmatch(name)) and entry.get("input_cost_per_token"):
            place = f"{parts[1] or ''}/{bedrock_profile(parts[2])}"
            pair = (
                highest([entry], "input_cost_per_token"),
                highest([entry], "output_cost_per_token"),
            )
            rates[place] = max(pair, rates.get(place, pair))
    return {
        place: (decimal_text(pair[0] * 10**6), decimal_text(pair[1] * 10**6))
        for place, pair in sorted(rates.items())
        if pair > min(rates.values())
    }


def fallback_windows(entries: dict[str, Entry]) -> dict[str, Facts]:
    """The largest context window that anyone states, for each model that is listed without one."""
    listed = [
        (name, model.context_window or 0)
        for seller in sellers()
        for name, models in models_by_base_name(seller).items()
        for model in models
    ]
    in_litellm = [
        (base_name(name), entry.get("max_input_tokens")) for name, entry in entries.items()
    ]
    lacking = {name for name, window in listed if not window}
    known = [(name, size) for name, size in listed + in_litellm if size and isinstance(size, int)]
    return {
        f"{ANY_SELLER}/{name}": Facts(context_window=window)
        for name, window in sorted(known)  # the largest comes last
        if name in lacking
    }


def check_assumptions(name: str, entry: Entry) -> None:
    """Stops if a price is above one of the multiples that the sidecar has as constants."""
    for kind, key in LONG_WRITES.items():
        if round(ratio(entry, key, "input_cost_per_token"), 2) > Decimal(WRITE_PREMIUMS[kind]):
            sys.exit(f"{name} charges more for {kind} than WRITE_PREMIUMS in facts.py allows")
    by_geography = (entry.get("provider_specific_entry") or {}).get("us", 1)
    if max(by_geography, *(highest([entry], key) for key in UPLIFTS)) > Decimal(REGIONAL_UPLIFT):
        sys.exit(f"{name} has a regional uplift above REGIONAL_UPLIFT in facts.py")


def render(version: str, entries: dict[str, Entry]) -> str:
    """Puts one model on each line, so that a refresh makes a readable diff."""
    models = fallback_windows(entries)
    for key, named in group(entries).items():
        for name, entry in named.items():
            if key.startswith(("openai/", "anthropic/", "google/gemini")):
                check_assumptions(name, entry)
        models[key] = summarise(key, named)
    rows = [
        f"{json.dumps(key)}:{msgspec.json.encode(facts).decode()}"
        for key, facts in sorted(models.items())
        if facts != Facts()
    ]
    source = json.dumps(f"LiteLLM {version} and genai-prices (MIT), by scripts/refresh-models")
    return f'{{"source":{source},"models":{{\n' + ",\n".join(rows) + "\n}}\n"


if __name__ == "__main__":
    version, entries = download(f"litellm=={sys.argv[1]}" if sys.argv[1:] else "litellm")
    TABLE_PATH.write_text(render(version, entries), encoding="utf-8")
    print(f"Wrote {TABLE_PATH.name} from LiteLLM {version}")
