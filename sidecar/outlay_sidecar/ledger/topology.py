"""Where the ledger lives, and how to reach the server that holds a key."""

from redis.asyncio import Redis
from redis.asyncio.connection import AbstractConnection

from outlay.errors import ConfigError

TIMEOUT_S = 2.0


class Topology:
    """A single server."""

    def __init__(self, url: str) -> None:
        try:
            self.client = Redis.from_url(
                url, socket_timeout=TIMEOUT_S, socket_connect_timeout=TIMEOUT_S, retry=None
            )
        except ValueError as error:
            raise ConfigError(f"The Redis URL is not valid: {error}") from None

    async def connect(self, key: str) -> AbstractConnection:
        """A connection of the caller's own, with no timeout, to the primary for this key."""
        connection: AbstractConnection = self.client.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        connection.socket_timeout = None
        await connection.connect()
        return connection

    async def eviction_policies(self) -> set[str]:
        return {(await self.client.info("memory"))["maxmemory_policy"]}

    async def close(self) -> None:
        await self.client.aclose()
