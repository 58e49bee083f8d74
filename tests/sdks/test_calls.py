"""Refusals, failures, background responses, the token counter and the other endpoints."""

import copy
from dataclasses import replace

import anthropic
import openai
import pytest

import outlay
from outlay import hooks
from outlay.errors import BudgetExhausted, BudgetUnenforceable, SidecarUnavailable
from tests.rig.provider import Answer
from tests.sdks.ways import ANSWER, CLAUDE, HELLO, POLICY, Call, ask, bedrock_client, charges


def test_an_allowed_request_arrives_as_it_would_without_outlay(guarded, provider, gpt):
    gpt.chat.completions.create(**HELLO)
    guarded(POLICY, max_cost=5)
    gpt.chat.completions.create(**HELLO)

    bare, with_outlay = provider.requests
    assert with_outlay == bare


def test_instrumenting_twice_in_nested_scopes_charges_once(guarded, gpt, spans):
    from outlay.instrumentor import OutlayInstrumentor

    run = guarded(POLICY, max_cost=5)
    hooks.activate()
    OutlayInstrumentor().instrument()
    with outlay.thread("ticket", max_cost=2), outlay.subagent("helper", max_cost=1):
        gpt.chat.completions.create(**HELLO)

    assert run.record()["spent"]["output_tokens"] == 7
    counted = [span.attributes.get("outlay.usage.output_tokens") for span in spans._finished_spans]
    assert list(filter(None, counted)) == [7]


def test_a_model_without_a_price_is_not_free(guarded, provider, gpt):
    unknown = HELLO | {"model": "my-deployment"}
    guarded(max_cost=5)
    with pytest.raises(BudgetUnenforceable, match=r"my-deployment.*like"):
        gpt.chat.completions.create(**unknown)
    assert not provider.requests

    guarded(max_model_requests=1)
    gpt.chat.completions.create(**unknown)
    with pytest.raises(BudgetExhausted):
        gpt.chat.completions.create(**unknown)
    assert provider.calls == 1


def test_a_refusal_is_no_error_that_anything_retries(guarded, provider, gpt, claude):
    run = guarded(POLICY, max_cost=0)
    clients = gpt.with_options(max_retries=2).chat.completions, claude.copy(max_retries=2).messages

    for client in clients:
        with pytest.raises(BudgetExhausted) as raised:
            client.create(**HELLO)
        assert not isinstance(raised.value, openai.OpenAIError | anthropic.AnthropicError)
        assert raised.value.__cause__ is raised.value.__context__ is None

    assert [(row["event"], row["count"]) for row in run.record()["audit"]] == [("refused", 2)]
    assert not provider.requests


@pytest.mark.parametrize(
    "way", ["chat", "messages-aio", "gemini-aio", "converse", "plain-requests"]
)
def test_with_the_sidecar_down_nothing_is_sent(way, guarded, provider, monkeypatch):
    monkeypatch.setenv("OUTLAY_TIMEOUT", "0.2")
    guarded(POLICY, max_cost=5).stop()

    with pytest.raises(SidecarUnavailable):
        ask(way, provider.url, retries=2)

    assert not provider.requests


@pytest.mark.parametrize(
    ("status", "is_charged"),
    [(status, False) for status in (400, 401, 429, 500, 503, 529)]
    + [(status, True) for status in (408, 502, 504, 524)],
)
def test_a_failure_is_free_only_if_the_provider_says_so(status, is_charged, guarded, provider, gpt):
    run = guarded(POLICY, max_cost=5)
    provider.script = Answer(status=status)

    with pytest.raises(openai.APIStatusError, match=f"The provider answered {status}"):
        gpt.chat.completions.create(**HELLO)

    record = run.record()
    assert (record["spent"]["model_requests"], record["held"]["cost_nanos"]) == (1, 0)
    assert (record["spent"]["output_tokens"], record["upper_bound"]) == (
        100 * is_charged,
        is_charged,
    )


def test_a_timeout_and_a_reply_without_usage_are_charged_at_their_holds(guarded, provider, gpt):
    run = guarded(POLICY, max_cost=5)
    provider.queue(replace(ANSWER, report_usage=False), replace(ANSWER, delay=2))

    gpt.chat.completions.create(**HELLO)
    with pytest.raises(openai.APITimeoutError):
        gpt.chat.completions.create(**HELLO, timeout=openai.Timeout(30, read=0.05))

    assert charges(run) == [(100, True)] * 2


def test_a_limit_in_extra_body_is_lowered_and_the_callers_body_is_kept(guarded, provider, gpt):
    guarded(POLICY, max_output_tokens=2000)
    asked = HELLO | {"extra_body": {"max_tokens": 8000}}
    before = copy.deepcopy(asked)

    gpt.chat.completions.create(**asked)

    assert provider.requests[0].body == HELLO | {"max_tokens": 2000}
    assert asked == before


@pytest.mark.parametrize("by_sdk", [True, False])
def test_a_background_response_settles_once_when_it_is_fetched(by_sdk, guarded, provider, gpt):
    import httpx

    run = guarded(POLICY, max_cost=5)
    asked = {"model": "house", "input": "Hi", "background": True, "max_output_tokens": 100}
    url = provider.url + "/v1/responses"

    if by_sdk:
        queued = gpt.responses.create(**asked).id
    else:
        queued = httpx.post(url, json=asked).json()["id"]
    assert charges(run) == [(100, True)]
    for _ in range(2):
        gpt.responses.retrieve(queued) if by_sdk else httpx.get(f"{url}/{queued}")

    record = run.record()
    assert (record["spent"]["output_tokens"], record["spent"]["model_requests"]) == (7, 1)
    assert [row["event"] for row in record["audit"]] == ["model_call", "corrected"]


