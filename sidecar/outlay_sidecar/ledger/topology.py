"""Where the ledger lives: one server, a Sentinel group or a Cluster."""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import Connection, Redis, RedisCluster, Sentinel, SSLConnection
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError

from outlay.errors import ConfigError

TIMEOUT_S = 2.0
FAILURES = (RedisError, RedisClusterException, OSError)

# A replica that has been silent for longer is not waited for.
_SILENCE_S = 2

HostPort = tuple[str, int]

# The ledger logs each outage once, so redis-py need not log every failed attempt.
logging.getLogger("redis.asyncio.cluster").setLevel(logging.CRITICAL)


def reason_for(error: Exception) -> str:
    """The error's text, without the objects that redis-py prints for each sentinel that failed."""
    return re.sub(r"<redis\..*?> - ", "", str(error)) or f"no answer within {TIMEOUT_S:g} s"


class Topology:
    """One server, or the primary endpoint of a managed service."""

    client: Any

    def __init__(self, options: dict[str, Any]) -> None:
        self._connection_class = options.pop("connection_class", Connection)
        self._options: dict[str, Any] = options | {
            "socket_connect_timeout": TIMEOUT_S,
            "protocol": 2,
        }
        self._client_options: dict[str, Any] = self._options | {
            "socket_timeout": TIMEOUT_S,
            "retry": Retry(NoBackoff(), 1),  # a pooled connection may have gone stale
        }
        if self._connection_class is SSLConnection:
            self._client_options["ssl"] = True
        self.client = self._make_client()

    async def connect(self, key: str) -> Connection:
        """A connection of the caller's own, with no timeout, to the primary for this key."""
        options = self._options | await self._locate(key) | {"socket_timeout": None}
        connection: Any = self._connection_class(**options)
        await connection.connect()
        return connection  # type: ignore[no-any-return]

    async def replicas(self, primary: Connection) -> int:
        """How many replicas must have a write before it is safe from a failover."""
        info = await _ask(primary, "INFO", "replication")
        fields = [
            dict(f.split("=", 1) for f in line.split(",")[1:]) for line in info if "lag=" in line
        ]
        return sum(f["state"] == "online" and int(f["lag"]) <= _SILENCE_S for f in fields)

    async def primaries(self) -> list[dict[str, Any]]:
        """What INFO returns on each primary."""
        return [await self.client.info()]

    async def close(self) -> None:
        await self.client.aclose()

    def _make_client(self) -> Any:
        options = dict(self._client_options)
        return Redis(unix_socket_path=options.pop("path", None), **options)

    async def _locate(self, key: str) -> dict[str, Any]:
        return {}


class SentinelGroup(Topology):
    def __init__(self, options: dict[str, Any], sentinels: list[HostPort], name: str) -> None:
        self._name, self._addresses = name, sentinels
        self._login = {
            "username": options.pop("sentinel_username", None),
            "password": options.pop("sentinel_password", None),
        }
        super().__init__(options)

    async def replicas(self, primary: Connection) -> int:
        # A primary that is cut off sees no replicas, so we also wait for all that Sentinel sees.
        sentinel = self._sentinel.sentinels[0]
        state = await sentinel.sentinel_master(self._name)
        if (state["ip"], state["port"]) != (primary.host, primary.port):
            raise RedisError("the primary has changed")
        if "failover_in_progress" in state["flags"]:
            raise RedisError("the primary is being replaced")
        known = sum(
            not (replica["is_sdown"] or replica["is_disconnected"])
            and replica["last-ok-ping-reply"] <= _SILENCE_S * 1000
            and replica["master-link-status"] == "ok"
            for replica in await sentinel.sentinel_slaves(self._name)
        )
        return max(known, await super().replicas(primary))

    async def close(self) -> None:
        await super().close()
        await self._sentinel.aclose()

    def _make_client(self) -> Any:
        shared = {k: v for k, v in self._client_options.items() if k.startswith(("ssl", "socket"))}
        # These are short, so that a silent sentinel leaves time to ask the next.
        shared |= {"socket_timeout": TIMEOUT_S / 4, "socket_connect_timeout": TIMEOUT_S / 4}
        self._sentinel: Any = Sentinel(
            self._addresses, sentinel_kwargs=shared | self._login | {"protocol": 2}
        )
        return self._sentinel.master_for(self._name, **self._client_options)

    async def _locate(self, key: str) -> dict[str, Any]:
        host, port = await self._sentinel.discover_master(self._name)
        # Pooled connections for reading may still point at a former primary.
        await self.client.connection_pool.get_master_address()
        return {"host": host, "port": port}


class Cluster(Topology):
    def __init__(self, options: dict[str, Any], seeds: list[HostPort]) -> None:
        self._seeds = seeds
        super().__init__(options)

    async def replicas(self, primary: Connection) -> int:
        # A primary that is cut off still lists its replicas here until it stops taking writes.
        nodes = [line.split() for line in await _ask(primary, "CLUSTER", "NODES")]
        own_id = next(node[0] for node in nodes if "myself" in node[2])
        return sum(n[3] == own_id and "fail" not in n[2] and n[7] == "connected" for n in nodes)

    async def primaries(self) -> list[dict[str, Any]]:
        await self.client.initialize()
        return [await self.client.info(target_nodes=node) for node in self.client.get_primaries()]

    def _make_client(self) -> Any:
        return RedisCluster(
            startup_nodes=[ClusterNode(host, port) for host, port in self._seeds],
            # Keep the hosts from the URL, which may be names that outlast every node's address.
            dynamic_startup_nodes=False,
            **self._client_options,
        )

    async def _locate(self, key: str) -> dict[str, Any]:
        await self.client.initialize()
        await self.client.nodes_manager.initialize()
        node = self.client.get_node_from_key(key)
        return {"host": node.host, "port": node.port}


async def _ask(connection: Connection, *command: str) -> list[str]:
    await connection.send_command(*command)
    reply: bytes = await connection.read_response()
    return reply.decode().splitlines()


def _addresses(hosts: Iterable[str], default_port: int) -> list[HostPort]:
    parts = [urlsplit(f"//{host}") for host in hosts]
    if not all(part.hostname for part in parts):
        raise ValueError("a host is missing")
    return [(part.hostname or "", part.port or default_port) for part in parts]


def topology_for(url: str) -> Topology:
    """The error never repeats the URL, which may hold a password."""
    scheme, _, rest = url.strip().partition("://")
    base, _, kind = scheme.partition("+")
    with suppress(ValueError, TypeError):
        if not kind:
            return Topology(dict(parse_url(url.strip())))
        # Without its scheme and hosts, it is a plain URL for redis-py to read.
        location, slash, tail = rest.replace("?", "/?", 1).partition("/")
        login, at, hosts = location.rpartition("@")
        path, mark, query = tail.partition("?")
        name, _, db = path.strip("/").partition("/")
        options = dict(parse_url(f"{base}://{login}{at}{slash}{db}{mark}{query}"))
        if kind == "sentinel" and name:
            return SentinelGroup(options, _addresses(hosts.split(","), 26379), name)
        if kind == "cluster" and name in ("", "0"):
            return Cluster(options, _addresses(hosts.split(","), 6379))
    raise ConfigError(
        "The Redis URL is not valid. Use redis://HOST:PORT, unix:///PATH, "
        "redis+sentinel://HOST:PORT,HOST:PORT/NAME or redis+cluster://HOST:PORT,HOST:PORT, with "
        "rediss for TLS. Percent-encode the password, and check the names of any options."
    )
