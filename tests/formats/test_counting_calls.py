"""A reply's tool calls are counted by what a client would run, whatever their ids and indexes."""

import json
import random

import pytest

from tests.formats.exchanges import Exchange, user
from tests.formats.test_replies import bedrock_chunk, chunk

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("pay", "send_email")]


def piece(index=0, id=None, name=None, arguments=None):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


def chunks(*pieces):
    return [chunk({"tool_calls": [each]}) for each in pieces]


def names(exchange):
    return [call.name for call in exchange.calls]


def streamed(endpoint, events, **body):
    return names(Exchange(endpoint, body).stream(*events))


ONE_CALL = {
    "ordinary": [
        piece(0, "a", "pay", ""),
        piece(arguments='{"n":'),
        piece(arguments="1}"),
    ],
    "name in each piece": [piece(0, "a", "pay", part) for part in ("", '{"n":', "{}", "}", "")],
    "name again at the end": [piece(0, "a", "pay", "{}"), piece(0, None, "pay", "")],
    "id after the name": [piece(0, None, "pay", ""), piece(0, "a", "pay", "{}")],
    "name after the id": [piece(0, "a"), piece(0, None, "pay"), piece(arguments="{}")],
    "new id in each piece": [piece(0, "a", "pay", '{"n"'), piece(0, "b", "pay", ":1}")],
    "no index": [piece(None, "a", "pay", ""), piece(None, arguments="{}")],
    "no index, name in each": [piece(None, "a", "pay", '{"n"'), piece(None, "a", "pay", ":1}")],
}


@pytest.mark.parametrize("pieces", ONE_CALL.values(), ids=ONE_CALL)
def test_the_pieces_of_one_chat_call_count_once(pieces):
    assert streamed("chat", [*chunks(*pieces), chunk(finish="tool_calls")], tools=TOOLS) == ["pay"]


THREE_CALLS = {
    "one id": [piece(index, "a", "pay") for index in range(3)],
    "empty ids": [piece(index, "", "pay") for index in range(3)],
    "one index": [piece(0, id, "pay") for id in "abc"],
    "no index, one id": [piece(None, "a", "pay")] * 3,
    "no index, no id": [{"function": {"name": "pay", "arguments": "{}"}}] * 3,
    "one index, one id": [piece(0, "a", "pay", "{}")] * 3,
    "one index, opened each time": [piece(0, "a", "pay", ""), piece(arguments="{}")] * 3,
    "arguments as objects": [piece(0, None, "pay", {"n": 1})] * 3,
    "interleaved": [piece(index, "a", "pay", part) for part in "{}" for index in range(3)],
    "custom": [{"index": index, "custom": {"name": "pay"}} for index in range(3)],
}


@pytest.mark.parametrize("pieces", THREE_CALLS.values(), ids=THREE_CALLS)
def test_chat_calls_that_look_alike_each_count(pieces):
    assert streamed("chat", chunks(*pieces), tools=TOOLS) == ["pay"] * 3


def test_calls_in_one_chunk_each_count_even_at_one_index():
    assert streamed("chat", [chunk({"tool_calls": [piece(0, "a", "pay")] * 3})]) == ["pay"] * 3


def test_another_tool_at_the_same_index_is_another_call():
    pieces = [piece(0, None, "pay", "{}"), piece(0, None, "send_email"), piece(arguments="{}")]
    assert streamed("chat", chunks(*pieces), tools=TOOLS) == ["pay", "send_email"]


@pytest.mark.parametrize("parts", [("se", "nd_", "email"), ("send", "send_email")])
def test_a_name_in_pieces_counts_once_it_is_whole(parts):
    exchange = Exchange("chat", {"tools": TOOLS})
    *early, last = chunks(*(piece(name=part) for part in parts))
    assert names(exchange.stream(*early)) == []
    assert names(exchange.stream(last)) == ["send_email"]


@pytest.mark.parametrize("ending", [chunk(finish="stop"), *chunks(piece(arguments="{}"))])
def test_a_name_that_only_begins_like_an_offered_one_still_counts(ending):
    assert streamed("chat", [*chunks(piece(name="send")), ending], tools=TOOLS) == ["send"]


def test_each_choice_has_its_own_calls():
    delta = {"tool_calls": [piece(0, "a", "pay")]}
    numbered = [{"choices": [{"index": index, "delta": delta}]} for index in range(2)]
    assert streamed("chat", numbered, n=2) == ["pay"] * 2
    assert streamed("chat", [{"choices": [{"delta": delta}] * 2}], n=2) == ["pay"] * 2


def test_a_message_in_a_stream_adds_only_the_calls_that_no_delta_had():
    calls = [piece(0, "x", "pay"), piece(1, "x", "pay")]
    summary = {"choices": [{"index": 0, "message": {"tool_calls": calls}}]}
    assert streamed("chat", [summary, summary]) == ["pay"] * 2
    assert streamed("chat", [*chunks(piece(0, "a", "pay")), summary]) == ["pay"] * 2


def test_a_call_in_both_the_old_field_and_the_new_counts_once():
    both = {"tool_calls": [piece(0, "a", "pay")], "function_call": {"name": "pay"}}
    assert streamed("chat", [chunk(both)]) == ["pay"]
    assert names(Exchange("chat", {}).answer({"choices": [{"message": both}]})) == ["pay"]


