"""Outlay adds and lowers only what each host accepts."""

import pytest

from tests.formats.exchanges import Exchange, user

AZURE = {"host": "acme.openai.azure.com", "path": "/openai/deployments/prod/chat/completions"}
FOUNDRY = {"host": "acme.services.ai.azure.com", "path": "/models/chat/completions"}
ROUTER = {"host": "openrouter.ai", "model": "anthropic/claude-sonnet-4.5"}
LOCAL = {"host": "localhost:8000", "model": "qwen3"}
DATABRICKS = {"host": "acme.cloud.databricks.com"}


@pytest.mark.parametrize(
    ("body", "options", "asks_for_usage", "limit_field"),
    [
        ({}, AZURE | {"query": "api-version=2024-10-21"}, True, "max_completion_tokens"),
        ({}, AZURE | {"query": "api-version=preview"}, True, "max_completion_tokens"),
        ({}, AZURE | {"query": "api-version=2024-06-01"}, False, "max_tokens"),
        ({"data_sources": [{"type": "azure_search"}]}, AZURE, False, "max_tokens"),
        ({}, FOUNDRY | {"model": "prod"}, False, "max_tokens"),
        ({}, FOUNDRY | {"model": "o3"}, False, "max_completion_tokens"),
        ({}, {"host": "acme.eastus.models.ai.azure.com", "model": "prod"}, False, "max_tokens"),
        ({}, {"host": "acme.openai.azure.com", "model": "Mistral-Large-3"}, True, "max_tokens"),
        ({}, {"host": "api.mistral.ai", "model": "mistral-large"}, False, "max_tokens"),
        ({}, DATABRICKS | {"model": "databricks-claude-sonnet-4"}, False, "max_tokens"),
        ({}, DATABRICKS | {"model": "databricks-gpt-oss-20b"}, True, "max_tokens"),
    ],
)
def test_a_host_is_sent_only_fields_that_it_knows(body, options, asks_for_usage, limit_field):
    exchange = Exchange("chat", body | {"stream": True}, **options)
    request = exchange.request
    assert (exchange.format.prepare(request) is not request.body) == asks_for_usage
    assert exchange.limited(500) == request.body | {limit_field: 500}


@pytest.mark.parametrize(
    ("endpoint", "body", "options", "lowest"),
    [
        ("chat", {}, LOCAL, 1),
        ("chat", {}, AZURE, 16),
        ("chat", {}, {"host": "api.perplexity.ai"}, 16),
        ("chat", {"reasoning": {"max_tokens": 16_000}}, ROUTER, 16_001),
        ("chat", {"reasoning": {"max_tokens": 100}}, ROUTER, 1_025),
        ("chat", {"reasoning": {"effort": "low"}}, ROUTER, 1_025),
        ("chat", {"reasoning": {"enabled": True}}, ROUTER, 1_025),
        ("chat", {"reasoning_effort": "high"}, ROUTER, 1_025),
        ("chat", {"reasoning_effort": "none"}, ROUTER, 16),
        ("chat", {"reasoning_effort": "high"}, LOCAL, 1),
        ("chat", {"reasoning_effort": 3_000}, LOCAL, 3_001),
        ("chat", {"thinking": {"budget_tokens": 2_000}}, LOCAL, 2_001),
        ("chat", {"thinking_budget": 2_000}, LOCAL, 2_001),
        ("chat", {"thinking_budget": 2_000, "max_tokens": 900}, LOCAL, 900),
        ("chat", {"min_tokens": 700}, LOCAL, 700),
        ("chat", {"min_completion_tokens": -1}, LOCAL, None),
        ("completions", {"min_tokens": 700}, LOCAL, 700),
        ("responses", {}, LOCAL, 16),
        ("responses", {"reasoning": {"max_tokens": 16_000}}, ROUTER, 16_001),
        ("responses", {"reasoning": {"effort": "low"}}, ROUTER, 1_025),
        ("invoke", {"messages": [user("Hi")], "thinking": {"budget_tokens": 2_000}}, {}, 2_001),
    ],
)
def test_a_limit_is_never_lowered_to_one_that_the_host_rejects(endpoint, body, options, lowest):
    assert Exchange(endpoint, body, **options).demand.get("lowest_output_limit") == lowest
