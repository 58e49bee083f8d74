"""Sends a shard's operations to Redis: all that are waiting, in one script call."""

import asyncio
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, NamedTuple

import hiredis
from msgspec import DecodeError, msgpack
from redis.asyncio import Connection
from redis.exceptions import RedisError, ResponseError

from outlay_sidecar.ledger import script
from outlay_sidecar.ledger.keys import Shard
from outlay_sidecar.ledger.records import Answer
from outlay_sidecar.ledger.topology import FAILURES, TIMEOUT_S, Topology, reason_for

MAX_BATCH = 256
MAX_WAITING = 10_000
_REPLICA_WAIT_MS = 800
RECOUNT_S = 2.0

Operation = dict[str, Any]

_pack: Callable[[Any], bytes] = hiredis.pack_command
_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(tuple[int, list[Answer]]).decode


class StoreUnavailable(Exception):
    """The operation may or may not have been applied. It is safe to send again."""


class _Waiting(NamedTuple):
    operation: Operation
    keys: Iterable[str]
    answer: asyncio.Future[Answer]


class Lane:
    def __init__(self, shard: Shard, topology: Topology) -> None:
        self.settings = b""
        self.now_ms = 0  # the store's clock, as last seen
        self._shard = shard
        self._topology = topology
        self._connection: Connection | None = None
        self._replicas, self._recount_at = 0, 0.0
        self._waiting: list[_Waiting] = []
        self._sender: asyncio.Task[None] | None = None

    def submit(self, operation: Operation, keys: Iterable[str]) -> asyncio.Future[Answer]:
        """Operations are applied in the order in which they are submitted."""
        if len(self._waiting) >= MAX_WAITING:
            raise StoreUnavailable(f"overloaded: {MAX_WAITING:,} decisions are already waiting")
        loop = asyncio.get_running_loop()
        answer = loop.create_future()
        self._waiting.append(_Waiting(operation, keys, answer))
        self._sender = self._sender or loop.create_task(self._send_all())
        return answer

    async def close(self) -> None:
        if self._sender:
            await self._sender
        await self._disconnect()

    async def _send_all(self) -> None:
        try:
            while self._waiting:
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
            # Those behind it would only wait their turn to fail the same way.
            failed, self._waiting = batch + self._waiting, []
            reason = reason_for(error)
            for waiting in failed:
                if not waiting.answer.done():
                    waiting.answer.set_exception(StoreUnavailable(reason))
            return
        for waiting, answer in zip(batch, answers, strict=True):
            if not waiting.answer.done():
                waiting.answer.set_result(answer)

    async def _evaluate(self, batch: list[_Waiting]) -> bytes:
        keys = (*self._shard.shared_keys, *set().union(*[waiting.keys for waiting in batch]))
        operations = _encode([waiting.operation for waiting in batch])
        command = ("FCALL", script.NAME, len(keys), *keys, self.settings, operations)
        if self._connection:
            try:
                return await self._execute(self._connection, command)
            except FAILURES:
                # The Lua was flushed, the server restarted, or it is no longer the primary.
                await self._disconnect()
        self._connection = await self._topology.connect(keys[0])
        self._recount_at = 0.0
        try:
            return await self._execute(self._connection, command)
        except ResponseError as error:
            if "Function not found" not in str(error):
                raise
        await self._execute(self._connection, ("FUNCTION", "LOAD", "REPLACE", script.SOURCE))
        return await self._execute(self._connection, command)

    async def _execute(self, connection: Connection, command: tuple[Any, ...]) -> bytes:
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
            await self._hear_from_replicas(connection)
            raise
        await self._hear_from_replicas(connection)
        return reply

    async def _hear_from_replicas(self, connection: Connection) -> None:
        if self._replicas and (copies := await connection.read_response()) < self._replicas:
            raise RedisError(f"only {copies} of {self._replicas} replicas took the write")

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)
