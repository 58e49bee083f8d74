"""A sidecar on a thread of this process, behind a socket that only this user can reach."""

import asyncio
import secrets
import socket
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import uvloop

from outlay_sidecar.embedded.paths import socket_folder
from outlay_sidecar.embedded.store import embedded_store
from outlay_sidecar.embedded.threads import start_thread
from outlay_sidecar.policy import PolicySource
from outlay_sidecar.server import Options, running


class Embedded(NamedTuple):
    url: str
    admin_token: str


@contextmanager
def embedded_sidecar(policy: PolicySource, redis_url: str | None = None) -> Iterator[Embedded]:
    """Serve for the length of the block, on `redis_url` or else on the embedded store."""
    with (
        nullcontext(redis_url) if redis_url else embedded_store() as store_url,
        socket_folder() as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        path = folder / "sidecar.sock"
        listener.bind(str(path))
        listener.listen(2048)
        # Agents reach the same socket. The token is what keeps them from raising their caps.
        admin_token = secrets.token_urlsafe()
        options = Options(store_url, policy, admin_token=admin_token, ledger_metrics=False)
        with _serving(options, listener):
            yield Embedded(f"unix://{path}", admin_token)


@contextmanager
def _serving(options: Options, listener: socket.socket) -> Iterator[None]:
    started: Future[None] = Future()
    stop: Future[None] = Future()

    async def serve() -> None:
        try:
            async with running(options, listener):
                started.set_result(None)
                await asyncio.wrap_future(stop)
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = start_thread("outlay-sidecar", lambda: uvloop.run(serve()))
    started.result()
    try:
        yield
    finally:
        stop.set_result(None)
        thread.join()
