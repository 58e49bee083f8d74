"""Requests with no SDK above them: model calls are guarded, and all else is left alone."""

import io
import json

import aiohttp
import httpx
import pytest
import requests
import urllib3

from outlay.errors import BudgetExhausted
from tests.rig.provider import Answer
from tests.sdks.ways import HELLO, POLICY, charges

CONTENT = json.dumps(HELLO).encode()
JSON = {"content-type": "application/json"}


async def pieces():
    yield CONTENT[:9]
    yield CONTENT[9:]


@pytest.mark.parametrize("path", ["/v1/messages", "/api/responses", "/orders"])
async def test_other_traffic_is_untouched(path, guarded, provider):
    guarded(POLICY, max_model_requests=0)
    url, text = provider.url + path, {"to": "+3161", "text": "Hi"}
    headers = {"baggage": "outlay.run=r"}

    httpx.post(url, json=text, headers=headers)
    requests.post(url, data=io.BytesIO(json.dumps(text).encode()), headers=headers)
    async with aiohttp.ClientSession(provider.url) as session:
        (await session.post(path, json=text, headers=headers)).release()

    arrived = [(request.body, request.headers["baggage"]) for request in provider.requests]
    assert arrived == [(text, "outlay.run=r")] * 3


async def test_a_body_is_read_in_whatever_form_it_is_given(guarded, provider):
    run = guarded(POLICY, max_cost=5)
    url = provider.url + "/v1/messages"

    httpx.post(url, content=iter([CONTENT]), headers=JSON)
    for body in (CONTENT.decode(), io.BytesIO(CONTENT), iter([CONTENT])):
        requests.post(url, data=body, headers=JSON)
    async with aiohttp.ClientSession() as session:
        for body in (CONTENT.decode(), io.BytesIO(CONTENT), pieces(), aiohttp.JsonPayload(HELLO)):
            await (await session.post(url, data=body, headers=JSON)).json()

    assert [request.body for request in provider.requests] == [HELLO] * 8
    assert charges(run) == [(7, False)] * 8


async def test_uploads_are_guarded(guarded, provider):
    run = guarded(max_model_requests=3)
    url, fields = provider.url + "/v1/audio/transcriptions", {"model": "gpt-4o-transcribe"}
    files = {"file": ("a.mp3", b"sound")}

    httpx.post(url, data=fields, files=files)
    requests.post(url, data=fields, files=files)
    async with aiohttp.ClientSession() as session:
        await (await session.post(url, data=fields | {"file": io.BytesIO(b"sound")})).read()
    with pytest.raises(BudgetExhausted):
        requests.post(url, data=fields, files=files)

    assert all(b"sound" in request.raw for request in provider.requests)
    assert charges(run) == [(7, False)] * 3


async def test_a_status_that_aiohttp_raises_is_still_a_rejection(guarded, provider):
    run = guarded(POLICY, max_cost=5)
    provider.script = Answer(status=429)

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        with pytest.raises(aiohttp.ClientResponseError):
            await session.post(provider.url + "/v1/messages", json=HELLO)

    spent = run.record()["spent"]
    assert (spent["model_requests"], spent["cost_nanos"]) == (1, 0)


async def test_closing_a_response_unread_charges_its_hold(guarded, provider):
    run = guarded(POLICY, max_cost=5)
    url, body = provider.url + "/v1/messages", HELLO | {"stream": True}

    with requests.post(url, json=body, stream=True) as first:
        assert first.ok
    async with aiohttp.ClientSession() as session, session.post(url, json=body) as second:
        assert second.ok

    assert charges(run) == [(100, True)] * 2


def test_a_request_signed_by_the_caller_is_never_rewritten(guarded, provider):
    guarded(POLICY, max_output_tokens=2000)
    url, signed = provider.url + "/v1/messages", {"authorization": "AWS4-HMAC-SHA256 Credential=x"}

    with pytest.raises(BudgetExhausted):
        httpx.post(url, json=HELLO | {"max_tokens": 8000}, headers=signed)

    assert not provider.requests


def test_each_of_urllib3s_own_retries_reserves(guarded, provider):
    run = guarded(POLICY, max_model_requests=2)
    provider.script = Answer(status=504)
    retry = requests.adapters.Retry(5, allowed_methods=None, status_forcelist=[504])

    with requests.Session() as session, pytest.raises(BudgetExhausted):
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        session.post(provider.url + "/v1/messages", json=HELLO)

    assert len(provider.requests) == 2
    assert charges(run) == [(100, True)] * 2


@pytest.mark.parametrize("preload", [True, False])
def test_urllib3_by_itself_is_guarded(preload, guarded, provider):
    run = guarded(POLICY, max_cost=5)
    provider.queue(Answer(status=429, headers={"retry-after": "0"}))
    retry = urllib3.Retry(1, allowed_methods=None)
    url = provider.url + "/v1/messages"

    response = urllib3.request("POST", url, json=HELLO, retries=retry, preload_content=preload)

    assert response.json()["content"][0]["text"] == "Hello there."
    spent = run.record()["spent"]
    assert (spent["model_requests"], spent["output_tokens"]) == (2, 7)
