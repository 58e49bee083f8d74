"""What the sidecar tells operators. The OpenTelemetry SDK is imported only when it is needed."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec import Struct

from outlay_sidecar.ledger.batches import StoreUnavailable
from outlay_sidecar.ledger.client import Store
from outlay_sidecar.policy import PolicySource
from outlay_sidecar.schema.messages import Approval, Close, Message, Problem
from outlay_sidecar.telemetry import instruments
from outlay_sidecar.telemetry.events import Event, Exhaustion, approval_event, refusal_event
from outlay_sidecar.telemetry.instruments import Point, Readings
from outlay_sidecar.telemetry.otlp import OtlpExport, configured_signals
from outlay_sidecar.telemetry.pacing import Paced
from outlay_sidecar.telemetry.run_spans import RunSpans
from outlay_sidecar.telemetry.sidecar_metrics import OwnMetrics

if TYPE_CHECKING:
    from outlay_sidecar.telemetry.prometheus import PrometheusText

__all__ = ["Exhaustion", "Telemetry"]

log = logging.getLogger("outlay.events")

_QUIET_START_S = 2


class Telemetry:
    def __init__(self, store: Store, policy: PolicySource, ledger_metrics: bool) -> None:
        # Imported here because it reads through the service, which imports this module.
        from outlay_sidecar.telemetry.ledger_metrics import LedgerMetrics

        self._store = store
        self._policy = policy
        self._own = OwnMetrics()
        self._ledger = LedgerMetrics(store, policy) if ledger_metrics else None
        self._otlp: OtlpExport | None = None
        self._run_spans: RunSpans | None = None
        self._prometheus: PrometheusText | None = None
        self._page = Paced(self._render)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(self._page.cancel)
            if self._ledger:
                stack.callback(self._ledger.close)
            if signals := configured_signals():
                self._export_by_otlp(signals, stack)
            yield

    def answered(self, message: Message, reply: Struct, seconds: float) -> None:
        """Runs for every message."""
        self._own.answered(message, reply, seconds)
        if self._run_spans and type(message) is Close and type(reply) is not Problem:
            self._run_spans.closed(message)

    def exhausted(self, event: Exhaustion) -> None:
        self._announce(refusal_event(event))

    def approval_changed(self, approval: Approval) -> None:
        self._own.approvals[approval.status] += 1
        self._announce(approval_event(approval))

    async def scrape(self) -> bytes:
        if self._prometheus is None:
            module = await asyncio.to_thread(import_module, f"{__name__}.prometheus")
            self._prometheus = module.PrometheusText()
        return await self._page.result()

    def _export_by_otlp(self, signals: dict[str, str], stack: AsyncExitStack) -> None:
        self._otlp = otlp = OtlpExport(signals, self._read)
        stack.push_async_callback(otlp.close)
        # A sidecar that only serves a command such as `outlay runs` is gone before it exports.
        delay_s = 0 if self._ledger else _QUIET_START_S
        stack.callback(asyncio.get_running_loop().call_later(delay_s, otlp.start).cancel)
        if "TRACES" in signals:
            self._run_spans = RunSpans(self._store, otlp.emit)
            stack.push_async_callback(self._run_spans.finish)

    def _announce(self, event: Event) -> None:
        log.info("%s", event)
        if self._otlp:
            self._otlp.emit(event)

    async def _render(self) -> bytes:
        assert self._prometheus
        return await self._prometheus.render(await self._read())

    async def _read(self) -> Readings:
        readings, store_is_up = Readings(list), self._store.fault is None
        if self._ledger:
            try:
                readings = await self._ledger.read()
            except StoreUnavailable:
                store_is_up = False
        self._own.report(readings)
        readings[instruments.STORE_UP] = [Point({}, int(store_is_up))]
        readings[instruments.POLICY_VALID] = [Point({}, int(self._policy.error is None))]
        return readings
