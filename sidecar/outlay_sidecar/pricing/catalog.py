"""The prices that one policy gives."""

import time
from collections.abc import Callable

from outlay_sidecar.policy.model import ModelSpec
from outlay_sidecar.pricing.quote import Quote
from outlay_sidecar.pricing.resolver import ANY_HOST, Resolver
from outlay_sidecar.pricing.sources import MEASURES
from outlay_sidecar.pricing.tariffs import PERIOD_SECONDS, Tariffs
from outlay_sidecar.schema.billing import Demand


class Catalog:
    def __init__(self, models: dict[str, ModelSpec], clock: Callable[[], float] = time.time):
        self._tariffs = Tariffs(Resolver(models))
        self._clock = clock

    def warm(self) -> None:
        """Loads the price data now, so that the first call does not wait for it."""
        self.quote(Demand("openai", "gpt-4o", 0))

    def quote(self, demand: Demand) -> Quote:
        return Quote(demand, self._tariffs, int(self._clock() // PERIOD_SECONDS))

    def gaps_for(self, model: str) -> dict[str, str]:
        """The limits that cannot be bounded for a plain request to this model, at any host."""
        units = dict.fromkeys(MEASURES, 0)
        return self.quote(Demand("", model, 0, host=ANY_HOST, units=units)).gaps
