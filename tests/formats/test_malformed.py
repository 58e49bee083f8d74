"""Whatever is put in place of any part of a request or a reply, no format raises."""

import datetime

import pytest

from outlay.formats.fields import obj
from tests.formats.exchanges import ENDPOINTS, Exchange, assistant, text, user
from tests.formats.test_replies import REPLIES

ODD = [None, True, -1, 10**30, float("nan"), float("inf"), "", "x" * 300, [], [None], {}, {"a": []}]
ODD.append(datetime.date(2027, 1, 1))

PARTS = [
    text("Hi", cache_control={"ttl": "1h"}),
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}},
    {"type": "document", "source": {"type": "base64", "media_type": "text/plain", "data": "AA"}},
    {"type": "tool_use", "id": "c1", "input": {"a": 1}},
]
TOOLS = [
    {"type": "function", "name": "a", "function": {"name": "a"}, "functionDeclarations": [{}]},
    {"type": "advisor_1", "model": "m", "max_uses": 2},
    {"type": "image_generation", "partial_images": 1},
]
# One body with the fields of every format.
BODY = {
    "model": "gpt-image-1",
    "messages": [assistant(PARTS), user([{"image": {"source": {"bytes": "AA"}}}])],
    "input": [{"type": "reasoning", "id": "rs_1"}, user("Hi")],
    "contents": [{"role": "user", "parts": [{"inlineData": {"data": "AA"}}]}],
    "prompt": "Hi",
    "instances": [{"content": "Hi"}],
    "tools": TOOLS,
    "toolConfig": {"tools": [{"toolSpec": {"name": "a"}}], "toolChoice": {"any": {}}},
    "tool_choice": {"type": "any", "allowed_tools": {"mode": "required", "tools": [{}]}},
    "reasoning": {"max_tokens": 9, "effort": "low"},
    "generationConfig": {"maxOutputTokens": 9},
    "thinking": {"budget_tokens": 9},
    "fallbacks": [{"model": "m"}],
    "max_tokens": 99,
    "max_tool_calls": 2,
    "n": 2,
    "stream": True,
    "stream_options": {},
    "service_tier": "flex",
}
COUNTS = dict.fromkeys(
    [
        *("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens"),
        *("inputTokens", "outputTokens", "total_input_tokens", "cache_creation_input_tokens"),
    ],
    7,
)
REPLY = {
    "id": "r1",
    "model": "m",
    "data": [{}],
    "usage": COUNTS
    | {"iterations": [{"type": "compaction", "input_tokens": 1, "output_tokens": 1}]},
    "usageMetadata": {"promptTokenCount": 7, "promptTokensDetails": [{"modality": "AUDIO"}]},
}


def spoiled(value):
    """Copies of a value, each with one part replaced."""
    yield from ODD
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: other} for other in spoiled(item))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from ([*value[:at], other, *value[at + 1 :]] for other in spoiled(item))


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_malformed_request_gives_a_demand_that_the_sidecar_accepts(endpoint):
    for body in spoiled(BODY):
        if not isinstance(body, dict):
            continue
        exchange = Exchange(endpoint, body)
        wire_format, request = exchange.format, exchange.request
        sent = [wire_format.prepare(request)]
        if "lowest_output_limit" in exchange.demand:
            sent.append(exchange.limited(1_024))
        wire_format.count_request(request)
        assert isinstance(exchange.forced_tool, str | None)
        assert all(isinstance(each, dict) for each in sent)
        assert all(isinstance(name, str) for name in wire_format.offered_tools(request))


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_malformed_reply_gives_valid_usage_or_none(endpoint):
    whole, events = REPLIES.get(endpoint, ({}, []))
    for reply in [each for sample in [whole | REPLY, *events] for each in spoiled(sample)]:
        exchange = Exchange(endpoint, {"stream": True})
        exchange.reply.hides(reply)
        exchange.reply.has_text(obj(reply))
        exchange.reply.read_event(reply)
        usage = exchange.answer(reply).usage
        assert usage is None or usage["input_tokens"] >= 0


def test_a_body_too_deep_to_weigh_has_no_worst_case():
    content = "Hi"
    for _ in range(5_000):
        content = [content]
    assert "shape" in Exchange("chat", {"messages": [user(content)]}).demand["unbounded"]


def test_a_body_that_is_not_json_has_no_worst_case():
    assert "unbounded" in Exchange("gemini", {}, size=5_000).demand


@pytest.mark.parametrize("count", [-1, "many", True, 10**30, float("nan"), [], None])
def test_a_count_that_makes_no_sense_is_not_taken_for_zero(count):
    usage = {"input_tokens": 7, "output_tokens": count}
    assert Exchange("messages", {}).answer({"usage": usage}).usage is None
