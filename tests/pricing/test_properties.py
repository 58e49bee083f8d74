"""Seeded calls to every listed model, against genai-prices' own calculator and against the hold."""

import math
import random

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from outlay_sidecar.pricing.sources import genai
from outlay_sidecar.schema.billing import Demand, Usage
from tests.pricing.prices import NOW, catalog

HOSTS = {
    "anthropic": "api.anthropic.com",
    "aws": "bedrock-runtime.us-east-1.amazonaws.com",
    "azure": "mine.openai.azure.com",
    "deepseek": "api.deepseek.com",
    "google": "generativelanguage.googleapis.com",
    "groq": "api.groq.com",
    "mistral": "api.mistral.ai",
    "openai": "api.openai.com",
    "openrouter": "openrouter.ai",
    "perplexity": "api.perplexity.ai",
    "x-ai": "api.x.ai",
}
SIZES = (0, 1, 999, 1023, 1024, 7001, 100_001, 200_000, 200_001, 272_001)


def names(seller, rng):
    [provider] = [each for each in get_snapshot().providers if each.id == seller]
    listed = [
        getattr(getattr(m.match, "or_", [m.match])[0], "equals", m.id) for m in provider.models
    ]
    listed = [name for name in listed if genai.find("", HOSTS[seller], name.lower())]
    return rng.sample(listed, min(len(listed), 130))


def their_nanos(seller, name, usage):
    writes = usage.cache_write_tokens
    theirs = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=sum(writes.values()),
        cache_write_1h_tokens=writes.get("1h", 0),
    )
    calculated = genai_prices.calc_price(
        theirs, name, provider_id=seller, genai_request_timestamp=NOW, price_context=usage.options
    )
    return math.ceil(calculated.total_price * 10**9)


@pytest.mark.parametrize("seller", HOSTS)
def test_bills_agree_with_genai_prices_and_are_higher_only_where_it_has_holes(seller):
    rng, prices, compared = random.Random(seller), catalog(), 0
    for name in names(seller, rng):
        call = prices.quote(Demand("openai", name, 0, host=HOSTS[seller]))
        if not call.priced:
            continue
        for size in rng.sample(SIZES, 3):
            plain = Usage(size, rng.randrange(9000), cache_read_tokens=rng.randint(0, size // 2))
            ours, theirs = call.bill(plain).cost_nanos, their_nanos(seller, name, plain)
            # Bedrock's own price for a region may be above the one price that is listed.
            assert ours >= theirs if seller == "aws" else ours == theirs, (name, plain)
            plain.cache_write_tokens = {rng.choice(["5m", "1h"]): size // 2}
            plain.options = {"service_tier": rng.choice(["default", "flex", "priority"])}
            assert call.bill(plain).cost_nanos >= their_nanos(seller, name, plain), (name, plain)
            compared += 1
    assert compared >= 15


def possible_usage(rng, demand, input_bound, output_bound):
    input_tokens, output_tokens = (
        rng.choice([bound, rng.randint(0, bound)]) for bound in (input_bound, output_bound)
    )
    lifetime = demand.options.get("cache_ttl")
    written = rng.choice([0, input_tokens, input_tokens // 2]) if lifetime else 0
    return Usage(
        input_tokens,
        output_tokens,
        reasoning_tokens=rng.randint(0, output_tokens),
        cache_read_tokens=rng.choice([0, input_tokens - written]),
        cache_write_tokens={lifetime: written} if lifetime else {},
        options=rng.choice([{}, {"service_tier": "default"}]),
        units={unit: rng.randint(0, most) for unit, most in demand.units.items()},
    )


@pytest.mark.parametrize("seller", HOSTS)
def test_no_reply_within_its_demand_is_billed_above_its_hold(seller):
    rng, prices, compared = random.Random(seller), catalog(), 0
    for name in names(seller, rng) * 2:
        options = {
            "cache_ttl": rng.choice(["5m", "1h", "12h"]),
            "service_tier": rng.choice(["auto", "flex", "priority"]),
            "region": "us",
        }
        units = {"web_searches": 3, "input_audio_tokens": 5000, "output_audio_tokens": 10**9}
        demand = Demand(
            "openai",
            name,
            rng.choice(SIZES),
            host=HOSTS[seller],
            hidden_input=rng.random() < 0.2,
            output_limit=rng.choice([None, 1, 4000]),
            candidates=rng.randint(1, 2),
            passes=rng.choice([1, 1, 3]),
            options={key: value for key, value in options.items() if rng.random() < 0.4},
            units={unit: most for unit, most in units.items() if rng.random() < 0.2},
        )
        call = prices.quote(demand)
        if call.unenforceable:
            continue
        hold = call.worst()
        assert call.worst(1).cost_nanos <= call.worst(50).cost_nanos <= hold.cost_nanos
        for _ in range(5):
            usage = possible_usage(rng, demand, hold.input_tokens, hold.output_tokens)
            assert call.bill(usage).cost_nanos <= hold.cost_nanos, (demand, usage)
            compared += 1
    assert compared >= 15
