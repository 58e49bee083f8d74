"""Sends the operations of a shard to Redis. All that are waiting go in one Lua call."""

import asyncio
import hashlib
from collections.abc import Callable, Iterable
from importlib.resources import files
from time import monotonic
from typing import Any

import hiredis
from msgspec import DecodeError, Raw, msgpack
from redis.asyncio import Connection
from redis.exceptions import RedisError, ResponseError

from outlay_sidecar.ledger.keys import Shard
from outlay_sidecar.ledger.topology import FAILURES, TIMEOUT_S, Topology, reason_for

MAX_BATCH = 256
MAX_WAITING = 10_000
_FROM_ONE_AGENT = 2  # operations: a settlement, and the next reservation
_REPLICA_WAIT_MS = 800
RECOUNT_S = 2.0  # how often the replicas are counted

# These make up one function library. Later files use the local functions of earlier ones.
_INCLUDES = ("batch", "tallies", "audit", "accounts", "caps", "pauses", "launches", "refusals")
_OPERATIONS = (
    *("reserve", "settle", "release", "renew", "charge", "claim"),
    *("open", "close", "remaining", "grant", "approvals", "due", "watch"),
)
_LUA = b"".join(
    files(__package__).joinpath(f"lua/{name}.lua").read_bytes()
    for name in (
        *(f"includes/{name}" for name in _INCLUDES),
        *(f"operations/{name}" for name in _OPERATIONS),
        "main",
    )
)
# The library is named after its code, so that two releases can share a ledger during an upgrade.
_NAME = b"outlay_" + hashlib.sha256(_LUA).hexdigest()[:16].encode()
_LIBRARY = b"#!lua name=%s\n%s\nredis.register_function('%s', run_batch)" % (_NAME, _LUA, _NAME)

Operation = dict[str, Any]
_Waiting = tuple[Operation, Iterable[str], asyncio.Future[Raw]]  # with its keys and its result

_pack: Callable[[Any], bytes] = hiredis.pack_command
_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(tuple[int, list[Raw]]).decode


class StoreUnavailable(Exception):
    """The operation may or may not have been applied. It is safe to send again."""


class Batcher:
    """The queue of one shard, and its own connection. It has one batch in flight at a time."""

    def __init__(self, shard: Shard, topology: Topology) -> None:
        self.settings = b""  # what `lua/main.lua` takes as its first argument
        self.now_ms = 0  # the store's clock, as last seen
        self._loop = asyncio.get_running_loop()
        self._shard = shard
        self._topology = topology
        self._connection: Connection | None = None
        self._replicas, self._recount_at = 0, 0.0
        self._waiting: list[_Waiting] = []
        self._sender: asyncio.Task[None] | None = None

    def submit(self, operation: Operation, keys: Iterable[str]) -> asyncio.Future[Raw]:
        """Operations are applied in the order in which they are submitted."""
        if len(self._waiting) >= MAX_WAITING:
            raise StoreUnavailable(f"overloaded: {MAX_WAITING:,} decisions are already waiting")
        result = self._loop.create_future()
        self._waiting.append((operation, keys, result))
        self._sender = self._sender or self._loop.create_task(self._send_all())
        return result

    async def close(self) -> None:
        if self._sender:
            await self._sender
        await self._disconnect()

    async def _send_all(self) -> None:
        try:
            while self._waiting:
                if len(self._waiting) > _FROM_ONE_AGENT:
                    # Other agents' reservations are a step behind their settlements. If they
                    # missed this batch, each of those agents would wait for two.
                    await asyncio.sleep(0)
                batch = self._waiting[:MAX_BATCH]
                del self._waiting[:MAX_BATCH]
                await self._send(batch)
        finally:
            self._sender = None

    async def _send(self, batch: list[_Waiting]) -> None:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                self.now_ms, answers = _decode(await self._evaluate(batch))
        except (*FAILURES, DecodeError) as error:
            await self._disconnect()
            # Later operations fail now too, rather than wait their turn to fail the same way.
            failed, self._waiting = batch + self._waiting, []
            reason = reason_for(error)
            for _, _, result in failed:
                if not result.done():
                    result.set_exception(StoreUnavailable(reason))
            return
        for (_, _, result), answer in zip(batch, answers, strict=True):
            if not result.done():
                result.set_result(answer)

    async def _evaluate(self, batch: list[_Waiting]) -> bytes:
        keys = (*self._shard.shared_keys, *set().union(*[keys for _, keys, _ in batch]))
        operations = _encode([operation for operation, _, _ in batch])
        command = ("FCALL", _NAME, len(keys), *keys, self.settings, operations)
        if self._connection:
            try:
                return await self._execute(self._connection, command)
            except FAILURES:
                # The library may have been flushed, or the server restarted or replaced as primary.
                await self._disconnect()
        self._connection = await self._topology.connect(keys[0])
        self._recount_at = 0.0
        try:
            return await self._execute(self._connection, command)
        except ResponseError as error:
            if "Function not found" not in str(error):
                raise
        await self._execute(self._connection, ("FUNCTION", "LOAD", "REPLACE", _LIBRARY))
        return await self._execute(self._connection, command)

    async def _execute(self, connection: Connection, command: tuple[Any, ...]) -> bytes:
        """Runs a command, and waits until every healthy replica has what it wrote."""
        if monotonic() >= self._recount_at:
            self._replicas = await self._topology.replicas(connection)
            self._recount_at = monotonic() + RECOUNT_S
        packed = _pack(command)
        if self._replicas:
            packed += _pack(("WAIT", self._replicas, _REPLICA_WAIT_MS))
        await connection.send_packed_command(packed, check_health=False)
        try:
            reply: bytes = await connection.read_response()
        except ResponseError:
            await self._require_copies(connection)
            raise
        await self._require_copies(connection)
        return reply

    async def _require_copies(self, connection: Connection) -> None:
        if self._replicas and (copies := await connection.read_response()) < self._replicas:
            raise RedisError(f"only {copies} of {self._replicas} replicas took the write")

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)
