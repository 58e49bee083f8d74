"""Usage, cuts and tool calls, read from replies and streams."""

import base64
import json

import pytest

from outlay.formats import routes
from outlay.formats.base import Request, ToolCall
from outlay.formats.memory import Memory
from tests.formats.exchanges import Exchange, conversation, text

COUNTS = {"prompt_tokens": 100, "completion_tokens": 20}
TOKENS = {"input_tokens": 100, "output_tokens": 20}


def chunk(delta=None, finish=None, **more):
    return {"choices": [{"index": 0, "delta": delta or {}, "finish_reason": finish}], **more}


def bedrock_chunk(event):
    return {"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}}


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ({"prompt_cache_hit_tokens": 64}, {"cache_read_tokens": 64}),
        ({"total_tokens": 150}, {"output_tokens": 50}),  # reasoning only in the total
        (
            {"prompt_tokens_details": {"cache_write_tokens": 90}},
            {"cache_write_tokens": {"30m": 90}},
        ),
        ({"prompt_tokens_details": {"audio_tokens": 7}}, {"units": {"input_audio_tokens": 7}}),
        (
            {"prompt_tokens_details": {"cached_tokens": 900}},
            {"input_tokens": 1_000, "cache_read_tokens": 900},
        ),
    ],
)
def test_chat_usage_as_each_host_reports_it(report, expected):
    assert Exchange("chat", {}).answer({"usage": COUNTS | report}).usage == TOKENS | expected


@pytest.mark.parametrize(
    "ending",
    [
        [chunk(finish="stop", usage=None), {"choices": [], "usage": COUNTS}],
        [chunk(finish="stop"), chunk(usage=COUNTS)],
        [chunk(finish="stop", usage=COUNTS)],
        [chunk(finish="stop", x_groq={"usage": COUNTS})],
    ],
    ids=["openai", "openrouter", "deepseek", "groq"],
)
def test_a_chat_streams_usage_counts_only_at_its_end(ending):
    exchange = Exchange("chat", {"stream": True})
    assert exchange.stream(chunk(usage=COUNTS | {"completion_tokens": 1})).usage is None
    assert exchange.stream(*ending).usage == TOKENS


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 5}, dict.fromkeys(COUNTS, 0)])
def test_a_reply_that_does_not_count_has_no_usage(usage):
    assert Exchange("chat", {}).answer({"choices": [], "usage": usage}).usage is None


def test_usage_is_asked_for_and_hidden_only_if_the_caller_did_not_ask():
    only_usage = {"choices": [], "usage": COUNTS}
    silent = Exchange("chat", {"stream": True, "stream_options": {"include_obfuscation": False}})
    sent = silent.format.prepare(silent.request)
    assert sent["stream_options"] == {"include_obfuscation": False, "include_usage": True}
    assert silent.reply.hides(only_usage)
    assert not silent.reply.hides({"choices": [], "prompt_filter_results": []})
    assert not silent.reply.hides(chunk(finish="stop", usage=COUNTS))

    asking = Exchange("chat", {"stream": True, "stream_options": {"include_usage": True}})
    assert asking.format.prepare(asking.request) is asking.request.body
    assert not asking.reply.hides(only_usage)


@pytest.mark.parametrize(
    ("endpoint", "event"),
    [
        ("chat", chunk({"content": '"name" "finish_reason":"'}, usage=None)),
        ("responses", {"type": "response.output_text.delta", "delta": '{"response": 1}'}),
        ("messages", {"type": "content_block_delta", "delta": {"text": '"tool_use"'}}),
        ("converse", {"contentBlockIndex": 0, "delta": {"text": '"usage"'}}),
        ("interactions", {"event_type": "step.delta", "delta": text("Hi")}),
    ],
)
def test_an_event_of_text_need_not_be_parsed(endpoint, event):
    reply = Exchange(endpoint, {}).reply
    assert reply.markers
    assert [m for m in reply.markers + reply.tool_markers if m in json.dumps(event).encode()] == []


