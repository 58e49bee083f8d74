"""Clients whose transport is not the usual one."""

from dataclasses import replace

import anthropic
import httpx2
import openai
import pytest
from openai.auth import x509_workload_identity

from outlay.errors import BudgetExhausted
from tests.rig.provider import Answer
from tests.sdks.ways import ANSWER, HELLO, POLICY, charges


def test_a_call_with_an_x509_identity_is_charged_once(guarded, provider):
    run = guarded(POLICY, max_model_requests=1)
    loopback = httpx2.HTTPTransport()

    def in_place_of_tls(request):
        if request.url.path == "/oauth/token":
            token = {"access_token": "token", "token_type": "Bearer", "expires_in": 3600}
            return httpx2.Response(200, json=token)
        url = provider.url + request.url.path
        return loopback.handle_request(httpx2.Request("POST", url, content=request.read()))

    identity = x509_workload_identity(identity_provider_id="idp", service_account_id="account")
    http = httpx2.Client(transport=httpx2.MockTransport(in_place_of_tls), trust_env=False)
    with loopback, openai.OpenAI(workload_identity=identity, http_client=http) as client:
        assert all(chunk.choices for chunk in client.chat.completions.create(**HELLO, stream=True))
        with pytest.raises(BudgetExhausted):
            client.chat.completions.create(**HELLO)

    assert (provider.calls, charges(run)) == (1, [(7, False)])


class Retrying(httpx2.HTTPTransport):
    def handle_request(self, request):
        while (response := super().handle_request(request)).is_error:
            response.close()
        return response


def test_each_repeat_of_a_retrying_transport_reserves(guarded, provider):
    run = guarded(POLICY, max_model_requests=5)
    http = httpx2.Client(transport=Retrying())

    with anthropic.Anthropic(base_url=provider.url, api_key="key", http_client=http) as client:
        provider.queue(Answer(status=504), Answer(status=429))
        client.messages.create(**HELLO)
        provider.script = Answer(status=429)
        with pytest.raises(BudgetExhausted):
            client.messages.create(**HELLO)

    spent = run.record()["spent"]
    assert len(provider.requests) == spent["model_requests"] == 5
    assert spent["output_tokens"] == 100 + 7


def test_a_repeat_is_rewritten_from_the_callers_own_body(guarded, provider):
    guarded(POLICY, max_output_tokens=2000)
    provider.queue(Answer(status=429), replace(ANSWER, output_tokens=5000))

    # If the repeat took the lowered limit for the caller's own, the cut would not be a refusal.
    with httpx2.Client(transport=Retrying()) as http, pytest.raises(BudgetExhausted):
        http.post(provider.url + "/v1/chat/completions", json=HELLO | {"max_tokens": 8000})

    first, repeat = provider.requests
    assert repeat.body == first.body == HELLO | {"max_tokens": 2000}