@pytest.mark.parametrize(
    "way",
    [
        *("responses", "messages", "messages-vertex", "messages-bedrock"),
        *("converse", "invoke-aio", "gemini-stream", "gemini-aio"),
    ],
)
def test_the_token_counter_is_asked_only_before_a_refusal(way, guarded, provider):
    guarded(POLICY, max_input_tokens=20_000)

    ask(way, provider.url)
    assert len(provider.requests) == 1
    assert ask(way, provider.url, prompt="word " * 8_000) == "Hello there."
    assert (len(provider.requests), provider.calls) == (3, 2)
    with pytest.raises(BudgetExhausted):
        ask(way, provider.url, prompt="long " * 19_000)
    assert provider.calls == 2


def test_a_models_arn_keeps_its_encoding_when_tokens_are_counted():
    from outlay.hooks.http.urllib3 import Urllib3Attempt

    attempt = Urllib3Attempt.__new__(Urllib3Attempt)
    attempt.url = "https://host/model/arn%3Aaws%2Fname/converse?alt=sse&key=1"

    counter = attempt.url_for("/model/arn:aws/name/count-tokens")

    assert counter == "https://host/model/arn%3Aaws%2Fname/count-tokens?key=1"


OTHER_ENDPOINTS = {
    "embeddings": lambda gpt: gpt.embeddings.create(model="text-embedding-3-small", input="Hi"),
    "completions": lambda gpt: list(
        gpt.completions.create(model="house", prompt="Hi", stream=True)
    ),
    "images": lambda gpt: gpt.images.generate(model="gpt-image-1", prompt="A cat"),
    "image edits": lambda gpt: gpt.images.edit(model="gpt-image-1", prompt="A hat", image=b"png"),
    "transcriptions": lambda gpt: gpt.audio.transcriptions.create(
        model="gpt-4o-transcribe", file=("a.mp3", b"sound" * 100)
    ),
}


@pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning")  # the completions endpoint
@pytest.mark.parametrize("endpoint", OTHER_ENDPOINTS)
def test_other_endpoints_are_metered(endpoint, guarded, provider, gpt):
    run = guarded(POLICY, max_model_requests=1)

    OTHER_ENDPOINTS[endpoint](gpt)
    with pytest.raises(BudgetExhausted):
        OTHER_ENDPOINTS[endpoint](gpt)

    record = run.record()
    assert record["spent"]["input_tokens"] == provider.input_tokens == 3
    assert record["spent"]["output_tokens"] == provider.output_tokens
    assert (record["spent"]["cost_nanos"] > 0, record["upper_bound"]) == (True, False)


def test_speech_is_charged_by_its_text_and_arrives_whole(guarded, gpt):
    run = guarded(max_cost=5)

    sound = gpt.audio.speech.create(model="tts-1", voice="alloy", input="x" * 1000)

    assert sound.content == b"\xff\xfbsound" * 64
    record = run.record()
    assert (record["spent"]["cost_nanos"], record["upper_bound"]) == (15_000_000, False)


def test_free_endpoints_pass_and_a_batch_does_not(guarded, provider, gpt, claude):
    guarded(POLICY, max_cost=0)

    gpt.models.list()
    gpt.files.create(file=b"{}", purpose="batch")
    claude.messages.count_tokens(model="house", messages=HELLO["messages"])
    assert len(provider.requests) == 3

    guarded(POLICY, max_cost=5)
    with pytest.raises(BudgetUnenforceable, match="a batch"):
        gpt.batches.create(input_file_id="f", endpoint="/v1/responses", completion_window="24h")
    assert len(provider.requests) == 3


async def test_other_aws_services_pass(guarded, provider):
    guarded(POLICY, max_model_requests=0)
    call = Call(provider.url, 1, "", (), 0)

    async with bedrock_client(call, service="sagemaker-runtime") as client:
        client.invoke_endpoint(EndpointName=CLAUDE.replace(".", "-"), Body=b"{}")

    assert len(provider.requests) == 1


def test_anthropics_middleware_sees_the_refusal_itself(guarded, provider):
    guarded(POLICY, max_cost=0)
    seen = []

    def middleware(request, call_next):
        try:
            return call_next(request)
        except Exception as error:
            seen.append(type(error))
            raise

    client = anthropic.Anthropic(base_url=provider.url, api_key="key", middleware=[middleware])
    with client, pytest.raises(BudgetExhausted):
        client.messages.create(**HELLO)

    assert seen == [BudgetExhausted]


@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_on_a_later_hop_of_an_interaction_is_itself(stream, guarded, provider):
    guarded(POLICY, max_model_requests=1)
    hop = {"id": "int_1", "status": "requires_continuation", "continuation_token": "dG9rZW4="}
    events = [{"event_type": "interaction.completed", "interaction": hop}]
    provider.script = Answer(events=events) if stream else Answer(json=hop)

    with pytest.raises(BudgetExhausted):
        ask("interactions-aio-stream" if stream else "interactions", provider.url)

    assert len(provider.requests) == 1
