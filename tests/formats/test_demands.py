"""What else a request can use: output, passes, other models, and things billed by the piece."""

import pytest

from outlay.billing import ANY_SHARE
from tests.formats.exchanges import Exchange, user

HI = {"messages": [user("Hi")]}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-4-6"}
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 4_000}}
COMPACT = {"edits": [{"type": "compact_20260112", "trigger": {"value": 50_000}}]}


@pytest.mark.parametrize(
    ("endpoint", "body", "options", "expected"),
    [
        ("chat", {"max_tokens": 9, "n": 3}, {}, {"output_limit": 9, "candidates": 3}),
        ("chat", {"max_tokens": 9, "max_completion_tokens": 90}, {}, {"output_limit": 90}),
        ("chat", {"max_tokens": -1}, {}, {"output_limit": None, "lowest_output_limit": 16}),
        (
            "chat",
            {"max_completion_tokens": 9},
            {"host": "api.deepseek.com"},
            {"output_limit": None},
        ),
        ("chat", {"max_tokens": 9}, {"model": "grok-4"}, {"output_limit": None}),
        ("chat", {"prediction": {"content": "x"}}, {}, {"lowest_output_limit": None}),
        ("chat", {"service_tier": "priority"}, {}, {"options": {"service_tier": "priority"}}),
        ("chat", {"prompt_cache_options": {"ttl": "12h"}}, {}, {"options": {"cache_ttl": "12h"}}),
        ("chat", {"modalities": ["audio"]}, {}, {"units": {"output_audio_tokens": ANY_SHARE}}),
        ("chat", {"web_search_options": {}}, {}, {"hidden_input": True, "unbounded": None}),
        ("completions", {"prompt": ["a", "b"], "best_of": 3}, {}, {"passes": 2, "candidates": 3}),
        ("completions", {"prompt": [1, 2, 3]}, {}, {"passes": 1, "output_limit": 16}),
        ("completions", {"prompt": "a"}, {"host": "localhost"}, {"output_limit": None}),
        ("embeddings", {"input": ["ab", [1, 2, 3]]}, {}, {"input_tokens": 37, "output_limit": 0}),
        ("responses", {"max_output_tokens": 99}, {}, {"lowest_output_limit": 16}),
        ("responses", {"conversation": "conv_1"}, {}, {"hidden_input": True}),
        ("responses", {"reasoning": {"mode": "pro"}}, {}, {"hidden_input": True}),
        ("compact", {"input": "Hi"}, {}, {"output_limit": None, "lowest_output_limit": None}),
        ("decisions", {"input": "Hi", "questions": [{}, {}]}, {}, {"passes": 2}),
        ("messages", {"max_tokens": 9_000} | THINKING, {}, {"lowest_output_limit": 4_001}),
        ("messages", {"max_tokens": 2_000} | THINKING, {}, {"lowest_output_limit": 2_000}),
        ("messages", HI | {"context_management": COMPACT}, {}, {"passes": None}),
        ("messages", {"system": "x" * 50_000, "context_management": COMPACT}, {}, {"passes": 2}),
        (
            "messages",
            {"speed": "fast", "inference_geo": "us"},
            {},
            {"options": {"speed": "fast", "region": "us"}},
        ),
        ("gemini", {"generation_config": {"candidate_count": 2}}, {}, {"candidates": 2}),
        ("gemini", {"cachedContent": "cachedContents/1"}, {}, {"hidden_input": True}),
        (
            "gemini",
            {},
            {"model": "gemini-3-pro-image"},
            {"units": {"output_image_tokens": ANY_SHARE}},
        ),
        (
            "converse",
            {"additionalModelRequestFields": THINKING},
            {},
            {"lowest_output_limit": 4_001},
        ),
        (
            "converse",
            {"serviceTier": {"type": "priority"}},
            {},
            {"options": {"service_tier": "priority"}},
        ),
        (
            "invoke",
            {"prompt": "a", "max_gen_len": 9},
            {"model": "meta.llama3"},
            {"output_limit": 9},
        ),
        ("invoke", {"inputText": "a"}, {"model": "amazon.titan-embed-text"}, {"output_limit": 0}),
        ("predict", {"instances": [{"prompt": "a"}]}, {}, {"units": {"images": 4}}),
    ],
)
def test_demand(endpoint, body, options, expected):
    demand = Exchange(endpoint, body, **options).demand
    assert {name: demand.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("endpoint", "body", "words"),
    [
        ("messages", {"tools": [SEARCH]}, ["web_search", "max_uses"]),
        ("messages", {"tools": [ADVISOR]}, ["advisor", "max_uses"]),
        ("messages", {"tools": [{"type": "code_execution_20260120"}]}, ["code_execution"]),
        ("messages", {"tools": [{"type": "not_invented_yet"}]}, ["not_invented_yet"]),
        ("messages", {"mcp_servers": [{"url": "https://example.test"}]}, ["mcp_servers"]),
        ("messages", {"fallbacks": "default"}, ["fallbacks", "name its models"]),
        ("responses", {"tools": [{"type": "mcp"}]}, ["mcp", "max_tool_calls"]),
        ("responses", {"multi_agent": {"enabled": True}}, ["multi_agent"]),
        ("chat", {"tools": [{"type": "browser_search"}]}, ["browser_search"]),
        ("gemini", {"tools": [{"googleSearch": {}}]}, ["googleSearch"]),
        ("interactions", {"agent": "deep-research"}, ["hosted agent"]),
        ("converse", {"toolConfig": {"tools": [{"systemTool": {"name": "ground"}}]}}, ["ground"]),
        ("images", {"output_format": "svg"}, ["SVG"]),
    ],
)
def test_a_call_with_no_worst_case_names_the_feature(endpoint, body, words):
    feature = Exchange(endpoint, body).demand["unbounded"]
    assert [word for word in words if word not in feature] == []


