"""A model's published prices and sizes at one moment, with the holes in the data filled."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from functools import cache

from outlay_sidecar.pricing import ladders
from outlay_sidecar.pricing.ladders import Card, Ladder
from outlay_sidecar.pricing.sources.directory import Match, all_listed
from outlay_sidecar.pricing.sources.facts import (
    ANY_SELLER,
    REGIONAL_UPLIFT,
    Facts,
    facts_about,
    table,
)
from outlay_sidecar.pricing.sources.genai import Prices
from outlay_sidecar.pricing.sources.names import bedrock_profile, stem

Option = tuple[str, str]
PRIORITY = ("service_tier", "priority")
HOSTED_TOOL_UNITS = ("web_searches", "storage_searches", "maps_searches", "code_executions")
# Sent beside token counts, since some models bill the one and some the other.
MEASURES = ("images", "input_audio_seconds", "input_characters", "video_seconds")

_LEAST_UNITS = {"groq": {"input_audio_seconds": 10}}
_REGIONAL_HOST = re.compile(
    r"[a-z]+\.api\.openai\.com|([a-z0-9-]+-aiplatform|aiplatform\.[a-z]+\.rep)\.googleapis\.com"
)
_AWS_REGION = re.compile(r"\.([a-z-]+-\d)\.")


@dataclass(frozen=True)
class Sizes:
    context_window: int | None = None
    max_output_tokens: int | None = None
    ceiling_is_firm: bool = False  # it comes from the model's maker, or from the policy


@dataclass(frozen=True)
class Model:
    seller: str
    listed_as: str | None = None
    standard: Ladder | None = None  # None: it has no price
    variants: dict[Option, Ladder] = field(default_factory=dict)
    fees: Card = field(default_factory=dict)  # USD for one of each unit
    least_units: dict[str, int] = field(default_factory=dict)  # billed even if fewer are used
    sizes: Sizes = field(default_factory=Sizes)
    is_claude: bool = False
    from_policy: bool = False  # its rates are the policy's own
    amended: bool = False  # the policy has an entry for it
    like: str | None = None


def published(match: Match, host: str, name: str, moment: datetime) -> Model:
    listing = match.listing
    stems = stem(name), stem(listing.id), *listing.stems
    own = facts_about(match.seller, *stems) or facts_about(match.lister, *stems)
    facts = own or Facts()
    prices = next((p for p in reversed(listing.prices) if p.apply_at(moment)), listing.prices[0])
    standard = {start: _with_audio(card, facts) for start, card in _ladder(prices).items()}
    uplift = _uplift(match.seller, host, name, standard[0], own)
    variants = _variants(match, standard, facts, moment)
    # genai-prices has only the text rates of some audio models.
    unpriced_audio = "-audio" in name and "input_audio" not in standard[0]
    return Model(
        seller=match.seller,
        listed_as=listing.id,
        standard=None if unpriced_audio else ladders.scaled(standard, uplift),
        variants={option: ladders.scaled(each, uplift) for option, each in variants.items()},
        fees=_fees(match, prices, facts, is_alias=stems[0] != stems[1]),
        least_units=_LEAST_UNITS.get(match.seller, {}),
        sizes=sizes(match.lister, stems, listing.context_window),
        is_claude="claude" in listing.id,
    )


def sizes(seller: str, stems: tuple[str, ...], listed_window: int | None = None) -> Sizes:
    """The highest that the seller or the maker states."""
    maker = "anthropic" if "claude" in stems[0] else "google" if "gemini" in stems[0] else "openai"
    from_maker = facts_about(maker, *stems)
    found = [facts for facts in (from_maker, facts_about(seller, *stems)) if facts]
    # A Claude model that Anthropic has retired lives on at Bedrock.
    if not found and maker == "anthropic":
        found = [facts_about("aws", *stems) or Facts()]
    windows = [listed_window or 0, *(facts.context_window for facts in found)]
    borrowed = facts_about(ANY_SELLER, *stems) or Facts()
    return Sizes(
        context_window=max(windows) or borrowed.context_window or None,
        max_output_tokens=max((facts.max_output_tokens for facts in found), default=0) or None,
        ceiling_is_firm=from_maker is not None,
    )


@cache
def dearest_fees(seller: str) -> Card:
    """The most that a seller charges for each hosted tool, on any model."""
    listed = (match.listing.prices[-1].fees for match in all_listed(seller))
    rows = (row for key, row in table().models.items() if key.startswith(f"{seller}/"))
    fees = ladders.highest(map(_exact, [*listed, *(row.usd_per_unit for row in rows)]))
    return {unit: fee for unit, fee in fees.items() if unit in HOSTED_TOOL_UNITS}


@cache
def dearest_ladder(seller: str) -> Ladder:
    """The most that a seller charges for each kind of token, on any model."""
    listed = (match.listing.prices[-1].ladder.values() for match in all_listed(seller))
    return {0: ladders.highest(_exact(card) for cards in listed for card in cards)}


def _exact(rates: dict[str, str]) -> Card:
    return {kind: Fraction(rate) for kind, rate in rates.items()}


def _ladder(prices: Prices) -> Ladder:
    return {start: _exact(card) for start, card in prices.ladder.items()}


def _with_audio(card: Card, facts: Facts) -> Card:
    tabled = _exact(facts.usd_per_mtok)
    return {
        kind: rate for kind, rate in tabled.items() if rate > card.get(kind.split("_")[0], rate)
    } | card


def _variants(
    match: Match, standard: Ladder, facts: Facts, moment: datetime
) -> dict[Option, Ladder]:
    variants = {}
    if facts.priority:
        variants[PRIORITY] = ladders.scaled(standard, Fraction(facts.priority))
    for prices in reversed(match.listing.variants):
        if prices.option and prices.apply_at(moment):
            ladder = ladders.completed(_ladder(prices), standard)
            # A reseller is not known to pass on the maker's discounts.
            resold = match.seller != match.lister
            variants[prices.option] = ladders.dearest([ladder, standard]) if resold else ladder
    return variants


def _fees(match: Match, prices: Prices, facts: Facts, is_alias: bool) -> Card:
    listed, tabled = _exact(prices.fees), _exact(facts.usd_per_unit)
    # One listing may cover several names, such as a search model with a higher fee of its own.
    fees = ladders.highest([listed, tabled]) if is_alias else tabled | listed
    maker = "anthropic" if "claude" in match.listing.id and match.seller == "google" else None
    return dearest_fees(maker or match.lister) | fees


def _uplift(seller: str, host: str, name: str, card: Card, facts: Facts | None) -> Fraction:
    if _REGIONAL_HOST.fullmatch(host):
        # A model that is newer than the table is taken to have the uplift.
        return Fraction(REGIONAL_UPLIFT if facts is None or facts.regional_uplift else 1)
    if seller != "aws" or facts is None:
        return Fraction(1)
    region = _AWS_REGION.search(host)
    profile = bedrock_profile(name)
    ratios = [
        Fraction(rate) / card[kind]
        for place in (f"{region[1] if region else ''}/{profile}", f"/{profile}")
        for kind, rate in zip(("input", "output"), facts.places.get(place, ()), strict=False)
        if card.get(kind)
    ]
    return max([Fraction(1), *ratios])
