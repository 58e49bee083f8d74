"""What happens with time: leases run out, runs go idle, requests time out, the policy changes."""

import asyncio
import itertools
import logging
from contextlib import suppress

from outlay.errors import ConfigError
from outlay_sidecar.ledger.batches import StoreUnavailable
from outlay_sidecar.ledger.keys import OWN_FIELD, Shard
from outlay_sidecar.policy import PolicySource
from outlay_sidecar.service import approvals, settling
from outlay_sidecar.service.core import Engine

log = logging.getLogger("outlay.upkeep")

INTERVAL_S = 1.0
_TICKS_PER_CHECK = 10
_BATCH = 200


class Upkeep:
    """Every sidecar does this. Each step is safe to repeat, so they need no leader."""

    def __init__(self, engine: Engine, source: PolicySource) -> None:
        self._engine = engine
        self._source = source
        self._notices: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        for tick in itertools.count(1):
            try:
                self.reload_policy()
                with suppress(StoreUnavailable, ConfigError):  # the store reports these, once
                    if tick % _TICKS_PER_CHECK == 0:
                        await self._engine.store.check()
                    await self.sweep()
            except Exception:
                log.exception("Upkeep failed, and will be tried again.")
            await asyncio.sleep(INTERVAL_S)

    def reload_policy(self) -> None:
        source, earlier_error = self._source, self._source.error
        if source.reload():
            if source.current.shard_by == self._engine.store.shard_by:
                self._engine.adopt(source.current)
                log.info("The policy was reloaded.")
            else:
                source.error = "shard_by cannot change: it would hand out fresh counters"
        if source.error and source.error != earlier_error:
            log.error("The last good policy stays in force. %s", source.error)

    async def sweep(self) -> None:
        for shard in self._engine.store.shards:
            with suppress(StoreUnavailable):  # one shard's trouble must not hold up the rest
                while await self._sweep_some(shard):
                    pass

    async def _sweep_some(self, shard: Shard) -> bool:
        """Returns whether there may be more."""
        engine = self._engine
        webhook = engine.policy.approvals and engine.policy.approvals.webhook
        operation = {"op": "due", "limit": _BATCH, "notices": bool(webhook)}
        operation["run_prefix"] = shard.scope("run", "")
        due = (await engine.store.run(shard, operation)).due
        assert due
        for approval_id in due.notices:
            task = asyncio.create_task(approvals.notify(engine, shard, approval_id, webhook or ""))
            self._notices.add(task)
            task.add_done_callback(self._notices.discard)
        await asyncio.gather(
            *(settling.expire(engine, call_id) for call_id in due.holds),
            *(approvals.time_out(engine, shard, approval_id) for approval_id in due.approvals),
            *(self._finish_idle(shard, run_id) for run_id in due.runs),
        )
        return _BATCH in (len(due.holds), len(due.runs), len(due.approvals))

    async def _finish_idle(self, shard: Shard, run_id: str) -> None:
        key = shard.scope("run", run_id)
        operation = {"op": "close", "key": key, "field": OWN_FIELD, "run_id": run_id}
        await self._engine.store.run(shard, operation, [key])
