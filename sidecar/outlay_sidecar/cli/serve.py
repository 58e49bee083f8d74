"""`outlay serve`: runs the sidecar until it is told to stop."""

import errno
import gc
import ipaddress
import logging
import signal
import socket
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from outlay.errors import ConfigError
from outlay.settings import variable
from outlay_sidecar.cli.options import PolicyFlag, policy_path

if TYPE_CHECKING:
    from outlay_sidecar.server import Options

log = logging.getLogger("outlay")


def serve(
    policy: PolicyFlag = None,
    host: Annotated[
        str, typer.Option(envvar="OUTLAY_HOST", help="The address to listen on.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(envvar="OUTLAY_PORT", min=0, max=65535, help="0 picks a free one.")
    ] = 7878,
    redis: Annotated[
        str | None,
        typer.Option(
            envvar="OUTLAY_REDIS_URL",
            metavar="URL",
            help="The ledger's Redis. Without it, the embedded store is used.",
        ),
    ] = None,
    ledger_metrics: Annotated[
        bool,
        typer.Option(
            envvar="OUTLAY_LEDGER_METRICS",
            help="Export the gauges that are read from the ledger, the same for every sidecar.",
        ),
    ] = True,
) -> None:
    """Run the sidecar that decides agents' calls."""
    import uvloop

    from outlay_sidecar.embedded.store import embedded_store
    from outlay_sidecar.policy import PolicySource
    from outlay_sidecar.server import Options

    start_logging()
    token, admin_token = variable("OUTLAY_TOKEN") or None, variable("OUTLAY_ADMIN_TOKEN") or None
    if token and token == admin_token:
        raise ConfigError(
            "OUTLAY_ADMIN_TOKEN must differ from OUTLAY_TOKEN, or agents could raise their own caps"
        )
    # An unset shell variable must not select the embedded store, where no budget has been spent.
    if redis == "":
        raise ConfigError("--redis is empty: give a URL, or leave it out for the embedded store")
    source = PolicySource(policy_path(policy))
    with (
        _listen(host, port, loopback_only=token is None) as listener,
        nullcontext(redis) if redis else embedded_store() as redis_url,
    ):
        if not source.current.budgets:
            log.warning("the policy sets no budget: only limits from flags and code apply")
        options = Options(redis_url, source, token, admin_token, ledger_metrics)
        uvloop.run(_serve_until_signalled(options, listener))


def start_logging() -> None:
    """Log as a server does: with times, and with Outlay's routine events."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)


def _listen(host: str, port: int, loopback_only: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found)  # prefers IPv4, if the name has both kinds
        if loopback_only and not ipaddress.ip_address(address[0]).is_loopback:
            raise ConfigError(f"{host} can be reached from other machines: set OUTLAY_TOKEN")
        dual_stack = address[0] == "::"
        return socket.create_server(address, family=family, backlog=2048, dualstack_ipv6=dual_stack)
    except (OSError, UnicodeError) as error:
        in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        cause = "it is in use. Stop what has it, or choose another with --port" if in_use else error
        raise ConfigError(f"cannot listen on {host} port {port}: {cause}") from None


async def _serve_until_signalled(options: "Options", listener: socket.socket) -> None:
    import asyncio

    from outlay_sidecar.server import running

    host, port = listener.getsockname()[:2]
    async with running(options, listener) as service:
        service.catalog.warm()
        gc.freeze()  # these objects live until exit, so collections can skip them
        stop = asyncio.Event()
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, stop.set)
        log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        await stop.wait()
        log.info("stopping")
