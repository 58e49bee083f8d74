"""A model's published prices and sizes, put together from two sources.

`genai` has the price lists of the genai-prices package, and `facts` has what those leave out.
"""

import re
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from functools import cache

from outlay_sidecar.pricing import rates
from outlay_sidecar.pricing.rates import Prices, Tiers
from outlay_sidecar.pricing.sources import genai
from outlay_sidecar.pricing.sources.facts import (
    ANY_SELLER,
    REGIONAL_UPLIFT,
    Facts,
    facts_about,
    facts_table,
)
from outlay_sidecar.pricing.sources.genai import ListedPrices, ModelMatch
from outlay_sidecar.pricing.sources.names import base_name, bedrock_profile

Option = tuple[str, str]  # the name and value of a request's option
PRIORITY = ("service_tier", "priority")
ANY_HOST = "*"
# A request states these as well as its tokens, because some models are billed by them instead.
MEDIA_UNITS = ("images", "input_audio_seconds", "input_characters", "video_seconds")

_HOSTED_TOOL_UNITS = ("web_searches", "storage_searches", "maps_searches", "code_executions")
_MIN_UNITS = {"groq": {"input_audio_seconds": 10}}
_REGIONAL_HOST = re.compile(
    r"[a-z]+\.api\.openai\.com|([a-z0-9-]+-aiplatform|aiplatform\.[a-z]+\.rep)\.googleapis\.com"
)
_AWS_REGION = re.compile(r"\.([a-z-]+-\d)\.")


@dataclass(frozen=True)
class Sizes:
    context_window: int | None = None
    max_output_tokens: int | None = None
    ceiling_is_trusted: bool = False  # max_output_tokens is from the model's maker or the policy


@dataclass(frozen=True)
class Model:
    """What is known of a model at one host and one moment."""

    seller: str
    listed_as: str | None = None  # its id in genai-prices
    standard: Tiers | None = None  # None if it has no known price
    variants: dict[Option, Tiers] = field(default_factory=dict)  # for service tiers and speeds
    fees: Prices = field(default_factory=dict)
    min_units: dict[str, int] = field(default_factory=dict)  # billed even if fewer are used
    sizes: Sizes = field(default_factory=Sizes)
    is_claude: bool = False
    policy_entry: str | None = None  # the name or glob of the entry under `models` that applies
    priced_by_policy: bool = False  # the policy's token prices replace the published ones
    like: str | None = None


def published_model(api: str, host: str, name: str, moment: datetime, any_seller: bool) -> Model:
    """With `any_seller`, a model that the host does not sell gets the prices of its maker."""
    match = genai.find_anywhere(name) if host == ANY_HOST else genai.find(api, host, name)
    if match is None and any_seller:
        match = genai.find_at_maker(api, name)
    if match:
        return _priced_model(match, host, name, moment)
    seller = next(iter(genai.sellers_at(host)), api)
    return Model(seller, sizes=_sizes(seller, (base_name(name),)), is_claude="claude" in name)


@cache
def highest_tool_fees(seller: str) -> Prices:
    """The most that a seller charges for each hosted tool, on any model."""
    listed = (model.prices[-1].fees for model in genai.models_sold_by(seller))
    rows = (row for key, row in facts_table().items() if key.startswith(f"{seller}/"))
    fees = rates.highest_prices(map(_exact, [*listed, *(row.usd_per_unit for row in rows)]))
    return {unit: fee for unit, fee in fees.items() if unit in _HOSTED_TOOL_UNITS}


@cache
def highest_token_prices(seller: str) -> Prices:
    """The most that a seller charges for each kind of token, on any model."""
    listed = (model.prices[-1].tiers.values() for model in genai.models_sold_by(seller))
    return rates.highest_prices(_exact(prices) for tiers in listed for prices in tiers)


