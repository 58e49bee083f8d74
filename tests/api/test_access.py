import httpx2
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from outlay_sidecar.api.endpoints import ENDPOINTS


def status(sidecar, endpoint, **headers):
    path = endpoint.path.replace("{id}", "x")
    request = httpx2.Request(endpoint.method, sidecar.url + path, json={}, headers=headers)
    return sidecar.agent.send(request).status_code


def stream_status(sidecar, **headers):
    try:
        url = sidecar.url.replace("http", "ws") + "/v1/stream"
        with connect(url, additional_headers=headers, proxy=None):
            return 101
    except InvalidStatus as refused:
        return refused.response.status_code


def test_every_route_refuses_a_missing_or_wrong_token(sidecar):
    locked = sidecar(token="agent-token")
    for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Basic agent-token"}):
        assert {status(locked, endpoint, **headers) for endpoint in ENDPOINTS} == {401}
        assert stream_status(locked, **headers) == 401
    assert stream_status(locked, authorization="Bearer agent-token") == 101


def test_an_agents_token_reads_no_runs_and_raises_no_caps(sidecar):
    locked = sidecar(token="agent-token")
    for endpoint in ENDPOINTS:
        refused = status(locked, endpoint, authorization="Bearer agent-token") == 403
        assert refused == (endpoint.role != "agent"), endpoint.path


def test_with_no_tokens_anyone_local_may_read_but_nobody_may_raise_a_cap(sidecar):
    plain = sidecar(admin_token=None)
    for endpoint in ENDPOINTS:
        refused = status(plain, endpoint, authorization="Bearer") in (401, 403)
        assert refused == (endpoint.role == "admin"), endpoint.path


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://localhost:3000"},
        {"sec-fetch-site": "cross-site"},
        {"host": "rebound.test"},
    ],
)
def test_a_web_page_cannot_drive_a_loopback_sidecar(sidecar, headers):
    plain = sidecar(admin_token=None)
    assert {status(plain, endpoint, **headers) for endpoint in ENDPOINTS} == {403}
    assert plain.agent.get("/metrics", headers=headers).status_code == 403
    if "host" not in headers:
        assert stream_status(plain, **headers) == 403


def test_probes_need_no_token(sidecar):
    locked = sidecar(token="agent-token")
    for path in ("/healthz", "/readyz", "/metrics", "/openapi.json"):
        assert httpx2.get(locked.url + path).status_code == 200
