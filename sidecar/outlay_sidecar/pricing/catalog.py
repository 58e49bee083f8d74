"""The prices in force: the published ones, as changed by the policy's `models`."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase

from outlay_sidecar.policy.model import ModelSpec, is_glob
from outlay_sidecar.pricing.quote import Quote
from outlay_sidecar.pricing.rates import complete_tiers, policy_tiers, scale_tiers
from outlay_sidecar.pricing.sources import ANY_HOST, MEDIA_UNITS, Model, Sizes, published_model
from outlay_sidecar.pricing.tariff import PERIOD_SECONDS, SERVICE_OPTIONS, TariffCache
from outlay_sidecar.schema.billing import Demand

_MAX_LIKE_CHAIN = 16
# A fee for one of these can be a model's whole price, so the model then needs no token rates.
_STANDALONE_FEES = {*MEDIA_UNITS, "requests"}


class Catalog:
    """Quotes requests at the prices of one policy."""

    def __init__(
        self,
        models: dict[str, ModelSpec],
        clock: Callable[[], float] = time.time,
        takes_flags: bool = False,
    ):
        self._takes_flags = takes_flags
        self._specs = {name.lower(): spec for name, spec in models.items()}
        self._names = {name.lower(): name for name in models}  # as the policy spells them
        self._globs = [name for name in self._specs if is_glob(name)]
        self._tariffs = TariffCache(self._find_model)
        self._clock = clock

    def warm(self) -> None:
        """Loads the price data now, so that the first call does not wait for it."""
        self.quote(Demand("openai", "gpt-4o", 0))

    def quote(self, demand: Demand) -> Quote:
        return Quote(demand, self._tariffs, int(self._clock() // PERIOD_SECONDS), self._takes_flags)

    def unenforceable_for(self, model: str) -> dict[str, str]:
        """The limits that cannot be enforced for a plain request to this model, and why not."""
        units = dict.fromkeys(MEDIA_UNITS, 0)
        return self.quote(Demand("", model, 0, host=ANY_HOST, units=units)).unenforceable

    def _find_model(self, api: str, host: str, name: str, moment: datetime) -> Model:
        """Follows `like` from entry to entry, then applies them to the model at the chain's end."""
        name = name.lower()
        entry = self._entry_for(name)
        specs: list[ModelSpec] = []
        while (spec := self._specs.get(name if specs else entry)) and spec not in specs:
            specs.append(spec)
            name = (spec.like or name).lower()
            if len(specs) == _MAX_LIKE_CHAIN:
                break
        like = next((spec.like for spec in reversed(specs) if spec.like), None)
        model = published_model(api, host, name, moment, any_seller=like is not None)
        for spec in reversed(specs):
            model = _apply_spec(model, spec)
        return replace(model, policy_entry=self._names.get(entry), like=like)

    def _entry_for(self, name: str) -> str:
        """The name itself, unless only a glob has an entry for it."""
        if name in self._specs:
            return name
        return next((glob for glob in self._globs if fnmatchcase(name, glob)), name)


def _apply_spec(model: Model, spec: ModelSpec) -> Model:
    if spec.usd_per_mtok:
        standard = policy_tiers(spec.usd_per_mtok, spec.tiers)
        model = replace(model, standard=standard, variants={}, priced_by_policy=True)
    elif model.standard is None and not spec.like and spec.usd_per_unit.keys() & _STANDALONE_FEES:
        model = replace(model, standard={0: {}}, priced_by_policy=True)
    fees = model.fees | spec.usd_per_unit
    model = replace(
        model,
        fees={unit: fee * spec.multiplier for unit, fee in fees.items()},
        sizes=Sizes(
            spec.context_window or model.sizes.context_window,
            spec.max_output_tokens or model.sizes.max_output_tokens,
            ceiling_is_trusted=bool(spec.max_output_tokens) or model.sizes.ceiling_is_trusted,
        ),
    )
    if model.standard is None:
        return model
    variants = dict(model.variants)
    for value, prices in spec.service_tiers.items():
        tiers = policy_tiers(prices.usd_per_mtok, prices.tiers)
        for option in SERVICE_OPTIONS:
            variants[option, value] = complete_tiers(tiers, model.standard)
    return replace(
        model,
        standard=scale_tiers(model.standard, spec.multiplier),
        variants={key: scale_tiers(tiers, spec.multiplier) for key, tiers in variants.items()},
    )
