"""Hooks each HTTP client where a request is written.

That is below OpenTelemetry's instrumentation, which would overwrite the header, and below
redirects, so that each hop is judged by its own host.
"""

from __future__ import annotations

import os

from outlay.hooks.context.wrapping import as_async, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install_for_httpcore(httpcore: Any) -> None:
    """Beneath httpx and httpx2."""
    wrap(httpcore.ConnectionPool, "handle_request", _handle_request)
    wrap(httpcore.AsyncConnectionPool, "handle_async_request", _handle_async_request, as_async)


def install_for_http_client(client: Any) -> None:
    """Beneath requests, urllib3 and urllib."""
    wrap(client.HTTPConnection, "endheaders", _end_headers)


def install_for_aiohttp(aiohttp: Any) -> None:
    wrap(aiohttp.ClientRequest, "send", _send, as_async)


def _handle_request(handle: Any, pool: Any, /, request: Any) -> Any:
    from outlay.modes import BLOCKING, run_blocking

    run_blocking(_add_to_httpcore(BLOCKING, request))
    return handle(pool, request)


async def _handle_async_request(handle: Any, pool: Any, /, request: Any) -> Any:
    from outlay.modes import ASYNC

    await _add_to_httpcore(ASYNC, request)
    return await handle(pool, request)


async def _add_to_httpcore(mode: Any, request: Any) -> None:
    from outlay.hooks.context.outbound import baggage_for

    url = request.url
    sent = [value.decode("latin-1") for name, value in request.headers if _is_baggage(name)]
    target = (request.method.decode(), url.host.decode(), url.port, url.target.decode("latin-1"))
    if (header := await baggage_for(mode, *target, sent)) is not None:
        request.headers = [pair for pair in request.headers if not _is_baggage(pair[0])]
        if header:
            request.headers.append((b"baggage", header.encode("latin-1")))


def _end_headers(end_headers: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    if connection._buffer and os.environ.get("OUTLAY_URL"):
        _add_to_http_client(connection)
    return end_headers(connection, *args, **kwargs)


def _add_to_http_client(connection: Any) -> None:
    from urllib.parse import urlsplit

    from outlay.hooks.context.outbound import baggage_for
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
    if (header := run_blocking(baggage_for(BLOCKING, method, host, port, path, sent))) is not None:
        connection._buffer[:] = [request_line, *others]
        if header:
            connection.putheader("baggage", header)


async def _send(send: Any, request: Any, /, *args: Any, **kwargs: Any) -> Any:
    from outlay.hooks.context.outbound import baggage_for
    from outlay.modes import ASYNC

    url, sent = request.url, request.headers.getall("baggage", [])
    header = await baggage_for(ASYNC, request.method, url.raw_host, url.port, url.raw_path, sent)
    if header is not None:
        request.headers.popall("baggage", None)
        if header:
            request.headers["baggage"] = header
    return await send(request, *args, **kwargs)


def _is_baggage(name: bytes) -> bool:
    return name.lower() == b"baggage"
