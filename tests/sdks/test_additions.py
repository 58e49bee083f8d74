"""A host that rejects what Outlay adds to ask for usage gets the caller's own request."""

from contextlib import nullcontext

import openai
import pytest
import requests

from tests.rig.provider import Answer
from tests.sdks.ways import ANSWER, HELLO, POLICY, STREAMS, ask, charges

CHAT_STREAMS = [way for way in STREAMS if way.startswith(("chat", "plain"))]


def with_options(provider):
    return ["stream_options" in request.body for request in provider.requests]


def reject_options(provider, status=400, only_for=None):
    def answer(request):
        is_picky = only_for in (None, request.body["model"])
        return Answer(status=status) if is_picky and "stream_options" in request.body else ANSWER

    provider.script = answer


@pytest.mark.parametrize("way", CHAT_STREAMS)
def test_the_call_works_and_the_host_is_asked_only_once(guarded, provider, way):
    run = guarded(POLICY, max_model_requests=2)
    reject_options(provider, 422)
    assert [ask(way, provider.url) for _ in range(2)] == 2 * ["Hello there."]
    assert with_options(provider) == [True, False, False]
    assert charges(run) == 2 * [(100, True)]  # with no usage, each is charged at its hold


async def test_a_library_that_raises_for_the_status_gets_the_second_answer(guarded, provider):
    import aiohttp

    guarded(POLICY)
    reject_options(provider)
    url, body = provider.url + "/v1/chat/completions", HELLO | {"stream": True}
    session = aiohttp.ClientSession(raise_for_status=True)
    async with session, session.post(url, json=body) as response:
        assert b"there" in await response.read()


def test_the_lowered_limit_is_kept_since_the_cap_needs_it(guarded, provider):
    guarded(POLICY, max_output_tokens=2000)
    reject_options(provider)
    ask("chat-stream", provider.url, limit=8000)
    assert [request.body["max_completion_tokens"] for request in provider.requests] == [2000, 2000]


@pytest.mark.parametrize("gzip", [False, True])
def test_an_error_with_another_cause_reaches_the_program_after_one_request(
    guarded, provider, gpt, gzip
):
    guarded(POLICY)
    error = {"error": {"code": "content_filter", "message": "The prompt was filtered."}}
    provider.script = Answer(status=400, json=error, gzip=gzip)
    with pytest.raises(openai.BadRequestError, match="was filtered"):
        gpt.chat.completions.create(**HELLO, stream=True)
    response = requests.post(provider.url + "/v1/chat/completions", json=HELLO | {"stream": True})
    assert (response.status_code, response.json(), len(provider.requests)) == (400, error, 2)


def test_the_callers_own_mistake_teaches_nothing(guarded, provider, gpt):
    run = guarded(POLICY)
    for answers in (2, 0, 1):  # once the host has accepted the option, it is not the suspect
        provider.queue(*answers * [Answer(status=400)])
        with pytest.raises(openai.BadRequestError) if answers else nullcontext():
            list(gpt.chat.completions.create(**HELLO, stream=True))
    assert with_options(provider) == [True, False, True, True]
    assert charges(run) == [(7, False)]


def test_a_router_goes_on_reporting_usage_for_the_models_that_accept_it(guarded, provider, gpt):
    guarded(POLICY)
    reject_options(provider, only_for="picky")
    for model in ("house", "picky", "picky", "house", "other"):
        list(gpt.chat.completions.create(**HELLO | {"model": model}, stream=True))
    assert with_options(provider) == [True, True, False, False, True, True]


def test_an_old_azure_api_gets_the_limit_field_that_it_has(guarded, provider):
    guarded(POLICY, max_output_tokens=2000)
    options = {"azure_endpoint": provider.url, "api_key": "key", "api_version": "2024-06-01"}
    with openai.AzureOpenAI(**options) as client:
        client.chat.completions.create(model="house", messages=HELLO["messages"])
    assert provider.requests[0].body["max_tokens"] == 2000
