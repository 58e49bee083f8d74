"""Sends scopes as baggage to the hosts that the policy lists, and keeps them from all others.

Each HTTP client is hooked where a request is written. That is below OpenTelemetry's
instrumentation, which would overwrite the header, and below redirects, so that each hop is judged
by its own host.
"""

from __future__ import annotations

import os

from outlay.hooks.context import runtime_if_loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from outlay.hooks.patching import Patcher
    from outlay.modes import Mode


def install_httpcore(patcher: Patcher, httpcore: Any) -> None:
    """Beneath httpx and httpx2."""
    patcher.wrap(httpcore.ConnectionPool, "handle_request", _handle_request)
    patcher.wrap(httpcore.AsyncConnectionPool, "handle_async_request", _handle_async_request)


def install_http_client(patcher: Patcher, client: Any) -> None:
    """Beneath requests, urllib3 and urllib."""
    patcher.wrap(client.HTTPConnection, "endheaders", _end_headers)


def install_aiohttp(patcher: Patcher, aiohttp: Any) -> None:
    patcher.wrap(aiohttp.ClientRequest, "send", _send)


def _may_change(headers: Iterable[bytes]) -> bool:
    """Under a policy that lists no host, a request with no baggage needs no more than this test."""
    runtime = runtime_if_loaded()
    rules = runtime.client.known_rules if runtime else None
    return not rules or bool(rules["propagate_to"]) or b"baggage" in b" ".join(headers).lower()


def _handle_request(handle: Any, pool: Any, /, request: Any) -> Any:
    if _may_change(dict(request.headers)):
        from outlay.modes import BLOCKING, run_blocking

        run_blocking(_add_to_httpcore(BLOCKING, request))
    return handle(pool, request)


async def _handle_async_request(handle: Any, pool: Any, /, request: Any) -> Any:
    if _may_change(dict(request.headers)):
        from outlay.modes import ASYNC

        await _add_to_httpcore(ASYNC, request)
    return await handle(pool, request)


async def _add_to_httpcore(mode: Mode, request: Any) -> None:
    url = request.url
    sent = [value.decode("latin-1") for name, value in request.headers if _is_baggage(name)]
    target = (request.method.decode(), url.host.decode(), url.port, url.target.decode("latin-1"))
    if (header := await _baggage_for(mode, *target, sent)) is not None:
        request.headers = [pair for pair in request.headers if not _is_baggage(pair[0])]
        if header:
            request.headers.append((b"baggage", header.encode("latin-1")))


def _end_headers(end_headers: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    lines = connection._buffer
    if _may_change(lines) and lines and os.getenv("OUTLAY_URL"):
        _add_to_http_client(connection)
    return end_headers(connection, *args, **kwargs)


def _add_to_http_client(connection: Any) -> None:
    from urllib.parse import urlsplit

    from outlay.modes import BLOCKING, run_blocking

    request_line, *lines = connection._buffer
    method, path, *_ = request_line.decode("latin-1").split(" ")
    host = connection._tunnel_host or connection.host
    port = connection._tunnel_port or connection.port
    if path.startswith(("http://", "https://")):  # by way of a proxy
        url = urlsplit(path)
        host, port, path = url.hostname, url.port, url.path
    others = [line for line in lines if not _is_baggage(line.partition(b":")[0])]
    sent = [line.partition(b":")[2].decode("latin-1") for line in lines if line not in others]
    if (header := run_blocking(_baggage_for(BLOCKING, method, host, port, path, sent))) is not None:
        connection._buffer[:] = [request_line, *others]
        if header:
            connection.putheader("baggage", header)


async def _send(send: Any, request: Any, /, *args: Any, **kwargs: Any) -> Any:
    url, sent = request.url, request.headers.getall("baggage", [])
    if sent or _may_change(()):
        from outlay.modes import ASYNC

        target = (request.method, url.raw_host, url.port, url.raw_path)
        if (header := await _baggage_for(ASYNC, *target, sent)) is not None:
            request.headers.popall("baggage", None)
            if header:
                request.headers["baggage"] = header
    return await send(request, *args, **kwargs)


async def _baggage_for(
    mode: Mode, method: str, host: str, port: int | None, target: str, headers: list[str]
) -> str | None:
    """What to send in place of the request's `baggage` headers. None leaves them as they are."""
    from outlay.formats import routes
    from outlay.hooks.http.sending import attempt_under_way
    from outlay.runtime import runtime
    from outlay.scopes import baggage

    # `outlay show` and its like speak to the sidecar over HTTP, and they are not agents.
    is_sidecar = os.getenv("OUTLAY_URL", "").strip().rstrip("/").endswith(f"//{host}:{port}")
    is_exempt = is_sidecar or attempt_under_way()
    rules = None if is_exempt else await runtime.client.rules_if_reachable(mode)
    is_listed = rules and _is_listed(rules["propagate_to"], host, port)
    if rules and is_listed and not routes.recognise(method, host, target.partition("?")[0]):
        member = runtime.scopes.locate(rules).baggage_member(runtime.client.resource)
        return baggage.with_member(headers, member)
    # OpenTelemetry passes on whatever a caller sent, to any host.
    if any(baggage.MEMBER in header for header in headers):
        return baggage.with_member(headers, None)
    return None


def _is_listed(globs: list[str], host: str, port: int | None) -> bool:
    from fnmatch import fnmatchcase

    names = (host.lower(), f"{host.lower()}:{port}")
    return any(fnmatchcase(name, glob.lower()) for glob in globs for name in names)


def _is_baggage(name: bytes) -> bool:
    return name.lower() == b"baggage"
