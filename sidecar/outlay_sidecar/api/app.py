"""The Starlette application."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct, json
from starlette.applications import Starlette
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from outlay.protocol import MAX_MESSAGE_BYTES
from outlay_sidecar.api.access import Access
from outlay_sidecar.api.endpoints import ENDPOINTS, Endpoint
from outlay_sidecar.api.openapi import STATUS_OF_PROBLEM, openapi
from outlay_sidecar.api.websocket import serve_websocket
from outlay_sidecar.schema.messages import Done, Problem
from outlay_sidecar.service.core import Engine
from outlay_sidecar.service.dispatch import attempt
from outlay_sidecar.service.problems import Rejected

MAX_BUFFERED_BYTES = 32 << 20  # over all requests in progress

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class _AnyText(PathConvertor):
    """Ids are users' text, and may hold slashes and line breaks."""

    regex = r"[\s\S]+"


register_url_convertor("any_text", _AnyText())


def _respond(reply: object) -> Response:
    status = STATUS_OF_PROBLEM[reply.error] if isinstance(reply, Problem) else 200
    headers = {"www-authenticate": "Bearer"} if status == 401 else None
    return Response(json.encode(reply), status, headers, "application/json")


class _Api:
    def __init__(self, engine: Engine, access: Access) -> None:
        self._engine = engine
        self._access = access
        self._buffered_bytes = 0

    async def call(self, endpoint: Endpoint, request: Request) -> Response:
        body = bytearray()

        async def read_and_handle() -> Struct:
            self._access.require(endpoint.role, request)
            arguments: list[Any] = list(request.path_params.values())
            if endpoint.takes and endpoint.method == "GET":
                query = dict(request.query_params)
                arguments.append(msgspec.convert(query, endpoint.takes, strict=False))
            elif endpoint.takes:
                await self._read_body(request, body)
                arguments.append(json.decode(bytes(body), type=endpoint.takes))
            return await attempt(endpoint.handle, self._engine, *arguments)

        try:
            return _respond(await attempt(read_and_handle))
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
        try:
            self._access.require("agent", socket)
        except Rejected as rejected:
            await socket.send_denial_response(_respond(rejected.problem))
        else:
            await serve_websocket(self._engine, socket)

    async def health(self, _: Request) -> Response:
        return _respond(Done())

    async def readiness(self, _: Request) -> Response:
        async def reach_store() -> Struct:
            await self._engine.store.run(self._engine.store.shards[0], {"op": "clock"})
            return Done()

        return _respond(await attempt(reach_store))

    async def metrics(self, request: Request) -> Response:
        try:
            self._access.refuse_browsers(request)
        except Rejected as rejected:
            return _respond(rejected.problem)
        return Response(await self._engine.telemetry.scrape(), media_type=_PROMETHEUS_TEXT)

    async def description(self, _: Request) -> Response:
        return _respond(openapi())


def create_app(engine: Engine, access: Access) -> Starlette:
    api = _Api(engine, access)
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
    return Starlette(routes=routes)
