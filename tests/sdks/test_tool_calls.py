"""The tool budget's side of a model call: no call past the cap reaches the program."""

from dataclasses import replace

import pytest

from outlay.errors import BudgetExhausted
from tests.sdks.test_every_way import assert_signature_holds
from tests.sdks.ways import ANSWER, HELLO, POLICY, WAYS, ask

WITH_TOOLS = POLICY + "tools: {write: [send_email], read: [search]}"
SENDS = replace(ANSWER, tool_calls=[("send_email", {"to": "ann"})])


@pytest.mark.parametrize("way", [name for name in WAYS if not name.startswith("interactions")])
def test_a_call_past_the_cap_is_never_delivered(way, guarded, provider):
    run = guarded(WITH_TOOLS, max_writes=1)
    provider.script = SENDS

    ask(way, provider.url, tools=["send_email"])
    with pytest.raises(BudgetExhausted, match="max_writes"):
        ask(way, provider.url, tools=["send_email"], retries=2)

    first, second = provider.requests
    assert first.body == second.body
    assert_signature_holds(second, provider.url)
    record = run.record()
    assert (record["spent"]["writes"], record["spent"]["output_tokens"]) == (1, 14)
    assert not record["upper_bound"]


def test_nothing_of_a_refused_call_shows_in_a_stream(guarded, provider, gpt):
    guarded(WITH_TOOLS, max_writes=0)
    provider.script = replace(SENDS, tool_calls=[("search", {}), *SENDS.tool_calls])
    tools = [{"type": "function", "function": {"name": name}} for name in ("search", "send_email")]
    seen = []

    with pytest.raises(BudgetExhausted):
        seen.extend(gpt.chat.completions.create(**HELLO, tools=tools, stream=True))

    calls = [call for chunk in seen for call in chunk.choices[0].delta.tool_calls or ()]
    assert [call.function.name for call in calls] == ["search", None]
    assert not any(chunk.choices[0].finish_reason for chunk in seen)


def test_fetching_a_background_response_twice_charges_its_calls_once(guarded, provider, gpt):
    run = guarded(WITH_TOOLS, max_writes=1)
    provider.script = SENDS
    tools = [{"type": "function", "name": "send_email", "parameters": {}}]
    asked = {"model": "house", "input": "Hi", "background": True, "tools": tools}

    allowed, refused = gpt.responses.create(**asked), gpt.responses.create(**asked)
    for _ in range(2):
        assert gpt.responses.retrieve(allowed.id).output[0].name == "send_email"
        with pytest.raises(BudgetExhausted):
            gpt.responses.retrieve(refused.id)

    assert run.record()["spent"]["writes"] == 1


@pytest.mark.parametrize("index_of", [lambda n: n, lambda n: 0, lambda n: None])
def test_streamed_calls_that_share_an_id_each_count(index_of, guarded, provider, gpt):
    run = guarded(WITH_TOOLS, max_writes=2)
    call = {"id": "call_0", "type": "function"}
    call["function"] = {"name": "send_email", "arguments": '{"to": "ann"}'}
    deltas = [{"tool_calls": [call | {"index": index_of(number)}]} for number in range(5)]
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    provider.script = replace(ANSWER, events=[*events, "[DONE]"])
    tools = [{"type": "function", "function": {"name": "send_email"}}]
    seen = []

    with pytest.raises(BudgetExhausted, match="max_writes"):
        seen.extend(gpt.chat.completions.create(**HELLO, tools=tools, stream=True))

    assert len(seen) == run.record()["spent"]["writes"] == 2


def test_a_call_that_only_the_last_event_shows_is_not_delivered(guarded, provider, gpt):
    guarded(WITH_TOOLS, max_writes=0)
    item = {"type": "function_call", "call_id": "c1", "name": "send_email", "arguments": "{}"}
    ending = {"type": "response.completed", "response": {"output": [item]}}
    provider.script = replace(ANSWER, events=[ending])
    tools = [{"type": "function", "name": "send_email", "parameters": {}}]
    seen = []

    with pytest.raises(BudgetExhausted, match="max_writes"):
        seen.extend(gpt.responses.create(model="house", input="Hi", tools=tools, stream=True))

    assert seen == []


def test_each_stream_of_a_refused_background_response_is_refused(guarded, provider, gpt):
    run = guarded(WITH_TOOLS, max_writes=1)
    provider.script = replace(SENDS, tool_calls=SENDS.tool_calls * 2)
    tools = [{"type": "function", "name": "send_email", "parameters": {}}]
    queued = gpt.responses.create(model="house", input="Hi", background=True, tools=tools)

    seen = []
    for _ in range(2):
        with pytest.raises(BudgetExhausted):
            seen.extend(gpt.responses.retrieve(queued.id, stream=True))

    assert len({event.item.id for event in seen if event.type.endswith("item.added")}) == 1
    assert run.record()["spent"]["writes"] == 1