@pytest.mark.parametrize(
    ("endpoint", "tool"),
    [
        ("messages", {"type": "bash_20250124", "name": "bash"}),
        ("messages", {"type": "memory_20250818", "name": "memory"}),
        ("messages", {"type": "browser_toolset_20260801"}),
        ("responses", {"type": "apply_patch"}),
        ("responses", {"type": "shell", "environment": {"type": "local"}}),
        ("responses", {"type": "tool_search", "execution": "client"}),
        ("gemini", {"computerUse": {}}),
    ],
)
def test_a_tool_that_the_client_runs_has_a_bound_with_room_for_its_definition(endpoint, tool):
    exchange = Exchange(endpoint, {"tools": [tool]})
    assert "unbounded" not in exchange.demand
    assert exchange.bound > 2_500


def test_hosted_tools_with_a_use_limit_have_a_bound():
    tools = [SEARCH | {"max_uses": 3}, ADVISOR | {"max_uses": 2, "max_tokens": 1_024}]
    demand = Exchange("messages", HI | {"max_tokens": 100, "tools": tools}).demand
    assert "unbounded" not in demand
    assert (demand["passes"], demand["hidden_input"]) == (7, True)
    assert demand["units"] == {"web_searches": 3}
    [advisor] = demand["others"]
    assert (advisor["model"], advisor["passes"]) == ("claude-opus-4-6", 2)
    assert advisor["output_limit"] == 1_024


def test_one_use_limit_bounds_all_of_a_responses_hosted_tools():
    tools = [{"type": kind} for kind in ("web_search", "file_search", "image_generation")]
    tools.append({"type": "code_interpreter", "container": {"type": "auto", "memory_limit": "4g"}})
    exchange = Exchange("responses", {"input": "Hi", "tools": tools, "max_tool_calls": 2})
    demand = exchange.demand
    assert ("unbounded" in demand, demand["passes"], exchange.quote.unenforceable) == (False, 3, {})
    assert demand["units"] == {"web_searches": 2, "storage_searches": 2, "code_executions": 4}
    assert [other["model"] for other in demand["others"]] == ["gpt-image-1"]


def test_each_fallback_is_held_at_its_own_model():
    fallbacks = [{"model": "claude-opus-4-6", "max_tokens": 500, "speed": "fast"}]
    demand = Exchange("messages", HI | {"max_tokens": 100, "fallbacks": fallbacks}).demand
    [other] = demand["others"]
    assert (other["model"], other["output_limit"]) == ("claude-opus-4-6", 500)
    assert (other["options"], demand.get("options")) == ({"speed": "fast"}, None)

    routed = Exchange("chat", HI | {"models": ["a/b", "c/d"]}, host="openrouter.ai").demand
    assert [other["model"] for other in routed["others"]] == ["a/b", "c/d"]


IMAGE_TOKENS = {"input_tokens": 6_600, "output_tokens": 6_240}
IMAGE_TOKENS["input_tokens_details"] = {"image_tokens": 6_590}
HEARD = {"type": "tokens", "input_tokens": 1_000, "output_tokens": 200}


@pytest.mark.parametrize(
    ("endpoint", "body", "options", "reply"),
    [
        ("images", {"prompt": "A cat", "quality": "hd"}, {"model": "dall-e-3"}, {"data": [{}]}),
        ("edits", {"prompt": "A cat"}, {"files": 1}, {"data": [{}], "usage": IMAGE_TOKENS}),
        ("speech", {"input": "Hello " * 100}, {}, None),
        ("transcription", {}, {"size": 45_000}, {"usage": {"type": "duration", "seconds": 60}}),
        ("transcription", {}, {"size": 45_000, "model": "gpt-4o-transcribe"}, {"usage": HEARD}),
        ("embeddings", {"input": "Hello " * 100}, {}, {"usage": {"prompt_tokens": 101}}),
        ("predict", {"instances": [{}]}, {}, {"predictions": [{"bytesBase64Encoded": "AA"}] * 4}),
    ],
)
def test_media_is_priced_and_billed_within_its_hold(endpoint, body, options, reply):
    exchange = Exchange(endpoint, body, **options)
    exchange.reply.read_headers({})
    if reply:
        exchange.answer(reply)
    assert exchange.quote.unenforceable == {}
    assert 0 < exchange.bill.cost_nanos <= exchange.quote.worst().cost_nanos
