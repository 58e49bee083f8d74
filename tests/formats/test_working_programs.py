"""A program that its host accepts without Outlay is accepted with it, and billed no more."""

import anthropic
import openai
import pytest

from outlay.errors import BudgetExhausted
from tests.formats.clients import anthropic_client, openai_client
from tests.formats.exchanges import assistant, user
from tests.rig.provider import Answer

POLICY = """
models:
  anthropic/claude-house:
    usd_per_mtok: {input: 3, output: 15, cache_read: 0.3, cache_write: 3.75}
    context_window: 200000
    max_output_tokens: 64000
tools: {write: [send_email]}
"""
CLAUDE = "anthropic/claude-house"
SENDS = [("send_email", {"to": "ann"})]


def test_signed_thinking_stays_valid_under_a_tool_cap(guarded, provider):
    run = guarded(POLICY, max_writes=3)
    provider.script = Answer(thinking="Ann must be told.", tool_calls=SENDS)
    tools = [{"name": "send_email", "input_schema": {"type": "object"}}]
    messages = [user("Tell Ann.")]

    with anthropic_client(provider.url) as client:

        def ask():
            return client.messages.create(
                model="claude-sonnet-5-6", max_tokens=2_000, tools=tools, messages=messages
            )

        for _ in range(3):
            thinking, call = ask().content
            result = {"type": "tool_result", "tool_use_id": call.id, "content": "Sent."}
            messages += [assistant([thinking, call]), user([result])]
        assert run.record()["spent"]["writes"] == 3

        messages[0] = user("Tell Bob.")
        with pytest.raises(anthropic.BadRequestError, match="thinking block"):
            ask()


def test_a_tool_cap_leaves_the_prompt_cache_working(guarded, provider):
    run = guarded(POLICY, max_writes=20)
    provider.script = Answer(tool_calls=SENDS, input_tokens=20_000, output_tokens=10)
    tools = [{"type": "function", "function": {"name": "send_email"}}]
    asked = {
        "model": CLAUDE,
        "tools": tools,
        "extra_body": {"cache_control": {"type": "ephemeral"}},
    }
    messages = [user("word " * 16_000)]

    with openai_client(provider.url) as client:
        for _ in range(20):
            said = client.chat.completions.create(**asked, messages=messages).choices[0].message
            result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "Sent."}
            messages += [said, result]

    # One write to the cache and 19 reads. Twenty writes would cost $1.50.
    assert run.record()["spent"]["cost_nanos"] / 1e9 == pytest.approx(0.192)


def test_a_stream_from_azures_own_data_is_sent_as_it_is(guarded, provider):
    guarded()
    sources = {"data_sources": [{"type": "azure_search", "parameters": {"index_name": "docs"}}]}
    asked = {"model": "gpt-4o", "messages": [user("Hi")], "stream": True, "extra_body": sources}
    where = {"azure_endpoint": provider.url, "api_version": "2024-10-21", "api_key": "test"}

    with openai.AzureOpenAI(**where, max_retries=0) as client:
        chunks = client.chat.completions.create(**asked)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hello there."
        assert len(provider.requests) == 1

        with pytest.raises(openai.BadRequestError, match="data_sources"):
            client.chat.completions.create(**asked, stream_options={"include_usage": False})


def ask_with_reasoning(provider):
    with openai_client(provider.url) as client:
        client.chat.completions.create(
            model=CLAUDE,
            messages=[user("Hi")],
            max_tokens=20_000,
            extra_body={"reasoning": {"max_tokens": 16_000}},
        )


def test_a_call_whose_reasoning_budget_does_not_fit_is_refused(guarded, provider):
    guarded(POLICY, max_cost=0.09)  # 6,000 tokens of output
    with pytest.raises(BudgetExhausted, match="max_cost"):
        ask_with_reasoning(provider)
    assert provider.requests == []


def test_a_limit_is_still_lowered_while_it_stays_above_the_reasoning_budget(guarded, provider):
    guarded(POLICY, max_cost=0.27)  # 18,000 tokens of output
    ask_with_reasoning(provider)
    assert 16_000 < provider.requests[0].body["max_tokens"] < 18_000
