"""Unchanged servers: a run for each request, and what is believed of a caller."""

import asyncio
import types
from concurrent.futures import ThreadPoolExecutor

import django
import flask
import httpx2
import pytest
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route

import outlay
from outlay.scopes.baggage import member_for
from tests.rig.trees import ask, finished_runs, refusal_of, requests_in, run_away
from tests.rig.web import under_hypercorn, under_uvicorn, under_werkzeug

POLICY = """
run_boundary: trace
trust_baggage: [tenant]
budgets:
  - {name: request, scope: run, max_model_requests: 2}
  - {name: tenant, scope: standing, by: [tenant], max_model_requests: 5}
"""


def bare_asgi(work):
    async def app(scope, receive, send):
        if scope["type"] == "http":
            text = await asyncio.get_running_loop().run_in_executor(None, work)
            await PlainTextResponse(text)(scope, receive, send)

    return app


def starlette(work):
    return Starlette(routes=[Route("/", lambda _: PlainTextResponse(work()))])


def later(work):
    yield ""
    yield work()


def starlette_stream(work):
    return Starlette(routes=[Route("/", lambda _: StreamingResponse(later(work)))])


def flask_stream(work):
    app = flask.Flask("app")
    app.get("/")(lambda: later(work))
    return app


def django_site(work):
    urls = types.ModuleType("urls")
    urls.urlpatterns = [path("", lambda _: HttpResponse(work()))]
    if not settings.configured:
        settings.configure(ALLOWED_HOSTS=["*"], SECRET_KEY="test", LOGGING_CONFIG=None)
        django.setup()
    settings.ROOT_URLCONF = urls


SERVERS = {
    "uvicorn": lambda work: under_uvicorn(bare_asgi(work)),
    "hypercorn": lambda work: under_hypercorn(bare_asgi(work)),
    "starlette": lambda work: under_uvicorn(starlette(work)),
    "starlette-stream": lambda work: under_uvicorn(starlette_stream(work)),
    "opentelemetry": lambda work: under_uvicorn(OpenTelemetryMiddleware(starlette(work))),
    "flask-stream": lambda work: under_werkzeug(flask_stream(work)),
    "django-asgi": lambda work: django_site(work) or under_uvicorn(get_asgi_application()),
    "django-wsgi": lambda work: django_site(work) or under_werkzeug(get_wsgi_application()),
}


@pytest.fixture
def work(provider):
    return lambda: refusal_of(run_away, provider.url).budget


@pytest.mark.parametrize("server", SERVERS)
def test_each_request_has_its_own_cap_and_all_have_their_tenants(
    guarded, spans, provider, work, server
):
    ledger = guarded(POLICY, run_id=None)
    tenants = ["acme", "acme", "acme", "other"]
    with SERVERS[server](work) as url, httpx2.Client() as client:
        stops = [client.get(url, headers={"baggage": f"a=b, tenant={t};p=1"}).text for t in tenants]
    assert (stops, provider.calls) == (["request", "request", "tenant", "request"], 7)
    runs = finished_runs(ledger, 4)
    assert [run["spent"]["model_requests"] for run in runs] == [2, 2, 1, 2]
    assert [run["attributes"]["tenant"] for run in runs] == tenants
    assert all(run["ended_at"] and run["spent"]["turns"] == 1 for run in runs)


def test_concurrent_requests_under_a_run_around_the_process(guarded, provider, work):
    ledger = guarded(POLICY.replace("requests: 5", "requests: 15"))
    with (
        SERVERS["starlette"](work) as url,
        httpx2.Client() as client,
        ThreadPoolExecutor(10) as pool,
    ):
        list(pool.map(lambda _: client.get(url, headers={"baggage": "tenant=a"}), range(10)))
    spent = requests_in(ledger.record()).values()
    assert (len(spent), max(spent), sum(spent), provider.calls) == (10, 2, 15, 15)


def test_a_request_that_spends_nothing_makes_no_run(guarded):
    ledger = guarded(POLICY, run_id=None)
    with SERVERS["starlette"](lambda: "healthy") as url:
        assert httpx2.get(url).text == "healthy"
    assert ledger.admin.get("/v1/runs").json()["runs"] == []


@pytest.mark.parametrize("server", ["starlette", "django-wsgi"])
def test_a_request_that_crashes_is_a_failed_run(guarded, provider, server):
    ledger = guarded(POLICY, run_id=None)
    with SERVERS[server](lambda: ask(provider.url) / 2) as url:
        assert httpx2.get(url).status_code == 500
    assert finished_runs(ledger, 1)[0]["status"] == "failed"


