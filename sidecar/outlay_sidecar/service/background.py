"""What happens with time: leases run out, runs go idle, requests time out, the policy changes."""

import asyncio
import itertools
import logging
from contextlib import suppress

from outlay.errors import ConfigError
from outlay_sidecar.ledger.batches import StoreUnavailable
from outlay_sidecar.ledger.keys import Shard
from outlay_sidecar.service import approvals
from outlay_sidecar.service.core import Service

log = logging.getLogger("outlay.background")

INTERVAL_S = 1.0
_TICKS_PER_CHECK = 10
_BATCH = 200


class BackgroundWork:
    """Every sidecar does this. Each step is safe to repeat, so they need no leader."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._notices: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        for tick in itertools.count(1):
            try:
                self._service.reload_policy()
                # The ledger logs these itself, once for each outage.
                with suppress(StoreUnavailable, ConfigError):
                    if tick % _TICKS_PER_CHECK == 0:
                        await self._service.ledger.client.check()
                    await self.sweep()
            except Exception:
                log.exception("Background work failed, and will be tried again.")
            await asyncio.sleep(INTERVAL_S)

    async def sweep(self) -> None:
        """Deals with everything that has run out of time."""
        for shard in self._service.ledger.shards:
            with suppress(StoreUnavailable):  # one shard's trouble must not hold up the rest
                while await self._sweep_some(shard):
                    pass

    async def _sweep_some(self, shard: Shard) -> bool:
        """Returns whether there may be more."""
        service, ledger = self._service, self._service.ledger
        webhook = service.policy.approvals and service.policy.approvals.webhook
        due = await ledger.due(shard, _BATCH, claim_notices=bool(webhook))
        for approval_id in due.notices:
            task = asyncio.create_task(approvals.notify(ledger, shard, approval_id, webhook or ""))
            self._notices.add(task)
            task.add_done_callback(self._notices.discard)
        await asyncio.gather(
            *(ledger.expire(call_id) for call_id in due.holds),
            *(approvals.time_out(service, shard, approval_id) for approval_id in due.approvals),
            *(ledger.close_if_idle(shard, run_id) for run_id in due.runs),
        )
        return _BATCH in (len(due.holds), len(due.runs), len(due.approvals))
