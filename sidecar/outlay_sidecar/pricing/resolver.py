"""A model's name, looked up in the policy first and in the published prices second."""

from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase

from outlay_sidecar.policy.model import ModelSpec, is_glob
from outlay_sidecar.pricing import ladders
from outlay_sidecar.pricing.sources import MEASURES, Model, Sizes, directory, published, sizes
from outlay_sidecar.pricing.sources.names import stem

ANY_HOST = "*"
_LONGEST_CHAIN = 16
_WHOLE_PRICES = {*MEASURES, "requests"}  # fees that can stand in place of token rates


class Resolver:
    def __init__(self, specs: dict[str, ModelSpec]) -> None:
        self._specs = {name.lower(): spec for name, spec in specs.items()}
        self._globs = [name for name in self._specs if is_glob(name)]

    def model(self, api: str, host: str, name: str, moment: datetime) -> Model:
        name = name.lower()
        specs: list[ModelSpec] = []
        while (spec := self._spec(name, globs=not specs)) and spec not in specs:
            specs.append(spec)
            name = (spec.like or name).lower()
            if len(specs) == _LONGEST_CHAIN:
                break
        like = next((spec.like for spec in reversed(specs) if spec.like), None)
        model = _published(api, host, name, moment, any_seller=like is not None)
        for spec in reversed(specs):
            model = _amended(model, spec)
        return replace(model, amended=bool(specs), like=like)

    def _spec(self, name: str, globs: bool) -> ModelSpec | None:
        if name in self._specs or not globs:
            return self._specs.get(name)
        return next((self._specs[glob] for glob in self._globs if fnmatchcase(name, glob)), None)


def _published(api: str, host: str, name: str, moment: datetime, any_seller: bool) -> Model:
    match = directory.find_anywhere(name) if host == ANY_HOST else directory.find(api, host, name)
    if match is None and any_seller:
        match = directory.find_at_maker(api, name)
    if match:
        return published(match, host, name, moment)
    seller = next(iter(directory.sellers_at(host)), api)
    return Model(seller, sizes=sizes(seller, (stem(name),)), is_claude="claude" in name)


def _amended(model: Model, spec: ModelSpec) -> Model:
    if spec.usd_per_mtok:
        standard = ladders.stepped(spec.usd_per_mtok, spec.tiers)
        model = replace(model, standard=standard, variants={}, from_policy=True)
    elif model.standard is None and not spec.like and spec.usd_per_unit.keys() & _WHOLE_PRICES:
        model = replace(model, standard={0: {}}, from_policy=True)
    model = replace(
        model,
        fees={
            unit: fee * spec.multiplier for unit, fee in (model.fees | spec.usd_per_unit).items()
        },
        sizes=Sizes(
            spec.context_window or model.sizes.context_window,
            spec.max_output_tokens or model.sizes.max_output_tokens,
            ceiling_is_firm=bool(spec.max_output_tokens) or model.sizes.ceiling_is_firm,
        ),
    )
    if model.standard is None:
        return model
    variants = dict(model.variants)
    for tier, prices in spec.service_tiers.items():
        ladder = ladders.stepped(prices.usd_per_mtok, prices.tiers)
        for option in ("service_tier", "speed", "latency"):
            variants[option, tier] = ladders.completed(ladder, model.standard)
    return replace(
        model,
        standard=ladders.scaled(model.standard, spec.multiplier),
        variants={key: ladders.scaled(each, spec.multiplier) for key, each in variants.items()},
    )
