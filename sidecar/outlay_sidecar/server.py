"""Builds the parts of a sidecar, joins them, and serves it."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial

import uvicorn

from outlay.errors import ConfigError
from outlay_sidecar.api.access import Access
from outlay_sidecar.api.app import create_app
from outlay_sidecar.api.lines import LineProtocol
from outlay_sidecar.api.stream import MAX_FRAME_BYTES
from outlay_sidecar.ledger.batches import StoreUnavailable
from outlay_sidecar.ledger.operations import Ledger
from outlay_sidecar.policy import PolicySource
from outlay_sidecar.reports.runs import read_tree
from outlay_sidecar.service.background import BackgroundWork
from outlay_sidecar.service.core import Service
from outlay_sidecar.telemetry import Telemetry

DRAIN_S = 10
MAX_CONNECTIONS = 10_000


@dataclass
class Options:
    redis_url: str
    policy: PolicySource
    token: str | None = None
    admin_token: str | None = None
    ledger_metrics: bool = True
    takes_flags: bool = False  # see Service


class _Server(uvicorn.Server):
    """Leaves signals to whoever runs it, and starts and stops without polling."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.listening = asyncio.Event()
        self.stopping = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        self.listening.set()
        await self.stopping.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        state = self.server_state
        if state.tasks or any(isinstance(each, LineProtocol) for each in state.connections):
            await super().shutdown(sockets)
            return
        # Nothing is in progress, so a command need not wait for the pause that uvicorn makes.
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()


@asynccontextmanager
async def running(options: Options, sock: socket.socket) -> AsyncIterator[Service]:
    """Serves on a bound socket until the block ends, and then finishes what is in progress."""
    async with AsyncExitStack() as stack:
        ledger = Ledger(options.redis_url, options.policy.current)
        stack.push_async_callback(ledger.client.close)
        try:
            await ledger.client.check()
        except StoreUnavailable as error:
            raise ConfigError(f"Redis cannot be used: {error}") from None

        telemetry = Telemetry(ledger, options.policy, options.ledger_metrics)
        await stack.enter_async_context(telemetry.running())
        tree_of = partial(read_tree, ledger.reader)
        service = Service(ledger, options.policy, telemetry, tree_of, options.takes_flags)
        stack.callback(asyncio.create_task(BackgroundWork(service).run()).cancel)

        access = Access(options.token, options.admin_token)
        config = uvicorn.Config(
            create_app(service, access, telemetry.scrape),
            http=partial(LineProtocol, service, access),  # type: ignore[arg-type]
            ws="websockets-sansio",
            ws_max_size=MAX_FRAME_BYTES,
            # An idle agent reads nothing, so it would answer no ping.
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=DRAIN_S,
        )
        if sock.family != socket.AF_UNIX:
            # Accepted sockets inherit this, so those of vanished hosts are closed in time.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        server = _Server(config)
        serving = asyncio.create_task(server.serve([sock]))
        listening = asyncio.create_task(server.listening.wait())
        await asyncio.wait([serving, listening], return_when=asyncio.FIRST_COMPLETED)
        try:
            if not serving.done():
                yield service
        finally:
            listening.cancel()
            server.stopping.set()
            await serving
