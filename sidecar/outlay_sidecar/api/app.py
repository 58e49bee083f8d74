"""The Starlette application."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
from msgspec import json
from starlette.applications import Starlette
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from outlay.protocol import MAX_MESSAGE_BYTES
from outlay_sidecar.api.access import Access
from outlay_sidecar.api.endpoints import ENDPOINTS, Endpoint
from outlay_sidecar.api.openapi import STATUS_OF_PROBLEM, openapi
from outlay_sidecar.api.stream import serve_websocket
from outlay_sidecar.schema.messages import Done, Problem, Rejected
from outlay_sidecar.service.core import Service
from outlay_sidecar.service.dispatch import PROBLEMS, attempt, problem_for

MAX_BUFFERED_BYTES = 32 << 20  # over all requests in progress

Scrape = Callable[[], Awaitable[bytes]]

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class _AnyText(PathConvertor):
    """Ids are users' text, and may hold slashes and line breaks."""

    regex = r"[\s\S]+"


register_url_convertor("any_text", _AnyText())


def _respond(reply: object) -> Response:
    status = STATUS_OF_PROBLEM[reply.error] if isinstance(reply, Problem) else 200
    headers = {"www-authenticate": "Bearer"} if status == 401 else None
    return Response(json.encode(reply), status, headers, "application/json")


async def _respond_to_error(_: HTTPConnection, error: Exception) -> Response:
    return _respond(problem_for(error))


class _Api:
    def __init__(self, service: Service, access: Access, scrape: Scrape) -> None:
        self._service = service
        self._access = access
        self._scrape = scrape
        self._buffered_bytes = 0

    async def call(self, endpoint: Endpoint, request: Request) -> Response:
        self._access.require(endpoint.role, request)
        arguments: list[Any] = list(request.path_params.values())
        body = bytearray()
        try:
            if endpoint.takes and endpoint.method == "GET":
                query = dict(request.query_params)
                arguments.append(msgspec.convert(query, endpoint.takes, strict=False))
            elif endpoint.takes:
                await self._read_body(request, body)
                arguments.append(json.decode(bytes(body), type=endpoint.takes))
            return _respond(await attempt(endpoint.handle, self._service, *arguments))
        finally:
            self._buffered_bytes -= len(body)

    async def _read_body(self, request: Request, body: bytearray) -> None:
        try:
            async for chunk in request.stream():
                body += chunk
                self._buffered_bytes += len(chunk)
                if len(body) > MAX_MESSAGE_BYTES:
                    raise Rejected("too_large", f"A body is at most {MAX_MESSAGE_BYTES:,} bytes.")
                if self._buffered_bytes > MAX_BUFFERED_BYTES:
                    raise Rejected("unavailable", "The sidecar is overloaded. Try again.")
        except ClientDisconnect:
            raise Rejected("invalid", "The body ended early.") from None

    async def stream(self, socket: WebSocket) -> None:
        self._access.require("agent", socket)
        await serve_websocket(self._service, socket)

    async def health(self, _: Request) -> Response:
        return _respond(Done())

    async def readiness(self, _: Request) -> Response:
        ledger = self._service.ledger
        await ledger.reader.clock(ledger.shards[0])
        return _respond(Done())

    async def metrics(self, request: Request) -> Response:
        self._access.refuse_browsers(request)
        return Response(await self._scrape(), media_type=_PROMETHEUS_TEXT)

    async def description(self, _: Request) -> Response:
        return _respond(openapi())


def create_app(service: Service, access: Access, scrape: Scrape) -> Starlette:
    """`scrape` gives the text of `/metrics`."""
    api = _Api(service, access, scrape)
    routes: list[BaseRoute] = [WebSocketRoute("/v1/stream", api.stream)]
    for endpoint in ENDPOINTS:
        handle: Callable[[Request], Awaitable[Response]] = partial(api.call, endpoint)
        path = endpoint.path.replace("{id}", "{id:any_text}")
        routes.append(Route(path, handle, methods=[endpoint.method], name=endpoint.path))
    routes += [
        Route("/healthz", api.health),
        Route("/readyz", api.readiness),
        Route("/metrics", api.metrics),
        Route("/openapi.json", api.description),
    ]
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(PROBLEMS, _respond_to_error))
