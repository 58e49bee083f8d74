"""The scope follows work to other services, and to nobody else."""

import asyncio
import os
import subprocess
import sys
import urllib.request

import aiohttp
import httpx
import httpx2
import pytest
import requests
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.routing import Route

import outlay
from outlay.scopes import baggage
from tests.rig.programs import free_port
from tests.rig.trees import REQUEST, ask, requests_in
from tests.rig.web import under_uvicorn


async def by_aiohttp(url, headers):
    async with aiohttp.ClientSession() as client, client.get(url, headers=headers) as response:
        return await response.text()


async def by_async_httpx2(url, headers):
    async with httpx2.AsyncClient(follow_redirects=True, verify=False) as client:
        return (await client.get(url, headers=headers)).text


def by_urllib(url, headers):
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as response:
        return response.read().decode()


def by(library, **options):
    return lambda url, headers: library.get(url, headers=headers, **options).text


CLIENTS = {
    "httpx": by(httpx, follow_redirects=True, verify=False),
    "httpx2": by(httpx2, follow_redirects=True, verify=False),
    "httpx2-async": lambda *args: asyncio.run(by_async_httpx2(*args)),
    "requests": by(requests),
    "urllib": by_urllib,
    "aiohttp": lambda *args: asyncio.run(by_aiohttp(*args)),
}


@pytest.fixture(scope="module")
def services():
    """Two servers that say what baggage they got."""
    app = Starlette(
        routes=[
            Route(
                "/", lambda request: PlainTextResponse("|".join(request.headers.getlist("baggage")))
            ),
            Route("/go", lambda request: RedirectResponse(request.query_params["to"])),
        ]
    )
    with under_uvicorn(app) as listed, under_uvicorn(app) as unlisted:
        yield listed, unlisted


@pytest.mark.parametrize("client", CLIENTS)
def test_only_listed_hosts_get_the_scope_beside_the_programs_own_baggage(guarded, services, client):
    listed, unlisted = services
    guarded(f"propagate_to: ['{listed.removeprefix('http://')}']")
    get, headers = CLIENTS[client], {"baggage": "user=7, outlay.scope=stale"}
    with outlay.subagent("wörker, the; first"):
        ours, theirs = get(listed, headers).split(",")
        assert get(listed, {}) == ours
        assert get(unlisted, headers) == get(f"{listed}/go?to={unlisted}", headers) == "user=7"
        assert get(unlisted, {}) == ""
    assert theirs == "user=7"
    assert baggage.scopes_in(ours.removeprefix("outlay.scope="))[-1]["id"] == "wörker, the; first"


def test_a_provider_gets_no_id_even_if_every_host_is_listed(guarded, provider):
    guarded("propagate_to: ['*']")
    with outlay.thread("ticket"):
        ask(provider.url)
        url = provider.url + "/v1/chat/completions"
        requests.post(url, json=REQUEST, headers={"baggage": "outlay.scope=x"})
    assert [request.headers.get("baggage") for request in provider.requests] == [None, None]


def test_requests_go_on_when_the_sidecar_is_down(guarded, services, monkeypatch):
    guarded()
    monkeypatch.setenv("OUTLAY_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("OUTLAY_TIMEOUT", "0.1")
    assert by_urllib(services[0], {"baggage": "user=7"}) == "user=7"


def test_scopes_too_large_to_send_are_refused_and_deep_ones_fit():
    deep = [{"kind": "subagent", "id": f"w{n}", "limits": {"max_turns": n}} for n in range(64)]
    assert baggage.scopes_in(baggage.member_for(deep).partition("=")[2]) == tuple(deep)
    with pytest.raises(outlay.ConfigError, match="at most 4,096"):
        baggage.member_for([{"kind": "run", "id": os.urandom(100).hex()} for _ in range(64)])


@pytest.mark.parametrize("value", ["", "é", "AAAA", "x" * 5000, baggage.member_for([{}])[13:]])
def test_a_damaged_member_is_an_error_and_no_fresh_budget(value):
    with pytest.raises(outlay.ConfigError, match="damaged"):
        baggage.scopes_in(value)


CALLEE = """
import sys, outlay
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from tests.rig.trees import run_away
from tests.rig.web import under_uvicorn

def research(request):
    refusal = outlay.subagent("remote").call(run_away, sys.argv[1]).budget
    return PlainTextResponse(f"{refusal.scope} {refusal.budget}")

with under_uvicorn(Starlette(routes=[Route("/", research)])) as url:
    print(url, flush=True)
    sys.stdin.read()
"""


def test_a_trusting_service_spends_its_callers_budget(guarded, sidecar, provider, monkeypatch):
    policy = """
    run_boundary: trace
    trust_baggage: [outlay]
    propagate_to: [127.0.0.*]
    budgets: [{name: front, scope: run, match: {service.name: front}, max_model_requests: 3}]
    """
    command = [sys.executable, "-c", CALLEE, provider.url]
    env = os.environ | sidecar(policy).env | {"OTEL_SERVICE_NAME": "back"}
    with subprocess.Popen(command, env=env, stdin=-1, stdout=-1, text=True) as callee:
        monkeypatch.setenv("OTEL_SERVICE_NAME", "front")
        ledger = guarded(policy, run_id=None)
        url = callee.stdout.readline().strip()
        with outlay.run("job"):
            ask(provider.url)
            assert httpx2.get(url, timeout=60).text == "ancestor front"
    assert (requests_in(ledger.record("job")), provider.calls) == ({"remote": 2}, 3)


@pytest.mark.parametrize("client", CLIENTS)
def test_with_no_host_listed_a_request_is_left_alone(client, guarded, services, monkeypatch):
    guarded()
    outlay.remaining()  # by which the process learns the policy's rules
    monkeypatch.setattr("outlay.hooks.context.clients._baggage_for", pytest.fail)
    assert CLIENTS[client](services[0], {}) == ""
