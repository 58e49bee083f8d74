"""Prints the data of the installed genai-prices package, in the form that `genai.py` reads.

It runs as a child process, and is the only module that imports that package.
"""

import re
import sys
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from fractions import Fraction

import msgspec
from genai_prices import types as source
from genai_prices.data_snapshot import get_snapshot

from outlay_sidecar.pricing.sources.genai import ListedModel, ListedPrices, Seller
from outlay_sidecar.pricing.sources.names import base_name

# For each fee in genai-prices: our name for its unit, and how many units its price is for.
_FEES = {
    "requests_kcount": ("requests", 1000),
    "web_searches_kcount": ("web_searches", 1000),
    "storage_searches_kcount": ("storage_searches", 1000),
    "input_mchars": ("input_characters", 10**6),
    "audio_hours": ("input_audio_seconds", 3600),
    "input_audio_hours": ("input_audio_seconds", 3600),
}
_TOKEN_PRICE = re.compile(
    r"((input|output)(_audio|_image|_video)?|output_reasoning"
    r"|cache(_audio|_image|_video)?_read|cache_write(_1h|_12h)?)_mtok"
)
_UP_TO_PATH = re.compile(r"https://(\[[^\]]*\]|\([^)]*\)|[^/])*")

Price = Decimal | source.TieredPrices
Constraint = source.StartDateConstraint | source.TimeOfDateConstraint | None


def _seller(provider: source.Provider) -> Seller:
    models = [listed for model in provider.models if (listed := _listed_model(model))]
    host_only = _UP_TO_PATH.match(provider.api_pattern)
    return Seller(
        id=provider.id,
        url_pattern=host_only[0] if host_only else provider.api_pattern,
        models=msgspec.Raw(msgspec.json.encode(models)),
        own_models_pattern=_pattern(provider.model_match) if provider.model_match else None,
        resells=provider.fallback_model_providers or [],
    )


def _listed_model(model: source.ModelInfo) -> ListedModel | None:
    """Returns None if the model has a price that Outlay cannot apply. It then counts as unknown."""
    periods = model.prices
    if isinstance(periods, source.ModelPrice):
        periods = [source.ConditionalPrice(prices=periods)]
    keys = {key for period in periods for key in _given_prices(period.prices)}
    if not all(key in _FEES or _TOKEN_PRICE.fullmatch(key) for key in keys):
        return None
    if not keys and not model.id.endswith((":free", "moderation")):
        return None
    return ListedModel(
        id=model.id,
        pattern=_pattern(model.match),
        base_names=sorted({base_name(name) for name in (model.id, *_literals(model.match))}),
        prices=[_listed_prices(period.prices, period.constraint) for period in periods],
        variants=[
            _listed_prices(variant.prices, variant.constraint, next(iter(variant.when.items())))
            for variant in model.price_variants or ()
            if variant.when.keys() in ({"service_tier"}, {"speed"})
        ],
        context_window=model.context_window,
    )


def _given_prices(prices: source.ModelPrice) -> dict[str, Price]:
    return {key: price for key, price in vars(prices).items() if price is not None}


def _listed_prices(
    prices: source.ModelPrice, when: Constraint, option: tuple[str, str] | None = None
) -> ListedPrices:
    given = _given_prices(prices)
    tokens = {key.removesuffix("_mtok"): given[key] for key in given if key.endswith("_mtok")}
    starts = sorted({0, *(start for price in tokens.values() for start in _tiers(price))})
    converted = ListedPrices(
        tiers={
            start: {kind: str(_price_above(price, start)) for kind, price in tokens.items()}
            for start in starts
        },
        fees={
            unit: str(Fraction(max(_tiers(given[key]).values())) / per)
            for key, (unit, per) in _FEES.items()
            if key in given
        },
        option=option,
    )
    if isinstance(when, source.StartDateConstraint):
        converted.since = when.start_date
    elif when:
        converted.hours = _in_utc(when.start_time), _in_utc(when.end_time)
    return converted


def _tiers(price: Price) -> dict[int, Decimal]:
    if isinstance(price, Decimal):
        return {0: price}
    return {0: price.base} | {tier.start: tier.price for tier in price.tiers}


def _price_above(price: Price, start: int) -> Decimal:
    tiers = _tiers(price)
    return tiers[max(tier for tier in tiers if tier <= start)]


def _in_utc(hour: time) -> time:
    return datetime.combine(date(2000, 1, 2), hour, hour.tzinfo or UTC).astimezone(UTC).time()


def _pattern(clause: source.MatchLogic) -> str:
    """A regular expression to match at the start of a lower-case name."""
    match clause:
        case source.ClauseOr(clauses):
            return "|".join(f"(?:{_pattern(each)})" for each in clauses)
        case source.ClauseAnd(clauses):
            return "".join(f"(?={_pattern(each)})" for each in clauses)
        case source.ClauseRegex(regex):
            return f".*?(?:{regex})"
        case source.ClauseEquals(text):
            return f"{re.escape(text.lower())}$"
        case source.ClauseStartsWith(text):
            return re.escape(text.lower())
        case source.ClauseEndsWith(text):
            return f".*{re.escape(text.lower())}$"
        case source.ClauseContains(text):
            return f".*{re.escape(text.lower())}"


def _literals(clause: source.MatchLogic) -> Iterator[str]:
    match clause:
        case source.ClauseOr(clauses) | source.ClauseAnd(clauses):
            for each in clauses:
                yield from _literals(each)
        case source.ClauseRegex():
            pass
        case _:
            yield from vars(clause).values()


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(list(map(_seller, get_snapshot().providers))))