def test_no_chat_stream_gives_langchain_more_calls_than_were_counted():
    from langchain_core.messages import AIMessageChunk

    chance = random.Random(3)
    for _ in range(500):
        pieces = [
            {
                "index": chance.choice([None, 0, 0, 1]),
                "id": chance.choice([None, "", "a", "b"]),
                "name": chance.choice([None, "pay", "pay"]),
                "args": chance.choice(["", "{}", '{"n":', "1}"]),
            }
            for _ in range(chance.randrange(1, 7))
        ]
        message = AIMessageChunk("")
        for each in pieces:
            message += AIMessageChunk("", tool_call_chunks=[each])
        counted = streamed("chat", chunks(*(piece(*each.values()) for each in pieces)), tools=TOOLS)
        assert len(counted) >= sum(call["name"] == "pay" for call in message.tool_calls), pieces


ITEM = {"type": "function_call", "call_id": "a", "name": "pay"}
STEP = {"type": "function_call", "id": "a", "name": "pay"}
RESULT = {"type": "function_result", "call_id": "a"}
BLOCK = {"type": "tool_use", "id": "a", "name": "pay"}
USE = {"toolUse": {"name": "pay"}}
PARTS = {"candidates": [{"content": {"parts": [{"functionCall": {"name": "pay"}}]}}]}
ADDED = {"type": "response.output_item.added", "output_index": 0, "item": ITEM}
DONE = ADDED | {"type": "response.output_item.done"}
STARTED = {"event_type": "step.start", "index": 0, "step": STEP}
BLOCK_START = {"type": "content_block_start", "index": 0, "content_block": BLOCK}


def completed(*items):
    return {"type": "response.completed", "response": {"output": list(items)}}


TWO_CALLS = {
    "begun, done and summed up": ("responses", [ADDED, DONE, ADDED, DONE, completed(ITEM, ITEM)]),
    "only done": ("responses", [DONE, DONE]),
    "only at the end": ("responses", [completed(ITEM, ITEM)]),
    "one more at the end": ("responses", [ADDED, DONE, completed(ITEM, ITEM)]),
    "new ids at the end": ("responses", [ADDED, ADDED, completed(*[ITEM | {"call_id": "b"}] * 2)]),
    "one begun, another done": ("responses", [ADDED, DONE | {"item": ITEM | {"call_id": "b"}}]),
    "named only when done": ("responses", [ADDED | {"item": ITEM | {"name": ""}}, DONE] * 2),
    "blocks at one index": ("messages", [BLOCK_START] * 2),
    "blocks with no event type": ("messages", [{"content_block": BLOCK}] * 2),
    "in the start": ("messages", [{"type": "message_start", "message": {"content": [BLOCK] * 2}}]),
    "parts": ("gemini", [PARTS] * 2),
    "steps": ("interactions", [STARTED, STARTED, {"interaction": {"steps": [STEP] * 2}}]),
    "steps only at the end": ("interactions", [{"interaction": {"steps": [STEP] * 2}}]),
    "uses with no id": ("converse", [{"contentBlockStart": {"start": USE}}] * 2),
}


@pytest.mark.parametrize(("endpoint", "events"), TWO_CALLS.values(), ids=TWO_CALLS)
def test_a_streams_calls_count_wherever_it_shows_them(endpoint, events):
    assert streamed(endpoint, events) == ["pay"] * 2


@pytest.mark.parametrize(
    ("endpoint", "whole"),
    [
        ("chat", {"choices": [{"message": {"tool_calls": [piece(0, "a", "pay")] * 2}}]}),
        ("responses", {"output": [ITEM] * 2}),
        ("messages", {"content": [BLOCK] * 2}),
        ("gemini", [PARTS] * 2),
        (
            "interactions",
            {"steps": [STEP, RESULT, STEP, STEP]},
        ),
        ("converse", {"output": {"message": {"content": [USE] * 2}}}),
    ],
)
def test_each_read_of_a_whole_reply_gives_all_its_calls(endpoint, whole):
    exchange = Exchange(endpoint, {})
    assert names(exchange.answer(whole)) == ["pay"] * 2
    assert names(exchange.answer(whole)) == ["pay"] * 4


def test_a_background_stream_that_is_fetched_again_adds_no_calls():
    events = [event | {"sequence_number": n} for n, event in enumerate([ADDED, DONE] * 2)]
    assert streamed("responses", events * 2, background=True) == ["pay"] * 2


@pytest.mark.parametrize(
    ("endpoint", "event"),
    [
        ("chat", chunks(piece(0, "a", "pay"))[0]),
        ("responses", ADDED),
        ("messages", BLOCK_START),
        ("interactions", STARTED),
        ("converse", {"start": USE}),
    ],
)
def test_a_call_spelled_with_escapes_is_still_parsed(endpoint, event):
    spelled = json.dumps(event).replace("a", r"\u0061").replace("_", r"\u005f").encode()
    assert json.loads(spelled) == event
    assert any(marker in spelled for marker in Exchange(endpoint, {}).reply.tool_markers)


def test_coheres_calls_on_bedrock_are_counted():
    def command_r():
        body = {"message": "Hi", "tools": [{"name": "pay"}]}
        return Exchange("invoke", body, model="cohere.command-r-v1:0")

    asked = {"tool_calls": [{"name": "pay", "parameters": {}}] * 2}
    assert command_r().offered_tools == ["pay"]
    assert names(command_r().answer(asked)) == ["pay"] * 2
    events = map(bedrock_chunk, [asked, {"event_type": "stream-end", "response": asked}])
    assert names(command_r().stream(*events)) == ["pay"] * 2


def test_a_chat_model_on_bedrock_may_stream_its_calls_as_messages():
    calls = [{"message": {"tool_calls": [piece(0, id, "pay")]}} for id in "ab"]
    events = [bedrock_chunk({"choices": [choice]}) for choice in calls]
    assert streamed("invoke", events, messages=[user("Hi")]) == ["pay"] * 2
