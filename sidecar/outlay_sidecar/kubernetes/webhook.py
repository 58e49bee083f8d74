"""The webhook's HTTPS server."""

import asyncio
import logging

import httpx2
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from outlay_sidecar.kubernetes.admission import Admission
from outlay_sidecar.kubernetes.api_server import Cluster
from outlay_sidecar.kubernetes.certificate import Certificate
from outlay_sidecar.kubernetes.config import Config
from outlay_sidecar.kubernetes.registrar import Handouts, Registrar

logger = logging.getLogger("outlay")
_LARGEST_REVIEW_BYTES = 8 * 2**20  # the API server takes objects of up to 3 MiB


async def serve(
    config: Config,
    cluster: Cluster,
    certificate: Certificate,
    handouts: Handouts,
    port: int,
) -> None:
    registrar = Registrar(config, cluster, handouts)
    app = Starlette(
        routes=[
            Route("/mutate", Admission(config, cluster, certificate).review, methods=["POST"]),
            Route("/enrol/central", registrar.central),
            Route("/enrol/sidecar", registrar.sidecar),
            Route("/healthz", _health),
        ],
        exception_handlers={httpx2.HTTPError: _api_server_failed},
        max_body_size=_LARGEST_REVIEW_BYTES,
    )
    settings = uvicorn.Config(
        app,
        host=config.listen_address,
        port=port,
        ssl_context_factory=lambda *_: certificate.context,
        timeout_keep_alive=120,  # longer than the API server and sidecars keep theirs
        timeout_graceful_shutdown=5,
        access_log=False,
    )
    following = asyncio.create_task(_follow_mounts(certificate, handouts))
    await uvicorn.Server(settings).serve()
    following.cancel()


async def _follow_mounts(*mounts: Certificate | Handouts) -> None:
    while True:
        await asyncio.sleep(1)
        for mount in mounts:
            try:
                mount.refresh()
            except (OSError, ValueError) as error:
                logger.warning("A mounted file cannot be read: %s", error)


async def _health(request: Request) -> Response:
    return PlainTextResponse("ok")


async def _api_server_failed(request: Request, error: Exception) -> Response:
    message = f"the webhook's own request to the API server failed: {error!r}"
    logger.error("%s", message)
    return PlainTextResponse(message, 503)
