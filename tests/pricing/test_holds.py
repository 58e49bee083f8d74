from datetime import timedelta

import pytest

from outlay_sidecar.schema.billing import Demand, Usage
from tests.pricing.prices import MILLION, NOW, catalog, quote, usd

STEEP = """{steep: {
    usd_per_mtok: {input: 1, output: 2, cache_write: 1.25},
    tiers: [{above_input_tokens: 1000, usd_per_mtok: {input: 2, output: 4}}],
    service_tiers: {priority: {usd_per_mtok: {input: 3, output: 6}}}}}"""


@pytest.mark.parametrize(
    ("provider", "model"),
    [("openai", "gpt-4o"), ("anthropic", "claude-sonnet-4-6"), ("google", "gemini-2.5-flash")],
)
def test_the_hold_of_a_plain_call_is_the_bill_of_a_full_reply(provider, model):
    plain = quote(model, 5000, 700, provider)
    assert (plain.unenforceable, plain.worst()) == ({}, plain.bill(Usage(5000, 700)))


@pytest.mark.parametrize(
    ("tokens", "options", "written", "cost"),
    [
        (1000, {}, 0, "0.0012"),
        (1001, {}, 0, "0.002402"),
        (1001, {"cache_ttl": "5m"}, 1001, "0.0029025"),
        (1001, {"service_tier": "priority"}, 0, "0.007206"),
        (1001, {"service_tier": "priority", "cache_ttl": "5m"}, 1001, "0.0087075"),
    ],
)
def test_a_hold_follows_the_input_size_the_cache_write_and_the_service_tier(
    tokens, options, written, cost
):
    steep = quote("steep", tokens, 100, "anthropic", STEEP, options=options)
    bill = steep.bill(Usage(tokens, 100, cache_write_tokens={"5m": written}))
    assert usd(steep.worst()) == usd(bill) == cost


@pytest.mark.parametrize("asked", [None, 999_999_999])
def test_a_hold_is_at_most_the_ceiling(asked):
    large = quote("gpt-4o", 0, asked)
    assert large.output_limit == 16_384
    assert large.worst() == large.worst(10**9) == (0, 16_384, 163_840_000)


def test_a_ceiling_from_a_third_party_does_not_overrule_the_caller():
    assert quote("claude-3-7-sonnet-latest", output_limit=64_000).output_limit == 64_000
    assert quote("claude-3-7-sonnet-latest", output_limit=10**9).output_limit == 200_000


def test_a_lower_output_limit_lowers_the_hold():
    assert usd(quote("gpt-4o", 0, 4000).worst(1000)) == "0.01"


@pytest.mark.parametrize(
    ("tokens", "options", "cost"),
    [(1000, {}, "0.005"), (2000, {}, "0.0125"), (2000, {"cache_ttl": "12h"}, "0.025")],
)
def test_openai_writes_a_long_prompt_to_its_cache_unasked(tokens, options, cost):
    assert usd(quote("gpt-5.6", tokens, 0, options=options).worst()) == cost


def test_the_context_window_bounds_input_but_not_a_batch_of_embeddings():
    assert quote("gpt-4o", 10, hidden_input=True).worst().input_tokens == 128_000
    assert quote("gpt-4o", MILLION).worst().input_tokens == 128_000
    assert quote("text-embedding-3-small", MILLION, 0).worst() == (MILLION, 0, 20_000_000)


def test_a_window_that_a_beta_header_can_widen_does_not_bound_input():
    assert usd(quote("claude-sonnet-4-5", 500_000, 0, "anthropic").worst()) == "3"


def test_candidates_passes_fees_and_other_models_add_up():
    advisor = Demand("anthropic", "claude-haiku-4-5", 1000, output_limit=200)
    tools = quote(
        "claude-sonnet-4-6",
        provider="anthropic",
        candidates=2,
        passes=3,
        units={"web_searches": 2},
        others=[advisor],
    )
    assert tools.worst() == (4000, 800, 9_000_000 + 9_000_000 + 20_000_000 + 2_000_000)
    assert tools.worst(50).output_tokens == 300 + 200


def test_the_long_context_rate_goes_by_each_pass():
    passes = quote("steep", 600, 0, "anthropic", STEEP, passes=3)
    assert usd(passes.worst()) == usd(passes.bill(Usage(1800, 0))) == "0.0018"


def test_audio_of_unknown_length_may_be_all_of_the_call():
    shares = {"input_audio_tokens": 10**9, "output_audio_tokens": 10**9}
    assert usd(quote("gpt-audio", 1000, 1000).worst()) == "0.0125"
    assert usd(quote("gpt-audio", 1000, 1000, units=shares).worst()) == "0.096"


def test_a_model_that_makes_pictures_is_held_at_their_rate():
    assert usd(quote("gemini-2.5-flash-image", 0, 1000, "google").worst()) == "0.03"


@pytest.mark.parametrize(("tier", "cost"), [("flex", "0.01"), ("auto", "0.02"), ("fast", "0.02")])
def test_the_costliest_tier_within_reach_is_held(tier, cost):
    assert usd(quote("gpt-5", 0, 1000, options={"service_tier": tier}).worst()) == cost


@pytest.mark.parametrize(("served", "cost"), [("default", "0.01"), ("priority", "0.017")])
def test_a_project_may_default_to_priority_until_a_reply_shows_that_it_does_not(served, cost):
    prices = catalog()
    demand = Demand("openai", "gpt-4o", 0, host="api.openai.com", output_limit=1000)
    assert usd(prices.quote(demand).worst()) == "0.017"
    prices.quote(demand).bill(Usage(0, 1, options={"service_tier": served}))
    assert usd(prices.quote(demand).worst()) == cost


def test_a_costlier_default_once_seen_is_held_from_then_on():
    prices = catalog()
    demand = Demand("anthropic", "claude-sonnet-4-6", 0, host="proxy", output_limit=1000)
    assert usd(prices.quote(demand).worst()) == "0.015"
    for region in ("us", "global"):
        prices.quote(demand).bill(Usage(0, 1, options={"region": region}))
    assert usd(prices.quote(demand).worst()) == "0.0165"


@pytest.mark.parametrize(
    ("asked", "answered", "first"),
    [("gpt-4o-mini", "gpt-4o", "0.0006"), ("gpt-4o", "gpt-4o-mini", "0.01")],
)
def test_a_name_that_was_served_by_another_model_is_held_at_the_costlier(asked, answered, first):
    prices = catalog()
    demand = Demand("openai", asked, 0, host="proxy", output_limit=1000)
    assert usd(prices.quote(demand).worst()) == first
    prices.quote(demand).bill(Usage(0, 1, model=answered))
    assert usd(prices.quote(demand).worst()) == "0.01"


def test_a_call_that_may_end_in_peak_hours_is_held_at_their_rate():
    demand = Demand("openai", "deepseek-v4-pro", 0, host="api.deepseek.com", output_limit=1000)
    just_before = catalog(at=NOW.replace(hour=1, minute=0) - timedelta(seconds=1)).quote(demand)
    assert usd(just_before.worst()) == "0.00396"
    assert usd(just_before.bill(Usage(0, 1000))) == "0.00198"
    assert usd(catalog().quote(demand).worst()) == "0.00198"
