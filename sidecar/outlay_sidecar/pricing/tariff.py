"""The rates that a request is billed at, and the highest rates that it could be billed at.

A tariff is slow to work out, so each is cached and a call pays only for the look-up.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache

from outlay_sidecar.pricing import rates, sources
from outlay_sidecar.pricing.rates import MEDIA, Prices, Rates, Tiers
from outlay_sidecar.pricing.sources import MEDIA_UNITS, PRIORITY, Model, Option
from outlay_sidecar.pricing.sources.facts import REGIONAL_UPLIFT, WRITE_PREMIUMS
from outlay_sidecar.pricing.sources.genai import sellers

Options = tuple[Option, ...]
TariffKey = tuple[str, str, str, Options]  # the API, host, model and options of a request
TieredRates = list[tuple[int, Rates]]  # the rates for input above each size, largest size first

# Published prices change only on the hour or the half hour, so a tariff lasts for that long.
PERIOD_SECONDS = 1800
CACHE_SIZE = 1024

# The options that choose a class of service, and the values of each that never cost more than the
# standard prices. Scale, reserved and provisioned capacity is paid for in advance, and any use
# beyond it is billed as standard.
SERVICE_OPTIONS = {
    "service_tier": {"auto", "default", "standard", "standard_only", "on_demand", "unspecified"}
    | {"flex", "batch", "scale", "reserved", "provisioned"},
    "speed": {"standard"},
    "latency": {"standard"},
}
_LEARNED_OPTIONS = (*SERVICE_OPTIONS, "region", "model")
_MAX_LEARNED = 16
# The costlier options that an account's settings can apply to a request that does not set them.
_ACCOUNT_DEFAULTS = (
    (re.compile(r"(.*\.)?(api\.openai\.com|openai\.azure\.com)"), PRIORITY),
    (re.compile(r"api\.anthropic\.com"), ("region", "us")),
)
_NO_REGION = ("", "global", "not_available")
_UNPRICED_FACTOR = Fraction(2)
_MIN_CACHED_TOKENS = 1024  # OpenAI does not cache a shorter prompt unless it is asked to
# The kinds of cache write that a request can make, by the longest lifetime that it asks for.
_WRITES_UP_TO = {
    "5m": ("cache_write",),
    "30m": ("cache_write",),
    "1h": ("cache_write", "cache_write_1h"),
}


@dataclass(frozen=True, slots=True)
class Tariff:
    model: Model
    billed: TieredRates
    held: TieredRates
    held_hidden: TieredRates  # for input that cannot be seen, and so may be of any medium
    unpriced_option: Option | None
    billed_units: tuple[str, ...]  # what the model is billed by, if it has no token prices
    window_is_fixed: bool  # no request can have more input than the context window


class TariffCache:
    """`find_model` takes an API, a host, a model's name and a moment."""

    def __init__(self, find_model: Callable[[str, str, str, datetime], Model]) -> None:
        self._find_model = find_model
        self._cached = lru_cache(CACHE_SIZE)(self._compute)
        self._served: dict[TariffKey, Options] = {}

    def get(self, key: TariffKey, period: int) -> Tariff:
        return self._cached(key, period, self._served.get(key))

    def learn(self, key: TariffKey, served: dict[str, str]) -> None:
        """Remembers how a call was served, which reveals its account's defaults and aliases.

        Until a reply has revealed them, calls are held at the most expensive possible default.
        """
        known = self._served.get(key)
        if known is None:
            if len(self._served) >= CACHE_SIZE:
                del self._served[next(iter(self._served))]
            known = self._served[key] = ()
        for option in served.items():
            if option not in known and option[0] in _LEARNED_OPTIONS and len(known) < _MAX_LEARNED:
                known = self._served[key] = (*known, option)

    def _compute(self, key: TariffKey, period: int, served: Options | None) -> Tariff:
        api, host, name, asked = key
        host = re.sub(r"\.?(:\d+)?$", "", host.lower(), count=1)
        start = datetime.fromtimestamp(period * PERIOD_SECONDS, UTC)
        answered_as = [value for option, value in served or () if option == "model"]
        # A call may end in the next period, so the hold covers the prices of that one too.
        models = [
            self._find_model(api, host, each, moment)
            for each in (name, *answered_as)
            for moment in (start, start + timedelta(seconds=PERIOD_SECONDS))
        ]
        if served is None:
            served = tuple(
                option
                for hosts, option in _ACCOUNT_DEFAULTS
                if hosts.fullmatch(host)
                and option[0] not in dict(asked)
                and _is_priced(models[0], option)
            )
        return _build_tariff(api, models, asked, served)


@lru_cache(CACHE_SIZE)
def highest_tariff(seller: str) -> Tariff:
    """The seller's highest rates, for billing work that was done on a model with no price."""
    seller = seller if seller in sellers() else "openai"
    standard = {0: sources.highest_token_prices(seller)}
    model = Model(seller, standard=standard, is_claude=seller == "anthropic")
    return _build_tariff(seller, [model], (), ())


def rates_for(tiers: TieredRates, input_tokens: int) -> Rates:
    for start, tier in tiers:
        if input_tokens > start:
            return tier
    return tiers[-1][1]


