"""Whose prices apply, and what is said when there are none."""

import re

import pytest

from outlay_sidecar.pricing.tariff import CACHE_SIZE
from outlay_sidecar.schema.billing import Demand, Usage
from tests.pricing.prices import MILLION, catalog, quote, usd

BEDROCK = "bedrock-runtime.{}.amazonaws.com".format
SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"
PROFILE = f"arn:aws:bedrock:us-east-1:111122223333:inference-profile/us.{SONNET}"
COST = "max_cost_nanos"


@pytest.mark.parametrize(
    ("host", "model", "seller", "per_mtok_out"),
    [
        ("127.0.0.1:8000", "gpt-4o", "openai", "10"),
        ("proxy.internal", "anthropic/claude-sonnet-4-6", "anthropic", "15"),
        ("proxy.internal", "groq/openai/gpt-oss-120b", "groq", "0.71"),
        ("API.GROQ.COM:443", "openai/gpt-oss-120b", "groq", "0.71"),
        ("openrouter.ai", "openai/gpt-4o-mini", "openrouter", "0.6"),
        ("mine.openai.azure.com", "GPT-4o", "azure", "10"),
        ("api.openai.com", "gpt-6-luna", "openai", "0.5"),
        ("api.openai.com", "gpt-5.2-20251211", "openai", "14"),
        ("api.openai.com", "ft:gpt-4o-2024-08-06:acme::abc123", "openai", "15"),
        ("eu.api.openai.com", "gpt-5.4", "openai", "16.5"),
        ("eu.api.openai.com", "gpt-4o", "openai", "10"),
        ("aiplatform.googleapis.com", "claude-sonnet-4-5@20250929", "google", "15"),
        ("us-east5-aiplatform.googleapis.com", "claude-sonnet-4-5@20250929", "google", "16.5"),
        (BEDROCK("us-east-1"), f"global.{SONNET}", "aws", "15"),
        (BEDROCK("us-east-1"), f"us.{SONNET}", "aws", "16.5"),
        (BEDROCK("us-east-1"), PROFILE, "aws", "16.5"),
        (BEDROCK("us-gov-west-1"), f"us-gov.{SONNET}", "aws", "18"),
        (BEDROCK("us-east-1"), "us.amazon.nova-pro-v1:0", "aws", "3.2"),
        (BEDROCK("eu-central-1"), "eu.amazon.nova-pro-v1:0", "aws", "4.2"),
    ],
)
def test_each_host_has_its_own_prices(host, model, seller, per_mtok_out):
    call = quote(model, host=host)
    assert (call.provider, call.unenforceable) == (seller, {})
    assert usd(call.bill(Usage(0, MILLION))) == per_mtok_out


@pytest.mark.parametrize(
    ("host", "model"),
    [
        ("", "my-deployment"),
        ("", ""),
        ("", "gemini-2.5-pro-ultra"),
        ("", "claude-sonnet-4-55"),
        ("", "gpt-5-nano-pro"),
        ("localhost:11434", "llama3.2"),
        ("api.groq.com", "gpt-4o"),
        ("api.perplexity.ai", "sonar-deep-research"),
        ("api.cerebras.ai", "qwen-3-coder-480b"),
        (BEDROCK("us-east-1"), "amazon.nova-pro-v2:0"),
    ],
)
def test_an_unknown_model_is_never_free(host, model):
    unknown = quote(model, host=host)
    assert not unknown.priced
    assert list(unknown.unenforceable) == [COST]
    assert unknown.worst()[:2] == unknown.bill(Usage(1000, 100))[:2] == (1000, 100)


@pytest.mark.parametrize(
    ("limit", "demand"),
    [
        (COST, {"model": "my-deployment"}),
        (COST, {"model": 'odd: "name" #[1]'}),
        (COST, {"model": "rocket-\N{ROCKET}"}),
        (COST, {"model": "gpt-4", "options": {"service_tier": "platinum"}}),
        (COST, {"model": "claude-haiku-4-5", "options": {"speed": "fast"}}),
        (COST, {"model": "us.amazon.nova-pro-v1:0", "options": {"latency": "optimized"}}),
        (COST, {"model": "deepseek-chat", "units": {"web_searches": 1}}),
        (COST, {"model": "whisper-1"}),
        (COST, {"model": "painter", "input_tokens": 0, "output_limit": 0, "units": {"images": 1}}),
        ("max_output_tokens", {"model": "mine", "output_limit": None}),
        ("max_input_tokens", {"model": "mine", "hidden_input": True}),
    ],
)
def test_the_suggested_policy_line_makes_the_limit_enforceable(limit, demand):
    lines = quote(**demand).unenforceable[limit].partition("Add to the policy: models: ")[2]
    for line in lines.split(" or models: "):
        filled = re.sub("USD|TOKENS", "9", line).replace("KNOWN_MODEL", "gpt-4o")
        assert limit not in quote(**demand, models=filled).unenforceable


def test_unpriced_work_on_another_model_makes_a_cost_limit_unenforceable():
    assert (
        "'advisor'" in quote("gpt-4o", others=[Demand("openai", "advisor", 1)]).unenforceable[COST]
    )


def test_only_tokens_that_cost_something_need_a_bound():
    models = """{free: {usd_per_mtok: {input: 0, output: 0}},
                 paid: {usd_per_mtok: {input: 1, output: 1}}}"""
    assert set(catalog(models).unenforceable_for("free")) == {"max_output_tokens"}
    assert set(catalog(models).unenforceable_for("paid")) == {"max_output_tokens", COST}


def test_a_model_known_only_by_name_may_be_at_any_host():
    for name in ("gpt-4o", "whisper-1", "accounts/fireworks/models/gpt-oss-120b", "sonar-pro"):
        assert COST not in catalog().unenforceable_for(name)
    assert COST in catalog().unenforceable_for("my-deployment")


def test_like_gives_prices_and_sizes_and_the_rest_amends_them():
    models = """{"prod-*": {like: base}, prod-mini: {like: gpt-4o-mini},
                 base: {like: gpt-4o, max_output_tokens: 1000, multiplier: 1.1}}"""
    assert usd(quote("Prod-EU", 0, None, models=models).worst()) == "0.011"
    assert quote("prod-mini", 0, None, models=models).worst() == (0, 16_384, 9_830_400)


@pytest.mark.parametrize(
    "models",
    [
        "{a: {like: gpt-4oo}}",
        "{a: {like: b}, b: {like: a}}",
        "{a: {usd_per_unit: {web_searches: 1}}}",
    ],
)
def test_an_entry_that_leads_to_no_price_gives_none(models):
    assert COST in catalog(models).unenforceable_for("a")


def test_a_model_may_be_sold_by_the_picture():
    models = "{painter: {usd_per_unit: {images: 0.04}}}"
    pictures = quote("painter", output_limit=None, models=models, units={"images": 3})
    assert (COST in pictures.unenforceable, usd(pictures.worst())) == (False, "0.12")


def test_token_rates_do_not_make_a_call_without_tokens_free():
    pictures = quote("painter", 0, 0, models="{painter: {like: gpt-4o}}", units={"images": 1})
    assert "no known fee for 'images'" in pictures.unenforceable[COST]


def test_endless_model_names_take_bounded_memory():
    prices = catalog()
    for number in range(CACHE_SIZE + 50):
        prices.quote(Demand("openai", f"m{number}", 1)).bill(Usage(1, 1))
    tariffs = prices._tariffs
    assert tariffs._cached.cache_info().currsize == len(tariffs._served) == CACHE_SIZE
