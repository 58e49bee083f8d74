"""What must hold however a model is called."""

import gc
import re
from dataclasses import replace

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from outlay.errors import BudgetExhausted, OutlayError
from outlay.formats.bounds.prompts import Prompt
from tests.rig.programs import free_port
from tests.rig.provider import Answer
from tests.sdks.ways import ANSWER, AWS, COST_NANOS, POLICY, STREAMS, WAYS, ask, charges

every_way = pytest.mark.parametrize("way", WAYS)


def assert_signature_holds(request, url):
    authorization = request.headers.get("authorization", "")
    if not authorization.startswith("AWS4"):
        return
    service, names, signature = re.search(
        r"/([\w-]+)/aws4_request, SignedHeaders=(\S+), Signature=(\w+)", authorization
    ).groups()
    headers = {name: request.headers[name] for name in names.split(";")}
    arrived = AWSRequest("POST", url + request.path, headers, request.raw)
    arrived.context["timestamp"] = request.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(AWS["key"], AWS["secret"]), service, AWS["region"])
    signed = signer.string_to_sign(arrived, signer.canonical_request(arrived))
    assert signer.signature(signed, arrived) == signature


@every_way
def test_a_call_is_charged_what_was_billed_and_the_next_is_refused(way, guarded, provider):
    run = guarded(POLICY, max_model_requests=1)
    provider.script = ANSWER

    assert ask(way, provider.url) == "Hello there."
    with pytest.raises(BudgetExhausted, match="max_model_requests"):
        ask(way, provider.url, retries=2)

    record = run.record()
    assert len(provider.requests) == 1
    assert_signature_holds(provider.requests[0], provider.url)
    assert (record["spent"]["input_tokens"], record["spent"]["output_tokens"]) == (3, 7)
    assert (record["spent"]["cost_nanos"], record["held"]["cost_nanos"]) == (COST_NANOS, 0)
    assert not record["upper_bound"]
    assert [row["event"] for row in record["audit"]].count("refused") == 1


@every_way
def test_a_reply_cut_by_the_lowered_limit_is_raised(way, guarded, provider):
    run = guarded(POLICY, max_output_tokens=2000)
    provider.script = replace(ANSWER, output_tokens=5000)
    heard = []

    with pytest.raises(BudgetExhausted) as raised:
        ask(way, provider.url, limit=8000, retries=2, heard=heard)

    assert (provider.calls, provider.output_tokens) == (1, 2000)
    assert_signature_holds(provider.requests[0], provider.url)
    assert "".join(heard) == ("Hello there." if way in STREAMS else "")
    assert raised.value.partial
    record = run.record()
    assert (record["spent"]["output_tokens"], record["upper_bound"]) == (2000, False)


@pytest.mark.parametrize("way", [name for name in WAYS if not name.startswith("plain")])
def test_each_retry_reserves_by_itself(way, guarded, provider, monkeypatch):
    monkeypatch.setattr("random.random", lambda: 0.001)  # botocore's wait before a retry
    run = guarded(POLICY, max_model_requests=3)
    provider.script = ANSWER

    provider.queue(Answer(status=500))
    assert ask(way, provider.url, retries=2) == "Hello there."
    provider.queue(Answer(status=429))
    with pytest.raises(BudgetExhausted):
        ask(way, provider.url, retries=2)

    spent = run.record()["spent"]
    assert len(provider.requests) == spent["model_requests"] == 3
    assert spent["cost_nanos"] == COST_NANOS


@pytest.mark.parametrize("way", [name for name in WAYS if not name.startswith("interactions")])
def test_only_a_request_that_never_connected_is_free(way, guarded, provider):
    run = guarded(POLICY, max_cost=5)

    with pytest.raises(Exception) as raised:
        ask(way, f"http://127.0.0.1:{free_port()}")
    assert not isinstance(raised.value, OutlayError)
    record = run.record()
    assert (record["spent"]["model_requests"], record["held"]["cost_nanos"]) == (0, 0)

    provider.script = replace(ANSWER, drop_after=0)
    with pytest.raises(Exception) as raised:
        ask(way, provider.url)
    assert not isinstance(raised.value, OutlayError)
    record = run.record()
    assert (record["spent"]["output_tokens"], record["upper_bound"]) == (100, True)


@every_way
def test_a_reply_that_breaks_off_is_charged_at_its_hold(way, guarded, provider):
    run = guarded(POLICY, max_cost=5)
    provider.script = replace(ANSWER, drop_after=1, report_usage=False)

    with pytest.raises(Exception) as raised:
        ask(way, provider.url)

    assert not isinstance(raised.value, OutlayError)
    record = run.record()
    assert (record["spent"]["output_tokens"], record["upper_bound"]) == (100 * provider.calls, True)


@pytest.mark.parametrize(
    "way", ["chat-aio", "messages-aio-stream", "gemini-aio", "plain-requests-stream"]
)
def test_a_compressed_reply_is_read_too(way, guarded, provider):
    run = guarded(POLICY, max_output_tokens=2007)
    provider.queue(replace(ANSWER, gzip=True), replace(ANSWER, gzip=True, output_tokens=5000))

    assert ask(way, provider.url) == "Hello there."
    with pytest.raises(BudgetExhausted):
        ask(way, provider.url, limit=8000)

    assert charges(run) == [(7, False), (2000, False)]


@pytest.mark.parametrize("way", ["chat", "responses", "messages", "gemini", "converse"])
def test_a_prompt_is_freed_without_the_garbage_collector(way, guarded, provider, request):
    guarded(POLICY, max_cost=5)
    provider.script = ANSWER
    gc.collect()
    gc.disable()
    request.addfinalizer(gc.enable)
    earlier = {each for each in gc.get_objects() if type(each) is Prompt}

    ask(way, provider.url)

    assert {each for each in gc.get_objects() if type(each) is Prompt} == earlier
