"""The connections to Redis: checking the server, sending it work, and tracking its health."""

import logging
import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from msgspec import DecodeError, json, msgpack
from redis.exceptions import ResponseError

from outlay.errors import ConfigError
from outlay.protocol import MAX_WIDTH
from outlay_sidecar.ledger.batches import Batcher, Operation, StoreUnavailable
from outlay_sidecar.ledger.keys import FORMAT_KEY, ID_KEY, SHARDS, Shard, shard
from outlay_sidecar.ledger.records import FORMAT_VERSION, StoredFormat
from outlay_sidecar.ledger.results import Result
from outlay_sidecar.ledger.topology import FAILURES, reason_for, topology_for
from outlay_sidecar.policy.model import Policy
from outlay_sidecar.schema.messages import Rejected

log = logging.getLogger("outlay.store")

R = TypeVar("R", bound=Result)

ID_HAS_ENDED = "That id belongs to a call that has ended. Use a new one."


class StalePlan(Exception):
    """By the store's clock, a window has begun or ended since the plan was made."""


class RedisClient:
    def __init__(self, url: str, policy: Policy) -> None:
        self.shard_by = policy.shard_by
        self.shards = [shard(number) for number in range(SHARDS if policy.shard_by else 1)]
        self.fault: str | None = None  # why the store could not be used, when last tried
        self.ledger_id = ""  # as of the last check
        self._failed_check: str | None = None
        self._was_checked = False
        self._topology = topology_for(url)
        self._batchers = [Batcher(each, self._topology) for each in self.shards]
        self.configure(policy)

    def configure(self, policy: Policy, now_ms: int | None = None) -> None:
        """Takes the Lua's settings from the policy. `now_ms` stops the clock, for tests."""
        settings = {
            "retention_ms": policy.retention_days * 86_400_000,
            "audit_rows": policy.audit_rows,
            "lease_ms": policy.lease_ms,
            "run_idle_ms": policy.run_idle_ms,
            "max_width": MAX_WIDTH,
            "now_ms": now_ms,
        }
        for batcher in self._batchers:
            batcher.settings = msgpack.encode(settings)

    def now_ms(self, shard: Shard) -> int:
        """The store's time when it last answered."""
        return self._batchers[shard.number].now_ms

    async def check(self) -> None:
        """Raises ConfigError if the server may drop keys, or holds a ledger that we cannot use.

        Every operation is then refused until a later check passes.
        """
        try:
            await self._check_servers()
            await self._check_format()
        except ConfigError as error:
            self._failed_check = str(error)
            raise
        self._failed_check, self._was_checked = None, True
        # A new ledger gets its id here, so that reading the metrics need not write one.
        async with self._commands() as redis:
            with suppress(ResponseError):  # a full server takes no write, so a later check does it
                fresh = secrets.token_hex(4).encode()
                self.ledger_id = (await _get_or_set(redis, ID_KEY, fresh) or fresh).decode()

    async def _check_servers(self) -> None:
        async with self._commands():
            primaries = await self._topology.primaries()
        for info in primaries:
            if int(str(info["redis_version"]).partition(".")[0]) < 7:
                raise ConfigError(f"Redis is {info['redis_version']}; Outlay needs 7.0 or later.")
            if (policy := info.get("maxmemory_policy")) != "noeviction":
                raise ConfigError(
                    f"Redis has maxmemory-policy {policy}, so it may drop counters, and a "
                    "dropped counter is a fresh budget. Set `maxmemory-policy noeviction`."
                )
        if not self._was_checked and not all(
            info.get("aof_enabled") or info.get("connected_slaves") for info in primaries
        ):
            log.warning("Redis has no append-only file or replica: a restart would lose counts.")

    async def _check_format(self) -> None:
        ours = StoredFormat(version=FORMAT_VERSION, shard_by=self.shard_by)
        async with self._commands() as redis:
            stored = await _get_or_set(redis, FORMAT_KEY, json.encode(ours))
        if stored is None and self._was_checked:
            log.error("The ledger has been emptied, so every budget has started again from zero.")
        theirs = json.decode(stored, type=StoredFormat) if stored else ours
        if theirs.version != FORMAT_VERSION:
            raise ConfigError(
                f"This ledger has format {theirs.version}, and this Outlay reads format "
                f"{FORMAT_VERSION}. Upgrade Outlay."
            )
        if theirs.shard_by != self.shard_by:
            raise ConfigError(
                f"This ledger was made with shard_by: {theirs.shard_by or 'null'}, and the policy "
                f"has {self.shard_by or 'null'}. Changing it would hand out fresh counters: put "
                "it back, or use an empty Redis."
            )

    async def run(
        self, shard: Shard, operation: Operation, keys: Iterable[str], returns: type[R]
    ) -> R:
        """Runs one operation of the Lua. `keys` are all that it uses, besides the shared ones."""
        try:
            if self._failed_check:
                raise StoreUnavailable(self._failed_check)
            packed = await self._batchers[shard.number].submit(operation, keys)
        except StoreUnavailable as error:
            if not self.fault:
                log.error("The store is unavailable, so requests are refused: %s", error)
            self.fault = str(error)
            raise
        if self.fault:
            log.warning("The store is back.")
            self.fault = None
        try:
            result = msgpack.decode(packed, type=returns)
        except DecodeError as error:
            raise _exception_for(str(error)) from error
        if result.failure:
            raise _exception_for(result.failure)
        return result

    @asynccontextmanager
    async def _commands(self) -> AsyncIterator[Any]:
        """A redis-py client for plain commands, whose failures become StoreUnavailable."""
        try:
            yield self._topology.client
        except FAILURES as error:
            raise StoreUnavailable(reason_for(error)) from error

    async def read(self, command: str, *arguments: Any, **options: Any) -> Any:
        async with self._commands() as redis:
            return await getattr(redis, command)(*arguments, **options)

    async def read_each(self, command: str, keys: Iterable[str], *arguments: Any) -> list[Any]:
        """The same read on many keys, in one round trip."""
        async with self._commands() as redis:
            pipeline = redis.pipeline(transaction=False)
            for key in keys:
                getattr(pipeline, command)(key, *arguments)
            replies: list[Any] = await pipeline.execute()
        return replies

    async def close(self) -> None:
        for batcher in self._batchers:
            await batcher.close()
        await self._topology.close()


async def _get_or_set(redis: Any, key: str, value: bytes) -> bytes | None:
    """The stored value, or None if `value` has just been stored. A key that exists is only read."""
    stored: bytes | None = await redis.get(key) or await redis.set(key, value, nx=True, get=True)
    return stored


def _exception_for(failure: str) -> Exception:
    if failure == "stale":
        return StalePlan()
    if failure == "finished":
        return Rejected("conflict", ID_HAS_ENDED)
    if failure == "too_wide":
        return Rejected(
            "invalid",
            f"A scope may have at most {MAX_WIDTH:,} agents directly under it. Reuse their "
            "names, or start another run.",
        )
    return StoreUnavailable(f"a record could not be used: {failure}")
