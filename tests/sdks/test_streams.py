"""Streams, their helpers and raw responses."""

import asyncio
import gc
import threading
from dataclasses import replace

import httpx2
import openai
import pydantic
import pytest

from outlay import hooks
from outlay.errors import BudgetExhausted
from tests.rig.programs import eventually
from tests.sdks.ways import ANSWER, HELLO, POLICY, STREAMS, ask, charges

LONG = replace(ANSWER, chunks=100)
BILLED, AT_THE_HOLD = [(7, False)], [(100, True)]


@pytest.fixture
def run(guarded):
    return guarded(POLICY, max_cost=5)


@pytest.mark.parametrize("ending", ["break", "close", "drop", "never read"])
def test_an_abandoned_stream_is_charged_once_at_its_hold(ending, run, provider, gpt, spans):
    provider.script = LONG
    stream = gpt.chat.completions.create(**HELLO, stream=True)
    if ending == "break":
        with stream:
            for number, _ in enumerate(stream):
                if number:
                    break
    elif ending != "never read":
        next(stream), next(stream)
    if ending == "close":
        stream.close()
    elif ending != "break":
        del stream
        gc.collect()

    assert charges(run) == AT_THE_HOLD
    [span] = eventually(spans.get_finished_spans)
    assert span.attributes["outlay.outcome"] == "upper_bound"


async def test_a_cancelled_stream_is_charged_once_at_its_hold(run, provider):
    go_on, read_two = threading.Event(), asyncio.Event()
    provider.script = replace(LONG, before_event=lambda number: number < 2 or go_on.wait(30))

    async def read(client):
        stream = await client.chat.completions.create(**HELLO, stream=True)
        await anext(stream), await anext(stream)
        read_two.set()
        await anext(stream)

    async with openai.AsyncOpenAI(base_url=provider.url, api_key="key") as client:
        task = asyncio.create_task(read(client))
        await read_two.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert charges(run) == AT_THE_HOLD
    go_on.set()


def test_a_caller_that_stops_at_the_last_event_is_charged_its_usage(run, gpt):
    for event in gpt.responses.create(model="house", input="Hi", stream=True):
        if event.type == "response.completed":
            break
    gc.collect()

    assert charges(run) == BILLED


@pytest.mark.parametrize("gzip", [False, True])
@pytest.mark.parametrize("asks", [False, True])
def test_the_usage_chunk_is_seen_only_by_a_caller_that_asked(asks, gzip, run, provider, gpt):
    provider.script = replace(ANSWER, gzip=gzip)
    options = {"stream_options": {"include_usage": True}} if asks else {}

    chunks = list(gpt.chat.completions.create(**HELLO, stream=True, **options))

    assert [len(chunk.choices) for chunk in chunks] == [1, 1, 1, 1] + [0] * asks
    assert charges(run) == BILLED


@pytest.mark.parametrize("way", [name for name in STREAMS if "requests" not in name])
def test_no_event_waits_for_the_next(way, guarded, provider):
    guarded(POLICY, max_output_tokens=2000)
    heard, waits = [], []

    def hold_back_the_rest(number):
        if number == 8:
            waits.append(eventually(lambda: any(heard), seconds=10))

    provider.script = replace(LONG, chunks=12, before_event=hold_back_the_rest)
    text = ask(way, provider.url, limit=8000, tools=["search"], heard=heard)

    assert (text, waits) == ("Hello there." * 12, [True])


@pytest.mark.parametrize("gzip", [False, True])
@pytest.mark.parametrize("kind", ["with_raw_response", "with_streaming_response"])
@pytest.mark.parametrize("stream", [False, True])
def test_raw_responses_keep_their_types(kind, stream, gzip, run, provider, gpt):
    provider.script = replace(ANSWER, gzip=gzip)

    def types():
        raw = getattr(gpt.chat.completions, kind).create(**HELLO, stream=stream)
        response = raw.__enter__() if kind == "with_streaming_response" else raw
        unread = not response.http_response.is_stream_consumed
        parsed = response.parse()
        items = [type(item) for item in parsed] if stream else []
        return type(response), type(response.http_response), unread, type(parsed), items

    with_outlay = types()
    assert charges(run) == BILLED
    hooks.deactivate()
    assert types() == with_outlay
    assert charges(run) == BILLED


def test_a_raw_stream_that_is_never_parsed_is_charged_once(run, gpt):
    gpt.chat.completions.with_raw_response.create(**HELLO, stream=True)
    gc.collect()

    assert charges(run) == AT_THE_HOLD


@pytest.mark.parametrize("gzip", [False, True])
def test_bytes_come_in_the_size_asked_for(gzip, run, provider, gpt):
    provider.script = replace(ANSWER, gzip=gzip)

    with gpt.chat.completions.with_streaming_response.create(**HELLO) as response:
        *whole_chunks, _ = response.iter_bytes(16)

    assert {len(chunk) for chunk in whole_chunks} == {16}
    assert charges(run) == BILLED


def test_anthropics_stream_helpers_settle_real_usage(run, claude):
    with claude.messages.stream(**HELLO) as stream:
        assert "".join(stream.text_stream) == "Hello there."
    with claude.messages.stream(**HELLO) as stream:
        assert stream.get_final_message().usage.output_tokens == 7

    assert charges(run) == BILLED * 2


class Greeting(pydantic.BaseModel):
    word: str


def test_openais_helpers_settle_real_usage(run, provider, gpt):
    provider.script = replace(ANSWER, text='{"word": "hello"}')
    asked = {"model": "house", "input": "Hi", "text_format": Greeting, "max_output_tokens": 100}

    parsed = [gpt.chat.completions.parse(**HELLO, response_format=Greeting).choices[0].message]
    with gpt.chat.completions.stream(**HELLO, response_format=Greeting) as stream:
        parsed.append(stream.get_final_completion().choices[0].message)
    assert [message.parsed.word for message in parsed] == ["hello"] * 2
    assert gpt.responses.parse(**asked).output_parsed.word == "hello"
    with gpt.responses.stream(**asked) as stream:
        assert stream.get_final_response().output_parsed.word == "hello"

    assert charges(run) == BILLED * 4


def test_no_helper_passes_off_a_cut_reply(guarded, provider, gpt, claude):
    provider.script = replace(ANSWER, text='{"word": "hel', output_tokens=5000)
    long = HELLO | {"max_tokens": 8000}

    guarded(POLICY, max_output_tokens=2000)
    with pytest.raises(BudgetExhausted) as raised, claude.messages.stream(**long) as stream:
        stream.get_final_message()
    assert raised.value.partial[2]["delta"]["text"] == '{"word":'

    guarded(POLICY, max_output_tokens=2000)
    with (
        pytest.raises(BudgetExhausted),
        gpt.chat.completions.stream(**long, response_format=Greeting) as stream,
    ):
        stream.get_final_completion()


def test_a_reply_cut_by_the_callers_own_limit_is_returned(run, provider, gpt):
    provider.script = replace(ANSWER, output_tokens=5000)

    assert gpt.chat.completions.create(**HELLO).choices[0].finish_reason == "length"
    assert charges(run) == [(100, False)]


def test_a_response_that_an_event_hook_has_read_is_still_observed(run, provider):
    http = httpx2.Client(event_hooks={"response": [lambda response: response.read()]})
    with openai.OpenAI(base_url=provider.url, api_key="key", http_client=http) as client:
        chunks = list(client.chat.completions.create(**HELLO, stream=True))

    assert all(chunk.choices for chunk in chunks)
    assert charges(run) == BILLED
