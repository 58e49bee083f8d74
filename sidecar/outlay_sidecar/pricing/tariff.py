"""A model's rates under a request's options: as billed, and at the dearest that it can reach."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from outlay_sidecar.pricing import ladders
from outlay_sidecar.pricing.ladders import Card, Ladder
from outlay_sidecar.pricing.rates import MEDIA, Rates, to_rates
from outlay_sidecar.pricing.sources import MEASURES, PRIORITY, Model, Option, dearest_fees
from outlay_sidecar.pricing.sources.facts import REGIONAL_UPLIFT, WRITE_PREMIUMS

Options = tuple[Option, ...]
Steps = list[tuple[int, Rates]]  # for input above each size, largest first

# The values of each option that never cost more than the standard rates. Scale, reserved and
# provisioned capacity is paid for in advance, and what spills over is billed as standard.
_NOT_DEARER = {
    "service_tier": {"auto", "default", "standard", "standard_only", "on_demand", "unspecified"}
    | {"flex", "batch", "scale", "reserved", "provisioned"},
    "speed": {"standard"},
    "latency": {"standard"},
}
RATE_OPTIONS = (*_NOT_DEARER, "region")
_NO_REGION = ("", "global", "not_available")
_UNLISTED_TIER_FACTOR = Fraction(2)
_LEAST_CACHED_TOKENS = 1024  # OpenAI caches no shorter prompt by itself
_WRITES_UP_TO = {
    "5m": ("cache_write",),
    "30m": ("cache_write",),
    "1h": ("cache_write", "cache_write_1h"),
}


@dataclass(frozen=True, slots=True)
class Tariff:
    model: Model
    billed: Steps
    held: Steps
    held_unseen: Steps  # for input that cannot be seen, and so may be of any medium
    unpriced_option: Option | None
    sold_by: tuple[str, ...]  # the units that it is billed in, if it has no token rates
    window_is_firm: bool


def rates_for(steps: Steps, input_tokens: int) -> Rates:
    for start, rates in steps:
        if input_tokens > start:
            return rates
    return steps[-1][1]


def tariff(api: str, models: list[Model], asked: Options, possible: Options) -> Tariff:
    """It bills the first model. The rest, and `possible`, are how else the call may be served."""
    model = models[0]
    options = dict(asked)
    if options.get("service_tier") == "auto" and is_priced(model, PRIORITY):
        possible = (*possible, PRIORITY)
    # A discount that is asked for may not be granted, so the standard rates are within reach.
    undiscounted = {name: value for name, value in asked if name == "region"}
    chosen = [options, undiscounted, *(options | dict([each]) for each in possible)]
    reachable = ladders.dearest(_ladder(api, each, choice) for each in models for choice in chosen)
    held = _worst_cards(reachable, options.get("cache_ttl"), _writes_unasked(api, model))
    fees = ladders.highest(each.fees for each in models)
    # A hold is refused for a tool with no fee, but a bill must still put a price on it.
    billed_fees = ladders.highest(map(dearest_fees, ("openai", "google"))) | model.fees
    standard = model.standard or {0: {}}
    return Tariff(
        model=model,
        billed=_steps(_ladder(api, model, options), billed_fees if model.standard else {}, model),
        held=_steps(held, fees, model),
        held_unseen=_steps({start: _any_medium(card) for start, card in held.items()}, fees, model),
        unpriced_option=next((option for option in asked if not is_priced(model, option)), None),
        sold_by=() if standard[0] else tuple(unit for unit in MEASURES if unit in model.fees),
        # A rate for input beyond the window shows that a beta header can widen it.
        window_is_firm=max(standard) < (model.sizes.context_window or 0),
    )


def is_priced(model: Model, option: Option) -> bool:
    name, value = option
    return name not in _NOT_DEARER or value in _NOT_DEARER[name] or option in model.variants


def _ladder(api: str, model: Model, options: dict[str, str]) -> Ladder:
    if model.standard is None:
        return {0: {}}
    chosen = [model.variants[option] for option in options.items() if option in model.variants]
    # Anthropic's priority tier is capacity paid for in advance, not a dearer rate.
    unpriced = [
        option
        for option in options.items()
        if not is_priced(model, option) and not (option == PRIORITY and model.is_claude)
    ]
    if unpriced:
        chosen = [*model.variants.values(), ladders.scaled(model.standard, _UNLISTED_TIER_FACTOR)]
    ladder = ladders.dearest(chosen or [model.standard])
    if options.get("region", "global") not in _NO_REGION:
        ladder = ladders.scaled(ladder, Fraction(REGIONAL_UPLIFT))
    sells_writes = model.is_claude or (model.from_policy and api in ("anthropic", "aws"))
    return {start: _with_writes(card, sells_writes) for start, card in ladder.items()}


def _with_writes(card: Card, sells_writes: bool) -> Card:
    if "input" not in card or not (sells_writes or "cache_write" in card):
        return card
    least = card.get("cache_write", Fraction(0))
    usual = {kind: card["input"] * Fraction(times) for kind, times in WRITE_PREMIUMS.items()}
    return {kind: max(rate, least) for kind, rate in usual.items()} | card


def _writes_unasked(api: str, model: Model) -> bool:
    on_request_only = api in ("anthropic", "google") or (api == "aws" and model.from_policy)
    return not (on_request_only or model.is_claude)


def _worst_cards(ladder: Ladder, lifetime: str | None, writes_unasked: bool) -> Ladder:
    """Rates that never fall as input grows, since a call may be smaller than its bound."""
    writes = _WRITES_UP_TO.get(lifetime, tuple(WRITE_PREMIUMS)) if lifetime else ()
    unasked_above = _LEAST_CACHED_TOKENS - 1
    worst = {}
    for start in sorted({*ladder, unasked_above}):
        card = ladders.highest(ladder[step] for step in ladder if step <= start)
        unasked = ("cache_write",) if writes_unasked and start >= unasked_above else ()
        worst[start] = _worst_card(card, (*writes, *unasked))
    return worst


def _worst_card(card: Card, writes: tuple[str, ...]) -> Card:
    text_in = _most(card, ("input", "cache_read", *writes))
    # A model that makes pictures does so unasked; speech has to be asked for.
    text_out = _most(card, ("output", "output_reasoning", "output_image", "output_video"))
    worst = {"input": text_in, "output": text_out}
    for medium in MEDIA:
        worst[f"input_{medium}"] = max(text_in, _most(card, [f"input_{medium}"]))
    return worst | {"output_audio": max(text_out, _most(card, ["output_audio"]))}


def _any_medium(card: Card) -> Card:
    kinds = ["input", *(f"input_{medium}" for medium in MEDIA)]
    return card | dict.fromkeys(kinds, _most(card, kinds))


def _most(card: Card, kinds: Iterable[str]) -> Fraction:
    return max(card.get(kind, Fraction(0)) for kind in kinds)


def _steps(ladder: Ladder, fees: Card, model: Model) -> Steps:
    starts = sorted(ladder, reverse=True)
    return [(start, to_rates(ladder[start], fees, model.least_units)) for start in starts]
