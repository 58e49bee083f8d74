"""Tariffs, worked out once and kept, so that a call pays for a look-up and no more."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from outlay_sidecar.pricing.resolver import Resolver
from outlay_sidecar.pricing.sources import PRIORITY, Model, dearest_ladder
from outlay_sidecar.pricing.sources.genai import sellers
from outlay_sidecar.pricing.tariff import RATE_OPTIONS, Options, Tariff, is_priced, tariff

# Published prices change on the half hour at the finest.
PERIOD_SECONDS = 1800
MOST_KEPT = 1024
_MOST_SERVED = 16
_LEARNED = (*RATE_OPTIONS, "model")

Call = tuple[str, str, str, Options]  # the API, host, model and options of a request

# What an account's settings can make of a request that does not say.
_ACCOUNT_DEFAULTS = (
    (re.compile(r"(.*\.)?(api\.openai\.com|openai\.azure\.com)"), PRIORITY),
    (re.compile(r"api\.anthropic\.com"), ("region", "us")),
)


@lru_cache(MOST_KEPT)
def dearest_tariff(seller: str) -> Tariff:
    """For work on a model that has no price."""
    seller = seller if seller in sellers() else "openai"
    model = Model(seller, standard=dearest_ladder(seller), is_claude=seller == "anthropic")
    return tariff(seller, [model], (), ())


class Tariffs:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._kept = lru_cache(MOST_KEPT)(self._work_out)
        self._served: dict[Call, Options] = {}

    def of(self, call: Call, period: int) -> Tariff:
        return self._kept(call, period, self._served.get(call))

    def learn(self, call: Call, served: dict[str, str]) -> None:
        """Notes how a call was served, which shows the defaults and aliases of its account.

        Until a reply has shown them, calls are held at the dearest default that there could be.
        """
        known = self._served.get(call)
        if known is None:
            if len(self._served) >= MOST_KEPT:
                del self._served[next(iter(self._served))]
            known = self._served[call] = ()
        for option in served.items():
            if option not in known and option[0] in _LEARNED and len(known) < _MOST_SERVED:
                known = self._served[call] = (*known, option)

    def _work_out(self, call: Call, period: int, served: Options | None) -> Tariff:
        api, host, name, asked = call
        host = re.sub(r"\.?(:\d+)?$", "", host.lower(), count=1)
        start = datetime.fromtimestamp(period * PERIOD_SECONDS, UTC)
        answered_as = [value for option, value in served or () if option == "model"]
        models = [
            self._resolver.model(api, host, each, moment)
            for each in (name, *answered_as)
            for moment in (start, start + timedelta(seconds=PERIOD_SECONDS))
        ]
        if served is None:
            served = tuple(
                option
                for hosts, option in _ACCOUNT_DEFAULTS
                if hosts.fullmatch(host)
                and option[0] not in dict(asked)
                and is_priced(models[0], option)
            )
        return tariff(api, models, asked, served)
