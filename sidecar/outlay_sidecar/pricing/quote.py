"""One request's worst case, and its bill."""

from typing import NamedTuple

from outlay_sidecar.pricing.gaps import find_gaps
from outlay_sidecar.pricing.rates import price, to_nanos
from outlay_sidecar.pricing.tariff import Tariff, rates_for
from outlay_sidecar.pricing.tariffs import Call, Tariffs, dearest_tariff
from outlay_sidecar.schema.billing import Demand, Usage

Totals = tuple[int, int, int]  # input tokens, output tokens, and cost before rounding

_WIDELY_ACCEPTED_LIMIT = 8192


class Bill(NamedTuple):
    input_tokens: int
    output_tokens: int
    cost_nanos: int


class Quote:
    """`gaps` says which limits cannot be bounded; `output_limit` is for one candidate."""

    __slots__ = (
        "_call",
        "_demand",
        "_others",
        "_pass_input",
        "_period",
        "_tariff",
        "_tariffs",
        "gaps",
        "output_limit",
    )

    def __init__(self, demand: Demand, tariffs: Tariffs, period: int, host: str = "") -> None:
        host = demand.host or host
        self._demand = demand
        self._tariffs = tariffs
        self._period = period
        self._call: Call = (demand.provider, host, demand.model, tuple(demand.options.items()))
        self._tariff = tariff = tariffs.of(self._call, period)
        self._pass_input = _input_bound(demand, tariff)
        self.output_limit = _output_bound(demand, tariff)
        self.gaps = find_gaps(demand, tariff, self.output_limit)
        self._others = []
        for other in demand.others:
            self._others.append(quote := Quote(other, tariffs, period, host))
            self.gaps = quote.gaps | self.gaps

    @property
    def provider(self) -> str:
        """Whose prices apply."""
        return self._tariff.model.seller

    @property
    def priced(self) -> bool:
        return self._tariff.model.standard is not None

    def worst(self, output_limit: int | None = None) -> Bill:
        """The most that the request can use if it is sent with this output limit.

        A limit that the provider may reject saves nothing, so that it is never the one chosen.
        """
        input_tokens, output_tokens, parts = self._worst(output_limit)
        return Bill(input_tokens, output_tokens, to_nanos(parts))

    def bill(self, usage: Usage) -> Bill:
        self._tariffs.learn(self._call, usage.options)
        served = self._demand.options | usage.options if usage.options else self._demand.options
        # With hosted tools the counts are sums, while the long-context rate goes by each pass.
        largest_pass = self._pass_input if self._demand.passes > 1 else None
        totals = [_used(usage, tariff, largest_pass) for tariff in self._answered(usage, served)]
        input_tokens, output_tokens, parts = max(totals)
        others = list(usage.others)
        for other in others:
            others += other.others
            tariff = self._other_tariff(other, usage, served | other.options)
            more_input, more_output, more_parts = _used(other, tariff, requests=0)
            input_tokens += more_input
            output_tokens += more_output
            parts += more_parts
        return Bill(input_tokens, output_tokens, to_nanos(parts))

    def _worst(self, output_limit: int | None) -> Totals:
        demand, most = self._demand, self.output_limit
        if output_limit is None or (most is not None and output_limit > self._highest_valid(most)):
            output_limit = most or 0
        input_tokens = self._pass_input * demand.passes
        output_tokens = output_limit * demand.candidates * demand.passes
        steps = self._tariff.held_unseen if demand.hidden_input else self._tariff.held
        rates = rates_for(steps, self._pass_input)
        parts = price(rates, input_tokens, output_tokens, demand.units, requests=demand.passes)
        for other in self._others:
            more_input, more_output, more_parts = other._worst(None)
            input_tokens += more_input
            output_tokens += more_output
            parts += more_parts
        return input_tokens, output_tokens, parts

    def _highest_valid(self, most: int) -> int:
        """The highest limit to send. Where the window stands in for a ceiling, less is accepted."""
        model = self._tariff.model
        if self._demand.output_limit is not None or most != model.sizes.context_window:
            return most
        # The prompt shares the window, but its bound may be several times too large.
        room = max(most - self._demand.input_tokens, most // 8)
        is_stated = model.sizes.max_output_tokens or model.from_policy
        return room if is_stated else min(room, _WIDELY_ACCEPTED_LIMIT)

    def _answered(self, usage: Usage, options: dict[str, str]) -> list[Tariff]:
        """The tariffs that the reply may be billed at. The dearest of them counts."""
        asked = self._tariff_of(self._demand.model, options)
        if not usage.model or usage.model == self._demand.model or asked.model.from_policy:
            return [asked]
        # Bedrock bills by the id in the request: the name in its reply has lost the region.
        if asked.model.seller == "aws" and asked.model.standard:
            return [asked]
        named = self._tariff_of(usage.model, options)
        same_listing = asked.model.listed_as and asked.model.listed_as == named.model.listed_as
        if same_listing or named.model.standard is None:
            return [asked]
        self._tariffs.learn(self._call, {"model": usage.model})
        return [asked, named] if asked.model.amended else [named]

    def _other_tariff(self, other: Usage, top: Usage, options: dict[str, str]) -> Tariff:
        if not other.model or other.model in (self._demand.model, top.model):
            return self._answered(top, options)[0]
        # Another model does not take on the speed or tier that was asked of this one.
        options = {name: options[name] for name in options if name == "region"} | other.options
        tariff = self._tariff_of(other.model, options)
        if tariff.model.standard is None:
            return dearest_tariff(self.provider)
        return tariff

    def _tariff_of(self, model: str, options: dict[str, str]) -> Tariff:
        if options is self._demand.options and model == self._demand.model:
            return self._tariff
        api, host, _, _ = self._call
        return self._tariffs.of((api, host, model, tuple(options.items())), self._period)


def _input_bound(demand: Demand, tariff: Tariff) -> int:
    """For one pass."""
    window = tariff.model.sizes.context_window
    if window is None:
        return demand.input_tokens
    if demand.output_limit == 0:
        # Embeddings: the window bounds each item of a batch, not their sum.
        return demand.input_tokens + (window if demand.hidden_input else 0)
    if demand.hidden_input:
        return window if tariff.window_is_firm else max(window, demand.input_tokens)
    return min(demand.input_tokens, window) if tariff.window_is_firm else demand.input_tokens


def _output_bound(demand: Demand, tariff: Tariff) -> int | None:
    asked, sizes = demand.output_limit, tariff.model.sizes
    ceiling = sizes.max_output_tokens or sizes.context_window
    if asked is None:
        return ceiling
    # A ceiling known only at second hand may be too low, so it does not overrule the caller.
    most = ceiling if sizes.ceiling_is_firm else sizes.context_window
    return min(asked, most or asked)


def _picture_tokens(quality: str | None) -> int:
    """What OpenAI counts for a picture that is not square, for a reply that gives no count."""
    return {"low": 408, "medium": 1584}.get(quality or "", 6240)


def _used(
    usage: Usage, tariff: Tariff, largest_pass: int | None = None, requests: int = 1
) -> Totals:
    input_tokens, output_tokens = usage.input_tokens, usage.output_tokens
    cached = usage.cache_read_tokens + sum(usage.cache_write_tokens.values())
    # A part that is larger than its whole was left out of the whole.
    if cached > input_tokens:
        input_tokens += cached
    if usage.reasoning_tokens > output_tokens:
        output_tokens += usage.reasoning_tokens
    units, unreported = usage.units, 0
    if not output_tokens and "images" in units and "images" not in tariff.model.fees:
        unreported = units["images"] * _picture_tokens(usage.options.get("quality"))
        units = units | {"output_image_tokens": unreported}
    parts = price(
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