def test_a_caller_cannot_name_a_run_a_scope_or_an_attribute(guarded, spans, provider):
    ledger = guarded(POLICY.replace("[tenant]\n", "[]\n", 1), run_id=None)
    with SERVERS["opentelemetry"](lambda: ask(provider.url)) as url:
        httpx2.get(url)
        [victim] = finished_runs(ledger, 1)
        assert victim["id"] in {f"{s.context.trace_id:032x}" for s in spans.get_finished_spans()}
        forged = {
            "traceparent": f"00-{victim['id']}-{'1' * 16}-01",
            "baggage": "tenant=other," + member_for([{"kind": "run", "id": victim["id"]}]),
        }
        httpx2.get(url, headers=forged), httpx2.get(url, headers=forged)
    runs = finished_runs(ledger, 3)
    assert [(run["spent"]["model_requests"], run["attributes"]) for run in runs] == [(1, {})] * 3


def test_the_programs_own_baggage_overrides_the_callers(guarded, provider):
    def authenticated():
        token = context.attach(baggage.set_baggage("tenant", "verified"))
        with outlay.thread("ticket"), outlay.run("job"):
            ask(provider.url)
        context.detach(token)
        return ""

    ledger = guarded(POLICY, run_id=None)
    with SERVERS["starlette"](authenticated) as url:
        httpx2.get(url, headers={"baggage": "tenant=claimed"})
    assert [run["id"] for run in finished_runs(ledger, 1)] == ["job"]
    counters = ledger.admin.get("/v1/budgets").json()["budgets"]
    assert [counter["by"] for counter in counters] == [{"tenant": "verified"}]


def test_a_trusted_tenant_counts_without_a_run_per_request(guarded, provider, work):
    guarded(POLICY.replace("trace", "process").replace("requests: 2", "requests: 50"), run_id=None)
    with SERVERS["starlette"](work) as url:
        stops = [httpx2.get(url, headers={"baggage": f"tenant={t}"}).text for t in "ab"]
    assert stops == ["tenant"] * 2
    assert provider.calls == 10


def test_a_message_from_a_queue_is_a_run_that_its_sender_cannot_choose(guarded, spans, provider):
    ledger = guarded(POLICY, run_id=None)
    tracer = trace.get_tracer("worker")
    message = {"traceparent": f"00-{'a' * 32}-{'1' * 16}-01", "baggage": "tenant=acme"}
    for _ in range(2):
        token = context.attach(propagate.extract(message))
        with tracer.start_as_current_span("consume"):
            ask(provider.url)
            with tracer.start_as_current_span("step"):
                refusal = refusal_of(run_away, provider.url)
        context.detach(token)
        assert refusal.run_id.startswith("a" * 32 + "-")
        assert ledger.record(refusal.run_id)["attributes"] == {"tenant": "acme"}
    assert provider.calls == 4


def test_calls_outside_any_trace_share_the_processs_run(guarded, spans, provider):
    guarded(POLICY, run_id=None)
    tracer = trace.get_tracer("an SDK")
    with outlay.thread("ticket"):
        ask(provider.url)
    with tracer.start_as_current_span("messages.create", kind=trace.SpanKind.CLIENT):
        ask(provider.url)
    assert refusal_of(ask, provider.url).budget == "request"


def test_a_requests_run_has_the_tenant_though_a_thread_was_opened_first(guarded, provider, work):
    guarded(POLICY + "  - {name: trial, scope: run, match: {tenant: new}, max_model_requests: 1}")
    with SERVERS["starlette"](lambda: outlay.thread("ticket").call(work).value) as url:
        assert httpx2.get(url, headers={"baggage": "tenant=new"}).text == "trial"


def test_a_connection_keeps_no_scope_from_its_last_request(guarded, provider):
    async def upload(request):
        with outlay.run():
            await request.body()
            ask(provider.url)
        return PlainTextResponse("")

    ledger = guarded(run_id=None)
    app = Starlette(routes=[Route("/", upload, methods=["POST"])])
    with under_uvicorn(app) as url, httpx2.Client() as client:
        for _ in range(3):
            client.post(url, content=b"x" * 1_000_000)
    assert [run["children"] for run in finished_runs(ledger, 3)] == [[]] * 3