def _priced_model(match: ModelMatch, host: str, name: str, moment: datetime) -> Model:
    listed = match.model
    names = base_name(name), base_name(listed.id), *listed.base_names
    known_facts = facts_about(match.seller, *names) or facts_about(match.listed_by, *names)
    facts = known_facts or Facts()
    current = next((p for p in reversed(listed.prices) if p.apply_at(moment)), listed.prices[0])
    standard = {start: _with_audio(prices, facts) for start, prices in _tiers(current).items()}
    uplift = _regional_uplift(match.seller, host, name, standard[0], known_facts)
    variants = _variants(match, standard, facts, moment)
    # genai-prices has only the text prices of some audio models.
    unpriced_audio = "-audio" in name and "input_audio" not in standard[0]
    return Model(
        seller=match.seller,
        listed_as=listed.id,
        standard=None if unpriced_audio else rates.scale_tiers(standard, uplift),
        variants={option: rates.scale_tiers(tiers, uplift) for option, tiers in variants.items()},
        fees=_fees(match, current, facts, is_alias=names[0] != names[1]),
        min_units=_MIN_UNITS.get(match.seller, {}),
        sizes=_sizes(match.listed_by, names, listed.context_window),
        is_claude="claude" in listed.id,
    )


def _sizes(seller: str, names: tuple[str, ...], listed_window: int | None = None) -> Sizes:
    """The largest sizes that the seller or the maker states."""
    maker = "anthropic" if "claude" in names[0] else "google" if "gemini" in names[0] else "openai"
    from_maker = facts_about(maker, *names)
    found = [facts for facts in (from_maker, facts_about(seller, *names)) if facts]
    # Bedrock goes on selling Claude models that Anthropic has retired.
    if not found and maker == "anthropic":
        found = [facts_about("aws", *names) or Facts()]
    windows = [listed_window or 0, *(facts.context_window for facts in found)]
    elsewhere = facts_about(ANY_SELLER, *names) or Facts()
    return Sizes(
        context_window=max(windows) or elsewhere.context_window or None,
        max_output_tokens=max((facts.max_output_tokens for facts in found), default=0) or None,
        ceiling_is_trusted=from_maker is not None,
    )


def _exact(prices: dict[str, str]) -> Prices:
    return {kind: Fraction(price) for kind, price in prices.items()}


def _tiers(listed: ListedPrices) -> Tiers:
    return {start: _exact(prices) for start, prices in listed.tiers.items()}


def _with_audio(prices: Prices, facts: Facts) -> Prices:
    """Adds the audio prices from the facts, where they are above the prices of text."""
    audio = _exact(facts.usd_per_mtok)
    return {
        kind: price
        for kind, price in audio.items()
        if price > prices.get(kind.split("_")[0], price)
    } | prices


def _variants(
    match: ModelMatch, standard: Tiers, facts: Facts, moment: datetime
) -> dict[Option, Tiers]:
    variants = {}
    if facts.priority:
        variants[PRIORITY] = rates.scale_tiers(standard, Fraction(facts.priority))
    # A reseller is not known to pass on the maker's discounts.
    resold = match.seller != match.listed_by
    for listed in reversed(match.model.variants):
        if listed.option and listed.apply_at(moment):
            tiers = rates.complete_tiers(_tiers(listed), standard)
            variants[listed.option] = rates.highest_tiers([tiers, standard]) if resold else tiers
    return variants


def _fees(match: ModelMatch, current: ListedPrices, facts: Facts, is_alias: bool) -> Prices:
    listed, from_facts = _exact(current.fees), _exact(facts.usd_per_unit)
    # One entry in genai-prices may cover several names, such as a search model with a higher fee.
    fees = rates.highest_prices([listed, from_facts]) if is_alias else from_facts | listed
    claude_on_vertex = "claude" in match.model.id and match.seller == "google"
    return highest_tool_fees("anthropic" if claude_on_vertex else match.listed_by) | fees


def _regional_uplift(
    seller: str, host: str, name: str, prices: Prices, facts: Facts | None
) -> Fraction:
    """The factor by which the region in the host, or in a Bedrock model's name, raises prices."""
    if _REGIONAL_HOST.fullmatch(host):
        # A model that is newer than the table is assumed to have the uplift.
        return Fraction(REGIONAL_UPLIFT if facts is None or facts.regional_uplift else 1)
    if seller != "aws" or facts is None:
        return Fraction(1)
    region = _AWS_REGION.search(host)
    profile = bedrock_profile(name)
    ratios = [
        Fraction(price) / prices[kind]
        for place in (f"{region[1] if region else ''}/{profile}", f"/{profile}")
        for kind, price in zip(("input", "output"), facts.places.get(place, ()), strict=False)
        if prices.get(kind)
    ]
    return max([Fraction(1), *ratios])