def test_anthropic_cache_writes_keep_their_lifetimes():
    split = {"ephemeral_5m_input_tokens": 10, "ephemeral_1h_input_tokens": 20}
    start = TOKENS | {"cache_creation_input_tokens": 30, "cache_creation": split}
    end = {"output_tokens": 50, "input_tokens": None, "cache_creation_input_tokens": 70}
    exchange = Exchange("messages", {"cache_control": {"type": "ephemeral", "ttl": "1h"}})
    assert exchange.stream({"type": "message_start", "message": {"usage": start}}).usage is None
    exchange.stream({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": end})
    writes = {"5m": 10, "1h": 60}
    assert exchange.usage == {
        "input_tokens": 170,
        "output_tokens": 50,
        "cache_write_tokens": writes,
    }


def test_a_declined_attempt_and_its_fallback_are_each_billed_at_their_model():
    declined = {"type": "message", "input_tokens": 90, "output_tokens": 5}
    served = TOKENS | {"type": "fallback_message", "model": "claude-opus-4-6"}
    reply = {"model": "claude-opus-4-6", "usage": TOKENS | {"iterations": [declined, served]}}
    usage = Exchange("messages", {}).answer(reply).usage
    other = {"input_tokens": 90, "output_tokens": 5, "model": "claude-sonnet-4-5"}
    assert usage == TOKENS | {"model": "claude-opus-4-6", "others": [other]}


def test_hosted_tools_are_billed_beside_a_responses_usage():
    drawn = {"input_tokens": 30, "output_tokens": 4_000, "total_tokens": 4_030}
    details = {"cache_write_tokens": 60, "cache_write_tokens_details": {"ttl_12h_tokens": 60}}
    tools = [{"type": "image_generation", "model": "gpt-image-2"}, {"type": "web_search"}]
    reply = {
        "usage": TOKENS | {"input_tokens_details": details},
        "output": [{"type": "file_search_call"}, {"type": "image_generation_call"}],
        "tool_usage": {"web_search": {"num_requests": 2}, "image_gen": drawn},
    }
    usage = Exchange("responses", {"tools": tools}).answer(reply).usage
    assert usage["units"] == {"web_searches": 2, "storage_searches": 1}
    assert usage["cache_write_tokens"] == {"12h": 60}
    [image] = usage["others"]
    assert (image["model"], image["units"]["output_image_tokens"]) == ("gpt-image-2", 4_000)


@pytest.mark.parametrize("endpoint", ["responses", "interactions"])
def test_a_background_call_has_usage_only_once_it_is_done(endpoint):
    exchange = Exchange(endpoint, {"background": True})
    exchange.answer({"id": "r1", "status": "in_progress", "usage": TOKENS})
    assert (exchange.reply.deferred, exchange.reply.id, exchange.usage) == (True, "r1", None)
    assert not exchange.billed(100, status="completed").reply.deferred


def test_geminis_last_chunk_may_leave_counts_out():
    audio = [{"modality": "AUDIO", "tokenCount": 60}]
    exchange = Exchange("gemini", {})
    exchange.stream({"usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 20}})
    assert exchange.usage is None
    last = {"promptTokenCount": 90, "toolUsePromptTokenCount": 10, "promptTokensDetails": audio}
    exchange.stream({"candidates": [{"finishReason": "STOP"}], "usageMetadata": last})
    assert exchange.usage == TOKENS | {"units": {"input_audio_tokens": 60}}


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-pro", 1), ("gemini-3-pro", 2)])
def test_gemini_grounding_is_billed_by_the_prompt_or_by_the_query(model, searches):
    grounded = {"groundingMetadata": {"webSearchQueries": ["a", "b", ""]}}
    exchange = Exchange("gemini", {}, model=model).billed(9, candidates=[grounded])
    assert exchange.usage["units"] == {"web_searches": searches}


def test_converse_stream_counts_the_cache_apart():
    report = {"inputTokens": 10, "outputTokens": 20, "cacheReadInputTokens": 50}
    report |= {"cacheWriteInputTokens": 40, "cacheDetails": [{"ttl": "1h", "inputTokens": 40}]}
    exchange = Exchange("converse", {}).stream({"metadata": {"usage": report}})
    assert exchange.usage == TOKENS | {"cache_read_tokens": 50, "cache_write_tokens": {"1h": 40}}


def test_invoke_model_falls_back_on_bedrocks_own_counts():
    def llama():
        return Exchange("invoke", {"prompt": "Hi"}, model="meta.llama3-8b-instruct-v1:0")

    whole = llama()
    whole.reply.read_headers(
        {"x-amzn-bedrock-input-token-count": "100", "x-amzn-bedrock-output-token-count": "20"}
    )
    assert whole.answer({"generation": "Hello", "stop_reason": "stop"}).usage == TOKENS
    assert llama().answer({"generation": "Hello"}).usage is None

    metrics = {"inputTokenCount": 100, "outputTokenCount": 20}
    streamed = llama().stream(bedrock_chunk({"generation": "Hello"}))
    assert streamed.usage is None
    last = {"stop_reason": "length", "amazon-bedrock-invocationMetrics": metrics}
    assert streamed.stream(bedrock_chunk(last)).usage == TOKENS
    assert streamed.reply.hit_output_limit


def test_a_socket_has_usage_only_between_responses():
    host, path = "api.openai.com", "/v1/realtime"
    provider, model, socket = routes.find_socket(host, path, "model=gpt-realtime", {})
    request = Request(provider, "GET", host, path, {"model": model}, Memory())
    assert socket.demand(request)["unbounded"] == "a realtime socket"
    reply, report = socket.reply(request), TOKENS | {"output_token_details": {"audio_tokens": 15}}
    for number in "12":
        reply.read_event({"type": "response.created", "response": {"id": number}})
        assert reply.usage is None
        reply.read_event({"type": "response.done", "response": {"id": number, "usage": report}})
    assert reply.usage["others"] == [TOKENS | {"units": {"output_audio_tokens": 15}}] * 2


@pytest.mark.parametrize(
    ("endpoint", "ending", "cut", "whole"),
    [
        ("chat", lambda why: {"choices": [{"finish_reason": why}]}, "length", "stop"),
        (
            "responses",
            lambda why: {"incomplete_details": {"reason": why}},
            "max_output_tokens",
            "steered",
        ),
        ("messages", lambda why: {"stop_reason": why}, "max_tokens", "end_turn"),
        ("gemini", lambda why: {"candidates": [{"finishReason": why}]}, "MAX_TOKENS", "STOP"),
        ("interactions", lambda why: {"status": why}, "incomplete", "completed"),
        ("converse", lambda why: {"stopReason": why}, "max_tokens", "end_turn"),
    ],
)
def test_a_cut_reply_is_known_even_without_usage(endpoint, ending, cut, whole):
    assert Exchange(endpoint, {}).answer(ending(cut)).reply.hit_output_limit
    assert not Exchange(endpoint, {}).answer(ending(whole)).reply.hit_output_limit


FUNCTION = {"index": 0, "id": "c1", "function": {"name": "pay"}}
ITEM = {"type": "function_call", "call_id": "c1", "name": "pay"}
BLOCK = {"type": "tool_use", "id": "c1", "name": "pay"}
HOSTED = {"type": "server_tool_use", "id": "s1", "name": "web_search"}
PARTS = {"candidates": [{"content": {"parts": [{"functionCall": {"id": "c1", "name": "pay"}}]}}]}
STEP = {"type": "function_call", "id": "c1", "name": "pay"}
USE = {"toolUse": {"toolUseId": "c1", "name": "pay"}}
BLOCK_START = {"type": "content_block_start", "content_block": BLOCK}
REPLIES = {
    "chat": (
        {"choices": [{"message": {"tool_calls": [FUNCTION]}}]},
        [chunk({"tool_calls": [FUNCTION]}), chunk({"tool_calls": [FUNCTION | {"id": None}]})],
    ),
    "responses": (
        {"output": [ITEM, {"type": "mcp_call", "name": "remote"}]},
        [
            {"type": "response.output_item.added", "item": ITEM},
            {"type": "response.completed", "response": {"output": [ITEM], "usage": TOKENS}},
        ],
    ),
    "messages": ({"content": [HOSTED, BLOCK]}, [BLOCK_START]),
    "gemini": (PARTS, [PARTS]),
    "interactions": ({"steps": [STEP]}, [{"event_type": "step.start", "step": STEP}]),
    "converse": (
        {"output": {"message": {"content": [USE]}}},
        [{"contentBlockStart": {"start": USE}}],
    ),
    "invoke": ({"content": [BLOCK]}, [bedrock_chunk(BLOCK_START)]),
}


@pytest.mark.parametrize("endpoint", REPLIES)
def test_each_tool_call_for_the_client_is_seen_once(endpoint):
    whole, events = REPLIES[endpoint]
    body = conversation(endpoint, "Hi")
    assert Exchange(endpoint, body).answer(whole).calls == [ToolCall("c1", "pay")]
    assert Exchange(endpoint, body).stream(*events).calls == [ToolCall("c1", "pay")]


@pytest.mark.parametrize(
    ("endpoint", "event_with"),
    [
        ("chat", lambda words: {"choices": [{"delta": {"content": words}}]}),
        ("completions", lambda words: {"choices": [{"text": words}]}),
        ("gemini", lambda words: {"candidates": [{"content": {"parts": [{"text": words}]}}]}),
    ],
)
def test_the_event_that_ends_a_reply_may_have_text(endpoint, event_with):
    reply = Exchange(endpoint, {}).reply
    assert reply.has_text(event_with("the end"))
    assert not reply.has_text(event_with(""))
