"""One request's worst case and its bill, and the limits that cannot be enforced for it."""

from typing import NamedTuple

from outlay_sidecar.pricing.gaps import unenforceable_limits
from outlay_sidecar.pricing.rates import cost_in_parts, to_nanos
from outlay_sidecar.pricing.tariff import Tariff, TariffCache, TariffKey, highest_tariff, rates_for
from outlay_sidecar.schema.billing import Demand, Usage

Totals = tuple[int, int, int]  # input tokens, output tokens, and cost before rounding

# Nearly every host accepts an output limit of this size, whatever the model.
_WIDELY_ACCEPTED_LIMIT = 8192


class Bill(NamedTuple):
    input_tokens: int
    output_tokens: int
    cost_nanos: int


class Quote:
    """The price of one request.

    `output_limit` is the most tokens that one candidate reply can have, if that is known.
    `unenforceable` has the name of each limit that cannot be enforced for the request, because a
    price or a size is unknown. Its value is a sentence that says what to add to the policy.
    With `takes_flags`, it also names the flag of `outlay run` that adds it.
    """

    __slots__ = (
        "_demand",
        "_input_per_pass",
        "_key",
        "_others",
        "_period",
        "_tariff",
        "_tariffs",
        "output_limit",
        "unenforceable",
    )

    def __init__(
        self, demand: Demand, tariffs: TariffCache, period: int, takes_flags: bool, host: str = ""
    ) -> None:
        host = demand.host or host
        self._demand = demand
        self._tariffs = tariffs
        self._period = period
        self._key: TariffKey = (demand.provider, host, demand.model, tuple(demand.options.items()))
        self._tariff = tariff = tariffs.get(self._key, period)
        self._input_per_pass = _input_bound(demand, tariff)
        self.output_limit = _output_bound(demand, tariff)
        self.unenforceable = unenforceable_limits(demand, tariff, self.output_limit, takes_flags)
        self._others = []
        for other in demand.others:
            self._others.append(quote := Quote(other, tariffs, period, takes_flags, host))
            self.unenforceable = quote.unenforceable | self.unenforceable

    @property
    def provider(self) -> str:
        """The seller whose prices apply."""
        return self._tariff.model.seller

    @property
    def priced(self) -> bool:
        return self._tariff.model.standard is not None

    def worst(self, output_limit: int | None = None) -> Bill:
        """The most that the request can use if it is sent with this output limit.

        A limit that the provider might reject is priced as no limit at all. A caller that looks
        for a cheaper limit will then never choose it.
        """
        input_tokens, output_tokens, parts = self._worst(output_limit)
        return Bill(input_tokens, output_tokens, to_nanos(parts))

    def bill(self, usage: Usage) -> Bill:
        """What the call cost, by the usage that its reply reports."""
        self._tariffs.learn(self._key, usage.options)
        served = self._demand.options | usage.options if usage.options else self._demand.options
        # With hosted tools, the usage is the sum of several passes of the model. But whether the
        # long-context rate applies depends on the size of a single pass.
        largest_pass = self._input_per_pass if self._demand.passes > 1 else None
        totals = [
            _usage_totals(usage, each, largest_pass) for each in self._reply_tariffs(usage, served)
        ]
        input_tokens, output_tokens, parts = max(totals)
        others = list(usage.others)
        for other in others:
            others += other.others
            tariff = self._other_tariff(other, usage, served | other.options)
            more_input, more_output, more_parts = _usage_totals(other, tariff, requests=0)
            input_tokens += more_input
            output_tokens += more_output
            parts += more_parts
        return Bill(input_tokens, output_tokens, to_nanos(parts))

    def _worst(self, output_limit: int | None) -> Totals:
        demand, most = self._demand, self.output_limit
        if output_limit is None or (
            most is not None and output_limit > self._highest_valid_limit(most)
        ):
            output_limit = most or 0
        input_tokens = self._input_per_pass * demand.passes
        output_tokens = output_limit * demand.candidates * demand.passes
        tiers = self._tariff.held_hidden if demand.hidden_input else self._tariff.held
        rates = rates_for(tiers, self._input_per_pass)
        parts = cost_in_parts(
            rates, input_tokens, output_tokens, demand.units, requests=demand.passes
        )
        for other in self._others:
            more_input, more_output, more_parts = other._worst(None)
            input_tokens += more_input
            output_tokens += more_output
            parts += more_parts
        return input_tokens, output_tokens, parts

    def _highest_valid_limit(self, most: int) -> int:
        """The highest output limit that the provider is likely to accept.

        That is less than `most` when `most` is the whole context window, which the prompt shares.
        """
        model = self._tariff.model
        if self._demand.output_limit is not None or most != model.sizes.context_window:
            return most
        # The bound on the prompt may be several times too large, so an eighth is always left.
        room = max(most - self._demand.input_tokens, most // 8)
        is_stated = model.sizes.max_output_tokens or model.priced_by_policy
        return room if is_stated else min(room, _WIDELY_ACCEPTED_LIMIT)

    def _reply_tariffs(self, usage: Usage, options: dict[str, str]) -> list[Tariff]:
        """The tariffs that the reply may be billed at. The most expensive of them counts."""
        asked = self._tariff_of(self._demand.model, options)
        if not usage.model or usage.model == self._demand.model or asked.model.priced_by_policy:
            return [asked]
        # Bedrock bills by the id in the request. The name in its reply leaves out the region.
        if asked.model.seller == "aws" and asked.model.standard:
            return [asked]
        named = self._tariff_of(usage.model, options)
        same_model = asked.model.listed_as and asked.model.listed_as == named.model.listed_as
        if same_model or named.model.standard is None:
            return [asked]
        self._tariffs.learn(self._key, {"model": usage.model})
        return [asked, named] if asked.model.policy_entry else [named]

    def _other_tariff(self, other: Usage, top: Usage, options: dict[str, str]) -> Tariff:
        """The tariff for work that the reply reports apart from its main usage, `top`."""
        if not other.model or other.model in (self._demand.model, top.model):
            return self._reply_tariffs(top, options)[0]
        # Another model does not take on the speed or tier that was asked of this one.
        options = {name: options[name] for name in options if name == "region"} | other.options
        tariff = self._tariff_of(other.model, options)
        if tariff.model.standard is None:
            return highest_tariff(self.provider)
        return tariff

    def _tariff_of(self, model: str, options: dict[str, str]) -> Tariff:
        if options is self._demand.options and model == self._demand.model:
            return self._tariff
        api, host, _, _ = self._key
        return self._tariffs.get((api, host, model, tuple(options.items())), self._period)


def _input_bound(demand: Demand, tariff: Tariff) -> int:
    """The most input tokens that one pass of the model can read."""
    window = tariff.model.sizes.context_window
    if window is None:
        return demand.input_tokens
    if demand.output_limit == 0:
        # For embeddings, the window bounds each item of a batch and not their sum.
        return demand.input_tokens + (window if demand.hidden_input else 0)
    if demand.hidden_input:
        return window if tariff.window_is_fixed else max(window, demand.input_tokens)
    return min(demand.input_tokens, window) if tariff.window_is_fixed else demand.input_tokens


def _output_bound(demand: Demand, tariff: Tariff) -> int | None:
    asked, sizes = demand.output_limit, tariff.model.sizes
    ceiling = sizes.max_output_tokens or sizes.context_window
    if asked is None:
        return ceiling
    # A ceiling from a third party may be too low, so it does not overrule the caller's limit.
    most = ceiling if sizes.ceiling_is_trusted else sizes.context_window
    return min(asked, most or asked)


def _picture_tokens(quality: str | None) -> int:
    """The tokens that OpenAI bills for a picture that is not square, which costs most."""
    return {"low": 408, "medium": 1584}.get(quality or "", 6240)


def _usage_totals(
    usage: Usage, tariff: Tariff, largest_pass: int | None = None, requests: int = 1
) -> Totals:
    input_tokens, output_tokens = usage.input_tokens, usage.output_tokens
    cached = usage.cache_read_tokens + sum(usage.cache_write_tokens.values())
    # Some hosts leave cached or reasoning tokens out of the total, which shows when they exceed it.
    if cached > input_tokens:
        input_tokens += cached
    if usage.reasoning_tokens > output_tokens:
        output_tokens += usage.reasoning_tokens
    units, unreported = usage.units, 0
    # Pictures that are billed by the token must not be free when the reply gives no count.
    if not output_tokens and "images" in units and "images" not in tariff.model.fees:
        unreported = units["images"] * _picture_tokens(usage.options.get("quality"))
        units = units | {"output_image_tokens": unreported}
    parts = cost_in_parts(
        rates_for(tariff.billed, min(input_tokens, largest_pass or input_tokens)),
        input_tokens - cached,
        output_tokens - usage.reasoning_tokens + unreported,
        units,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.reasoning_tokens,
        requests,
    )
    return input_tokens, output_tokens, parts
