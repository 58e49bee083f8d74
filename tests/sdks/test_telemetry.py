"""What a call's span says, and what never leaves the agent."""

from dataclasses import replace

import httpx2
import pytest
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from outlay.client.connection import Connection
from outlay.errors import BudgetExhausted
from tests.rig.provider import Answer
from tests.sdks.ways import ANSWER, AWS, COST_NANOS, HELLO, KEY, POLICY, ask


def outlays(spans):
    return [s for s in spans.get_finished_spans() if s.instrumentation_scope.name == "outlay"]


def test_a_call_has_a_span_in_the_agents_trace(guarded, gpt, spans):
    run = guarded(POLICY, max_cost=5)

    with trace.get_tracer("agent").start_as_current_span("step") as step:
        reply = gpt.chat.completions.create(**HELLO)

    [span] = outlays(spans)
    assert (span.name, span.parent.span_id) == ("chat house", step.context.span_id)
    assert span.end_time <= step.end_time
    assert span.attributes["outlay.hold.cost_nanos"] >= 100_000_000
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "house",
        "gen_ai.request.max_tokens": 100,
        "gen_ai.response.id": reply.id,
        "gen_ai.response.finish_reasons": ("stop",),
        "server.address": "127.0.0.1",
        "outlay.run.id": run.run_id,
        "outlay.decision": "granted",
        "outlay.outcome": "settled",
        "outlay.usage.input_tokens": 3,
        "outlay.usage.output_tokens": 7,
        "outlay.cost_nanos": COST_NANOS,
    }.items() <= span.attributes.items()


def test_usage_is_under_the_standard_names_only_if_asked(guarded, claude, spans, monkeypatch):
    guarded(POLICY, max_cost=5)

    claude.messages.create(**HELLO)
    monkeypatch.setenv("OUTLAY_SPAN_USAGE", "true")
    claude.messages.create(**HELLO)

    reported = [span.attributes.get("gen_ai.usage.output_tokens") for span in outlays(spans)]
    assert reported == [None, 7]


def test_a_refusal_has_a_span(guarded, gpt, spans):
    guarded(POLICY, max_model_requests=0)

    with pytest.raises(BudgetExhausted):
        gpt.chat.completions.create(**HELLO)

    [span] = outlays(spans)
    assert span.status.status_code is trace.StatusCode.ERROR
    assert span.attributes["outlay.decision"] == "budget_exhausted"
    assert span.attributes["outlay.budget.limit"] == "max_model_requests"


@pytest.mark.parametrize("flush", ["force_flush", "shutdown"])
@pytest.mark.parametrize("flushed", ["provider", "processor"])
def test_a_flush_right_after_a_call_exports_its_span(guarded, gpt, monkeypatch, flushed, flush):
    guarded(POLICY, max_cost=5)
    exported, exporter = [], SpanExporter()
    exporter.export = exported.extend
    tracing = {"provider": TracerProvider(), "processor": BatchSpanProcessor(exporter)}
    tracing["provider"].add_span_processor(tracing["processor"])
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracing["provider"])

    gpt.chat.completions.create(**HELLO)
    getattr(tracing[flushed], flush)()

    assert [span.attributes["outlay.cost_nanos"] for span in exported] == [COST_NANOS]


def test_a_span_whose_cost_never_comes_ends_without_it(guarded, gpt, spans, monkeypatch):
    monkeypatch.setenv("OUTLAY_TIMEOUT", "2")
    run = guarded(POLICY, max_cost=5)
    stream = gpt.chat.completions.create(**HELLO, stream=True)
    run.stop()

    list(stream)

    [span] = outlays(spans)
    assert span.attributes["outlay.usage.output_tokens"] == 7
    assert "outlay.cost_nanos" not in span.attributes


def test_no_content_or_key_reaches_the_sidecar_redis_or_a_span(
    guarded, provider, spans, redis_server, monkeypatch
):
    secret, sent, send = "s3cr3t", [], Connection.send
    monkeypatch.setattr(Connection, "send", lambda *args: (sent.append(args[1]), send(*args))[1])
    monkeypatch.setitem(AWS, "key", secret)
    said = replace(ANSWER, text=f"A {secret} reply")
    ways = ["chat-stream", "responses", "messages", "gemini", "converse-stream", "invoke"]
    redis_server.client.config_set("rdbcompression", "no")

    run = guarded(POLICY + "tools: {write: [send]}", max_output_tokens=2000, max_writes=99)
    for way in ways:
        provider.queue(
            Answer(status=404), said, replace(said, tool_calls=[("send", {"a": secret})])
        )
        with pytest.raises(Exception, match="404"):
            ask(way, provider.url, prompt=secret)
        for _ in range(2):
            ask(way, provider.url, prompt=f"A {secret} prompt", tools=["send"])
    provider.script = replace(said, output_tokens=5000)
    for _ in ("cut", "refused"):
        with pytest.raises(BudgetExhausted):
            ask("chat", provider.url, limit=8000, prompt=secret)

    run.record()
    ours = "".join(span.to_json() for span in outlays(spans)).encode()
    store = redis_server.client
    stored = b"".join(
        store.execute_command("DUMP", key, NEVER_DECODE=True) for key in store.scan_iter()
    )
    for seen in (b"".join(sent), ours, stored):
        assert b"house" in seen
        assert secret.encode() not in seen
        assert KEY.encode() not in seen
    assert any(KEY in str(request.headers) for request in provider.requests)


@pytest.fixture
def in_baggage():
    members = baggage.set_baggage("outlay.run", "r", baggage.set_baggage("user", "ann"))
    token = context.attach(members)
    yield
    context.detach(token)


@pytest.mark.usefixtures("in_baggage")
def test_baggage_injected_beneath_the_guard_lacks_outlays(guarded, provider, gpt, monkeypatch):
    guarded(POLICY, max_cost=5)
    handle = httpx2.HTTPTransport.handle_request

    def instrumented(transport, request):
        propagate.inject(request.headers)
        return handle(transport, request)

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", instrumented)
    gpt.chat.completions.create(**HELLO)
    gpt.models.list()

    assert [request.headers["baggage"] for request in provider.requests] == ["user=ann"] * 2
    assert baggage.get_baggage("outlay.run") == "r"


def test_baggage_injected_above_the_guard_lacks_outlays(guarded, provider, claude):
    guarded(POLICY, max_cost=5)

    claude.messages.create(**HELLO, extra_headers={"baggage": "outlay.run=r, user=ann"})
    httpx2.post(provider.url + "/v1/messages", json=HELLO, headers={"baggage": "outlay.run=r"})

    assert [request.headers.get("baggage") for request in provider.requests] == ["user=ann", None]
