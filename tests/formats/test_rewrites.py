"""Bodies that Outlay sends in place of the caller's: lower limits and token counts."""

import copy
from dataclasses import replace

import pytest

from outlay.formats import routes
from tests.formats.exchanges import CONVERSATIONAL, Exchange, conversation, user


@pytest.mark.parametrize(
    ("endpoint", "body", "options", "expected"),
    [
        ("chat", {}, {}, {"max_completion_tokens": 50}),
        ("chat", {}, {"host": "gateway.test"}, {"max_completion_tokens": 50}),
        ("chat", {}, {"host": "gateway.test", "model": "qwen3"}, {"max_tokens": 50}),
        ("chat", {"max_tokens": 99}, {}, {"max_tokens": 50}),
        ("chat", {"max_completion_tokens": 99}, {"host": "localhost:11434"}, {"max_tokens": 50}),
        (
            "gemini",
            {"generation_config": {"max_output_tokens": 99}},
            {},
            {"generation_config": {"max_output_tokens": 50}},
        ),
        (
            "converse",
            {"inferenceConfig": {"topP": 1}},
            {},
            {"inferenceConfig": {"topP": 1, "maxTokens": 50}},
        ),
        (
            "invoke",
            {"inputText": "Hi"},
            {"model": "amazon.titan-text"},
            {"textGenerationConfig": {"maxTokenCount": 50}},
        ),
    ],
)
def test_the_limit_goes_where_the_host_reads_it(endpoint, body, options, expected):
    exchange = Exchange(endpoint, body, **options)
    assert exchange.limited(50) == exchange.request.body | expected


@pytest.mark.parametrize("endpoint", CONVERSATIONAL)
def test_a_lowered_limit_is_read_back_and_the_callers_body_is_untouched(endpoint):
    exchange = Exchange(endpoint, conversation(endpoint, "Hi"))
    before = copy.deepcopy(exchange.request.body)
    assert Exchange(endpoint, exchange.limited(2_000)).demand["output_limit"] == 2_000
    assert exchange.request.body == before


VERTEX = "/v1/projects/p/locations/l/publishers"


@pytest.mark.parametrize(
    ("endpoint", "path", "counter", "fields"),
    [
        ("responses", None, "/v1/responses/input_tokens", {"model", "input"}),
        ("messages", None, "/v1/messages/count_tokens", {"model", "messages"}),
        (
            "messages",
            f"{VERTEX}/anthropic/models/c:rawPredict",
            "/count-tokens:rawPredict",
            {"model", "messages"},
        ),
        ("gemini", None, "/gemini-2.5-flash:countTokens", {"generateContentRequest"}),
        (
            "gemini",
            f"{VERTEX}/google/models/g:streamGenerateContent",
            "/g:countTokens",
            {"contents"},
        ),
        ("converse", None, "-v1:0/count-tokens", {"input"}),
        ("invoke", None, "-v1:0/count-tokens", {"input"}),
    ],
)
def test_the_token_counter_is_free_and_its_answer_gets_a_margin(endpoint, path, counter, fields):
    exchange = Exchange(endpoint, conversation(endpoint, "Hi") | {"stream": True}, path=path)
    request = exchange.request
    counter_path, body = exchange.format.count_request(request)
    assert counter_path.endswith(counter)
    assert set(body) == fields
    assert routes.find(replace(request, path=counter_path, body=body)) is None
    answer = dict.fromkeys(("input_tokens", "inputTokens", "totalTokens"), 10_000)
    assert 10_000 < exchange.format.read_count(answer, request) < 10_200
    assert exchange.format.read_count({"error": "no"}, request) is None


def test_a_count_of_one_pass_is_no_bound_on_a_hosted_tool():
    tools = [{"type": "web_search_20250305", "max_uses": 1}]
    exchange = Exchange("messages", {"messages": [user("Hi")], "tools": tools})
    assert exchange.format.count_request(exchange.request) is None
