"""Writes pricing/sources/facts.json from the model table in the wheel of LiteLLM."""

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
from outlay_sidecar.pricing.sources.genai import listings_by_stem, sellers
from outlay_sidecar.pricing.sources.names import bedrock_profile, stem

Entry = dict[str, Any]

# The start of LiteLLM's name for a provider: genai-prices' name for it.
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
            groups[f"{seller}/{stem(name)}"][name] = entry
    return groups


def most(entries: Iterable[Entry], key: str) -> Decimal:
    values = [entry.get(key) or 0 for entry in entries]
    return Decimal(max(max(v.values()) if isinstance(v, dict) else v for v in values))


def plain(number: Decimal) -> str:
    """Rounded at the ninth place, which removes the noise of the floats in the source."""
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
    rates = {kind: most(entries, source) for kind, source in AUDIO_RATES.items()}
    fees = {unit: most(entries, source) for unit, source in FEES.items()}
    return Facts(
        context_window=int(most(entries, "max_input_tokens")),
        max_output_tokens=int(most(entries, "max_output_tokens")),
        regional_uplift=any(most(entries, uplift) > 1 for uplift in UPLIFTS),
        priority=plain(priority) if priority >= 1 else None,
        usd_per_mtok={kind: plain(rate * 10**6) for kind, rate in rates.items() if rate},
        usd_per_unit={unit: plain(fee) for unit, fee in fees.items() if fee},
        places=bedrock_places(named) if key.startswith("aws/") else {},
    )


def bedrock_places(named: dict[str, Entry]) -> dict[str, tuple[str, str]]:
    rates: dict[str, tuple[Decimal, Decimal]] = {}
    for name, entry in named.items():
        if (parts := BEDROCK_NAME.fullmatch(name)) and entry.get("input_cost_per_token"):
            place = f"{parts[1] or ''}/{bedrock_profile(parts[2])}"
            pair = most([entry], "input_cost_per_token"), most([entry], "output_cost_per_token")
            rates[place] = max(pair, rates.get(place, pair))
    return {
        place: (plain(pair[0] * 10**6), plain(pair[1] * 10**6))
        for place, pair in sorted(rates.items())
        if pair > min(rates.values())
    }


def borrowed_windows(entries: dict[str, Entry]) -> dict[str, Facts]:
    """For a model that some seller lists with no window: the largest that anyone gives it."""
    listed = [
        (name, listing.context_window or 0)
        for seller in sellers()
        for name, listings in listings_by_stem(seller).items()
        for listing in listings
    ]
    tabled = [(stem(name), entry.get("max_input_tokens")) for name, entry in entries.items()]
    lacking = {name for name, window in listed if not window}
    known = [(name, size) for name, size in listed + tabled if size and isinstance(size, int)]
    return {
        f"{ANY_SELLER}/{name}": Facts(context_window=window)
        for name, window in sorted(known)  # the largest comes last
        if name in lacking
    }


def check_assumptions(name: str, entry: Entry) -> None:
    """The sidecar keeps these few multiples as constants."""
    for kind, key in LONG_WRITES.items():
        if round(ratio(entry, key, "input_cost_per_token"), 2) > Decimal(WRITE_PREMIUMS[kind]):
            sys.exit(f"{name} charges more for {kind} than WRITE_PREMIUMS in facts.py allows")
    by_geography = (entry.get("provider_specific_entry") or {}).get("us", 1)
    if max(by_geography, *(most([entry], key) for key in UPLIFTS)) > Decimal(REGIONAL_UPLIFT):
        sys.exit(f"{name} has a regional uplift above REGIONAL_UPLIFT in facts.py")


def render(version: str, entries: dict[str, Entry]) -> str:
    """One model a line, so that a refresh makes a readable diff."""
    models = borrowed_windows(entries)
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