def _build_tariff(api: str, models: list[Model], asked: Options, possible: Options) -> Tariff:
    """Bills are for the first model, with the options asked for.

    Holds also cover the other models and the `possible` options, which may serve the call instead.
    """
    model = models[0]
    options = dict(asked)
    if options.get("service_tier") == "auto" and _is_priced(model, PRIORITY):
        possible = (*possible, PRIORITY)
    # A discount that is asked for may not be granted, so the standard prices are possible too.
    undiscounted = {name: value for name, value in asked if name == "region"}
    choices = [options, undiscounted, *(options | dict([each]) for each in possible)]
    candidates = [_tiers(api, each, choice) for each in models for choice in choices]
    held = _worst_tiers(
        rates.highest_tiers(candidates), options.get("cache_ttl"), _caches_unasked(api, model)
    )
    held_hidden = {start: _as_any_medium(prices) for start, prices in held.items()}
    fees = rates.highest_prices(each.fees for each in models)
    # A hold is refused for a tool with no fee, but a bill must still put a price on it.
    tool_fees = rates.highest_prices(map(sources.highest_tool_fees, ("openai", "google")))
    billed_fees = tool_fees | model.fees if model.standard else {}
    standard = model.standard or {0: {}}
    return Tariff(
        model=model,
        billed=_rates(_tiers(api, model, options), billed_fees, model),
        held=_rates(held, fees, model),
        held_hidden=_rates(held_hidden, fees, model),
        unpriced_option=next((option for option in asked if not _is_priced(model, option)), None),
        billed_units=() if standard[0] else tuple(u for u in MEDIA_UNITS if u in model.fees),
        # A price for input beyond the window shows that a beta header can widen the window.
        window_is_fixed=max(standard) < (model.sizes.context_window or 0),
    )


def _is_priced(model: Model, option: Option) -> bool:
    name, value = option
    return name not in SERVICE_OPTIONS or value in SERVICE_OPTIONS[name] or option in model.variants


def _tiers(api: str, model: Model, options: dict[str, str]) -> Tiers:
    """The model's prices when a call is served with these options."""
    if model.standard is None:
        return {0: {}}
    chosen = [model.variants[option] for option in options.items() if option in model.variants]
    # Anthropic's priority tier is capacity that is paid for in advance, and has no higher price.
    if any(
        not _is_priced(model, option) and not (option == PRIORITY and model.is_claude)
        for option in options.items()
    ):
        chosen = [*model.variants.values(), rates.scale_tiers(model.standard, _UNPRICED_FACTOR)]
    tiers = rates.highest_tiers(chosen or [model.standard])
    if options.get("region", "global") not in _NO_REGION:
        tiers = rates.scale_tiers(tiers, Fraction(REGIONAL_UPLIFT))
    bills_writes = model.is_claude or (model.priced_by_policy and api in ("anthropic", "aws"))
    return {start: _with_cache_writes(prices, bills_writes) for start, prices in tiers.items()}


def _with_cache_writes(prices: Prices, bills_writes: bool) -> Prices:
    """Adds the usual price for each cache lifetime that has none listed."""
    if "input" not in prices or not (bills_writes or "cache_write" in prices):
        return prices
    least = prices.get("cache_write", Fraction(0))
    usual = {kind: prices["input"] * Fraction(times) for kind, times in WRITE_PREMIUMS.items()}
    return {kind: max(price, least) for kind, price in usual.items()} | prices


def _caches_unasked(api: str, model: Model) -> bool:
    on_request_only = api in ("anthropic", "google") or (api == "aws" and model.priced_by_policy)
    return not (on_request_only or model.is_claude)


def _worst_tiers(tiers: Tiers, cache_ttl: str | None, caches_unasked: bool) -> Tiers:
    """The prices for a hold.

    A call may be smaller than its bound, so each tier is at least as high as all that are below it.
    """
    writes = _WRITES_UP_TO.get(cache_ttl, tuple(WRITE_PREMIUMS)) if cache_ttl else ()
    cached_above = _MIN_CACHED_TOKENS - 1
    worst = {}
    for start in sorted({*tiers, cached_above}):
        prices = rates.highest_prices(tiers[lower] for lower in tiers if lower <= start)
        unasked = ("cache_write",) if caches_unasked and start >= cached_above else ()
        worst[start] = _worst_prices(prices, (*writes, *unasked))
    return worst


def _worst_prices(prices: Prices, writes: tuple[str, ...]) -> Prices:
    """Prices each token as the most expensive kind that it could turn out to be."""
    text_in = _highest_of(prices, ("input", "cache_read", *writes))
    # A model that can make pictures may do so unasked, but speech has to be asked for.
    text_out = _highest_of(prices, ("output", "output_reasoning", "output_image", "output_video"))
    worst = {"input": text_in, "output": text_out}
    for medium in MEDIA:
        worst[f"input_{medium}"] = max(text_in, _highest_of(prices, [f"input_{medium}"]))
    return worst | {"output_audio": max(text_out, _highest_of(prices, ["output_audio"]))}


def _as_any_medium(prices: Prices) -> Prices:
    """Prices all input as the most expensive medium."""
    kinds = ["input", *(f"input_{medium}" for medium in MEDIA)]
    return prices | dict.fromkeys(kinds, _highest_of(prices, kinds))


def _highest_of(prices: Prices, kinds: Iterable[str]) -> Fraction:
    return max(prices.get(kind, Fraction(0)) for kind in kinds)


def _rates(tiers: Tiers, fees: Prices, model: Model) -> TieredRates:
    starts = sorted(tiers, reverse=True)
    return [(start, rates.to_rates(tiers[start], fees, model.min_units)) for start in starts]
