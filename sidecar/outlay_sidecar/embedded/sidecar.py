"""A sidecar on a thread of this process, behind a socket that only this user can reach."""

import asyncio
import secrets
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

import uvloop

from outlay_sidecar.embedded.paths import socket_folder
from outlay_sidecar.embedded.store import embedded_store, start_thread
from outlay_sidecar.policy import PolicySource

if TYPE_CHECKING:
    from outlay_sidecar.server import Options

LoadPrices = Callable[[], object]


class EmbeddedSidecar(NamedTuple):
    url: str
    admin_token: str
    load_prices: LoadPrices  # starts loading prices, and returns at once


@contextmanager
def embedded_sidecar(
    policy: PolicySource, redis_url: str, ledger_metrics: bool
) -> Iterator[EmbeddedSidecar]:
    """Serve for the length of the block, on `redis_url` or else on the embedded store."""
    # The server's modules are slow to import, so they load while the store starts.
    own_store = embedded_store(meanwhile=lambda: import_module("outlay_sidecar.server"))
    with (
        nullcontext(redis_url) if redis_url else own_store as store_url,
        socket_folder() as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        from outlay_sidecar.server import Options

        path = folder / "sidecar.sock"
        listener.bind(str(path))
        # Agents reach the same socket. The token is what keeps them from raising their caps.
        admin_token = secrets.token_urlsafe()
        options = Options(store_url, policy, None, admin_token, ledger_metrics, takes_flags=True)
        with _serving(options, listener) as load_prices:
            yield EmbeddedSidecar(f"unix://{path}", admin_token, load_prices)


@contextmanager
def _serving(options: "Options", listener: socket.socket) -> Iterator[LoadPrices]:
    from outlay_sidecar.server import running

    started: Future[LoadPrices] = Future()
    stop: Future[None] = Future()

    async def serve() -> None:
        loop = asyncio.get_running_loop()
        try:
            async with running(options, listener) as service:
                started.set_result(lambda: loop.call_soon_threadsafe(service.catalog.warm))
                await asyncio.wrap_future(stop)
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = start_thread("outlay-sidecar", lambda: uvloop.run(serve()))
    load_prices = started.result()
    try:
        yield load_prices
    finally:
        stop.set_result(None)
        thread.join()
