"""The sidecar in a pod. It listens on loopback, and gets its policy and Redis from the webhook."""

import asyncio
import logging
import secrets
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from pathlib import Path

import httpx2
import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from outlay.errors import ConfigError
from outlay_sidecar.kubernetes import names
from outlay_sidecar.kubernetes.credentials import SidecarCredentials, WebhookClient
from outlay_sidecar.policy import PolicySource
from outlay_sidecar.server import Options, running

log = logging.getLogger("outlay")


class PodSidecar:
    def __init__(self, webhook: WebhookClient, state: Path, refresh_seconds: float) -> None:
        self._webhook, self._state, self._refresh_seconds = webhook, state, refresh_seconds
        self._saved = state / "credentials.json"
        self._policy = state / "policy.yaml"
        self._stopping = asyncio.Event()

    async def serve(self, port: int, metrics_address: tuple[str, int]) -> None:
        loop = asyncio.get_running_loop()
        # A container's first process ignores SIGTERM unless it has a handler.
        loop.add_signal_handler(signal.SIGTERM, sys.exit)
        credentials = await self._first_credentials()
        loop.add_signal_handler(signal.SIGTERM, self._stopping.set)
        with socket.create_server(("127.0.0.1", port)) as listener:
            async with _serving_probes(f"http://127.0.0.1:{port}", metrics_address):
                while not self._stopping.is_set():
                    async with running(self._options(credentials), listener.dup()):
                        credentials = await self._keep_fresh(credentials)

    def _options(self, credentials: SidecarCredentials) -> Options:
        return Options(
            redis_url=credentials.store.url,
            policy=PolicySource(self._policy),
            # A token that nobody knows keeps the pod's agents out of the admin routes.
            admin_token=secrets.token_urlsafe(),
            ledger_metrics=False,
        )

    async def _first_credentials(self) -> SidecarCredentials:
        """A restarted sidecar has the webhook's last answer, so it can start without a new one."""
        if self._saved.exists():
            saved = msgspec.json.decode(self._saved.read_bytes(), type=SidecarCredentials)
            return await self._refresh(saved)
        return self._save(await self._webhook.fetch_with_retries(SidecarCredentials))

    async def _keep_fresh(self, credentials: SidecarCredentials) -> SidecarCredentials:
        """Keep the policy file up to date. Return on SIGTERM, or when the way to Redis changes."""
        store = credentials.store
        while credentials.store == store:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), self._refresh_seconds)
                break
            credentials = await self._refresh(credentials)
        return credentials

    async def _refresh(self, last: SidecarCredentials) -> SidecarCredentials:
        try:
            credentials = await self._webhook.fetch(SidecarCredentials)
        except ConfigError as error:
            log.warning("Keeping the policy in force. %s", error)
            return last
        return last if credentials == last else self._save(credentials)

    def _save(self, credentials: SidecarCredentials) -> SidecarCredentials:
        for name, content in credentials.store.tls_files.items():
            _write_atomically(self._state / names.REDIS_TLS / name, content)
        _write_atomically(self._policy, credentials.policy.encode())
        _write_atomically(self._saved, msgspec.json.encode(credentials))
        return credentials


def _write_atomically(path: Path, content: bytes) -> None:
    """The sidecar must never read half a policy, which might well parse."""
    path.parent.mkdir(exist_ok=True)
    temporary = path.with_name(f".{path.name}")
    temporary.write_bytes(content)
    temporary.replace(path)


class _ProbeServer(uvicorn.Server):
    """Leaves signals to PodSidecar."""

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()


@asynccontextmanager
async def _serving_probes(sidecar_url: str, address: tuple[str, int]) -> AsyncIterator[None]:
    """Relay three paths from the pod's address, since probes and scrapes cannot reach loopback."""
    client = httpx2.AsyncClient(base_url=sidecar_url, trust_env=False)

    def relay(path: str) -> Route:
        async def endpoint(request: Request) -> Response:
            headers = {"accept": request.headers.get("accept", "*/*")}
            try:
                reply = await client.get(path, headers=headers)
            except httpx2.TransportError as error:
                return PlainTextResponse(f"the sidecar does not answer: {error!r}", 503)
            return Response(
                reply.content, reply.status_code, media_type=reply.headers.get("content-type")
            )

        return Route(path, endpoint)

    app = Starlette(routes=[relay("/healthz"), relay("/readyz"), relay("/metrics")])
    server = _ProbeServer(
        uvicorn.Config(app, *address, log_config=None, access_log=False, lifespan="off")
    )
    serving = asyncio.create_task(server.serve())
    try:
        yield
    finally:
        server.should_exit = True
        await serving
        await client.aclose()
