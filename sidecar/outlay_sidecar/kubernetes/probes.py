"""Shows the kubelet and Prometheus three paths of a sidecar that listens on loopback alone."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

import httpx2
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()


@asynccontextmanager
async def exposing_probes(sidecar_url: str, address: tuple[str, int]) -> AsyncIterator[None]:
    client = httpx2.AsyncClient(base_url=sidecar_url, trust_env=False)

    def relay(path: str) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                reply = await client.get(
                    path, headers={"accept": request.headers.get("accept", "*/*")}
                )
            except httpx2.TransportError as error:
                return PlainTextResponse(f"the sidecar does not answer: {error!r}", 503)
            return Response(
                reply.content, reply.status_code, media_type=reply.headers.get("content-type")
            )

        return Route(path, endpoint)

    app = Starlette(routes=[relay("/healthz"), relay("/readyz"), relay("/metrics")])
    server = _Server(
        uvicorn.Config(app, *address, log_config=None, access_log=False, lifespan="off")
    )
    serving = asyncio.create_task(server.serve())
    try:
        yield
    finally:
        server.should_exit = True
        await serving
        await client.aclose()
