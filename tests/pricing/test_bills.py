import pytest

from outlay_sidecar.schema.billing import Usage
from tests.pricing.prices import MILLION, quote, usd


def claude(model="claude-sonnet-4-6", **demand):
    return quote(model, provider="anthropic", **demand)


def test_cache_writes_are_charged_once():
    assert usd(claude().bill(Usage(12_307, 550, cache_write_tokens={"5m": 12_304}))) == "0.054399"


@pytest.mark.parametrize(
    ("model", "lifetime", "cost"),
    [
        ("claude-sonnet-4-6", "1h", "0.6"),
        ("gpt-5.6", "30m", "0.625"),
        ("gpt-5.6", "12h", "1.25"),
        ("gpt-5.6", "7d", "1.25"),
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", "1h", "0.6"),
    ],
)
def test_cache_writes_are_priced_by_lifetime(model, lifetime, cost):
    assert usd(quote(model).bill(Usage(100_000, 0, cache_write_tokens={lifetime: 100_000}))) == cost


def test_iterations_add_to_the_bill_each_at_its_own_models_price():
    compacted = Usage(220, 8, others=[Usage(55_196, 125)])
    assert claude().bill(compacted) == (55_416, 133, 168_243_000)
    advised = Usage(220, 8, others=[Usage(55_196, 125, model="claude-opus-4-6")])
    assert claude().bill(advised) == (55_416, 133, 780_000 + 279_105_000)


def test_an_iteration_on_an_unknown_model_is_billed_as_the_sellers_costliest():
    assert usd(claude().bill(Usage(0, 0, others=[Usage(1000, 1000, model="claude-x")]))) == "0.09"


def test_a_call_is_rounded_up_once():
    tiny = quote("m", models="{m: {usd_per_mtok: {input: 0.0001, output: 0.0001}}}")
    assert tiny.bill(Usage(1, 1, others=[Usage(1, 1)])).cost_nanos == 1
    assert tiny.bill(Usage(10, 1)).cost_nanos == 2


def test_reasoning_is_part_of_the_output():
    assert quote("gpt-5").bill(Usage(0, 99, reasoning_tokens=98)) == (0, 99, 990_000)


def test_a_part_larger_than_its_whole_is_added_to_it():
    odd = Usage(100, 1, cache_read_tokens=1000, reasoning_tokens=98)
    assert quote("gpt-5").bill(odd) == (1100, 99, 125_000 + 125_000 + 990_000)


@pytest.mark.parametrize(
    ("asked", "served", "cost"),
    [
        ("priority", None, "0.02"),
        ("priority", "default", "0.01"),
        ("auto", "flex", "0.005"),
        ("auto", "platinum", "0.02"),
    ],
)
def test_the_tier_that_served_the_call_is_billed(asked, served, cost):
    usage = Usage(0, 1000, options={"service_tier": served} if served else {})
    assert usd(quote("gpt-5", options={"service_tier": asked}).bill(usage)) == cost


def test_a_long_priority_call_keeps_the_long_context_tier():
    usage = Usage(300_000, 0, options={"service_tier": "priority"})
    assert usd(quote("gpt-5.4").bill(usage)) == "3"


@pytest.mark.parametrize(
    ("options", "cost"),
    [
        ({"region": "global"}, "0.025"),
        ({"region": "us"}, "0.0275"),
        ({"speed": "fast", "region": "us"}, "0.055"),
        ({"service_tier": "priority"}, "0.025"),
    ],
)
def test_anthropics_speed_and_region(options, cost):
    assert usd(claude("claude-opus-5").bill(Usage(0, 1000, options=options))) == cost


@pytest.mark.parametrize(
    ("asked", "answered", "cost"),
    [
        ("gpt-4o", "gpt-4o-2024-05-13", "0.015"),
        ("gpt-4o", "/models/unknown.gguf", "0.01"),
        ("my-deployment", "gpt-4o-2024-08-06", "0.01"),
        ("us.anthropic.claude-sonnet-4-6", "claude-sonnet-4-6", "0.0165"),
        ("own-price", "gpt-4o", "0.001"),
        ("discounted", "gpt-4o-2024-08-06", "0.005"),
        ("discounted", "gpt-4o-2024-05-13", "0.015"),
    ],
)
def test_the_model_that_answered(asked, answered, cost):
    models = """{own-price: {usd_per_mtok: {input: 1, output: 1}},
                 discounted: {like: gpt-4o, multiplier: 0.5}}"""
    assert usd(quote(asked, models=models).bill(Usage(0, 1000, model=answered))) == cost


@pytest.mark.parametrize(
    ("model", "host", "units", "cost"),
    [
        ("gpt-4o", "", {"web_searches": 3, "storage_searches": 2}, "0.035"),
        ("gpt-4o-mini", "", {"web_searches": 1}, "0.01"),
        ("gpt-4o-mini-search-preview", "", {"web_searches": 1}, "0.025"),
        ("gpt-5", "", {"code_executions": 1}, "0.03"),
        ("gemini-2.5-flash", "", {"maps_searches": 1}, "0.025"),
        ("tts-1", "", {"input_characters": MILLION}, "15"),
        ("whisper-1", "", {"input_audio_seconds": 61}, "0.0061"),
        ("whisper-large-v3-turbo", "api.groq.com", {"input_audio_seconds": 1}, "0.000111112"),
        ("sonar", "api.perplexity.ai", {}, "0.012"),
    ],
)
def test_fees_are_held_and_billed(model, host, units, cost):
    call = quote(model, 0, 0, host=host, units=units)
    assert call.unenforceable == {}
    assert usd(call.worst()) == usd(call.bill(Usage(0, 0, units=units))) == cost


def test_a_search_with_no_known_fee_is_not_free():
    own = quote("m", models="{m: {usd_per_mtok: {input: 0, output: 0}}}")
    assert usd(own.bill(Usage(0, 0, units={"web_searches": 1}))) == "0.035"


@pytest.mark.parametrize(("quality", "cost"), [("low", "0.03264"), ("auto", "0.4992")])
def test_pictures_with_no_token_count_are_not_free(quality, cost):
    made = Usage(0, 0, model="gpt-image-1", units={"images": 2}, options={"quality": quality})
    assert usd(quote("gpt-5").bill(Usage(0, 0, others=[made]))) == cost


def test_audio_is_a_share_of_the_tokens_even_in_the_cache():
    units = {"input_audio_tokens": 600, "cache_audio_read_tokens": 100, "output_audio_tokens": 50}
    bill = quote("gpt-realtime").bill(Usage(1000, 80, cache_read_tokens=300, units=units))
    assert bill.cost_nanos == 1000 * (200 * 4 + 500 * 32 + 120 + 30 * 16 + 50 * 64)
