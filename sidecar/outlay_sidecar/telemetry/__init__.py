"""What the sidecar tells operators: metrics, spans and events.

The OpenTelemetry SDK and the Prometheus client are slow to import, so each waits until it is used.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib import import_module

from msgspec import Struct, json

from outlay_sidecar.ledger.batches import StoreUnavailable
from outlay_sidecar.ledger.operations import Ledger
from outlay_sidecar.policy import PolicySource
from outlay_sidecar.reports.runs import read_tree
from outlay_sidecar.schema.messages import Approval, Close, Context, Message, Problem, Rejected
from outlay_sidecar.service.core import RefusalReport
from outlay_sidecar.telemetry import instruments
from outlay_sidecar.telemetry.events import Event, approval_event, refusal_event, run_event
from outlay_sidecar.telemetry.instruments import Point, Readings
from outlay_sidecar.telemetry.ledger_metrics import LedgerMetrics
from outlay_sidecar.telemetry.otlp import OtlpExport, configured_signals
from outlay_sidecar.telemetry.pacing import SharedWork
from outlay_sidecar.telemetry.sidecar_metrics import SidecarMetrics

log = logging.getLogger("outlay.events")

_QUIET_START_S = 2


class Telemetry:
    """The service's observer. With `ledger_metrics`, it reports the ledger's totals too."""

    def __init__(self, ledger: Ledger, policy: PolicySource, ledger_metrics: bool) -> None:
        self._ledger = ledger
        self._policy = policy
        self._sidecar_metrics = SidecarMetrics()
        self._ledger_metrics = LedgerMetrics(ledger.reader, policy) if ledger_metrics else None
        self._page = SharedWork(self._render)
        self._otlp: OtlpExport | None = None
        self._exports_spans = False
        self._run_spans: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(self._page.cancel)
            if self._ledger_metrics:
                stack.callback(self._ledger_metrics.close)
            if signals := configured_signals():
                self._otlp = otlp = OtlpExport(signals, self._read)
                self._exports_spans = "TRACES" in signals
                stack.push_async_callback(otlp.close)
                # With this delay, a sidecar that serves only `outlay runs` ends before it exports.
                delay_s = 0 if self._ledger_metrics else _QUIET_START_S
                stack.callback(asyncio.get_running_loop().call_later(delay_s, otlp.start).cancel)
                stack.push_async_callback(lambda: asyncio.gather(*self._run_spans))
            yield

    def answered(self, message: Message, reply: Struct, seconds: float) -> None:
        self._sidecar_metrics.answered(message, reply, seconds)
        if self._exports_spans and type(message) is Close and type(reply) is not Problem:
            scope = json.decode(message.context, type=Context).scopes[-1]
            # Code that opens a scope makes its span itself. A process's run has no such code.
            if scope.process:
                task = asyncio.create_task(self._export_run(scope.id, message.traceparent))
                self._run_spans.add(task)
                task.add_done_callback(self._run_spans.discard)

    def refused(self, report: RefusalReport) -> None:
        self._announce(refusal_event(report))

    def approval_changed(self, approval: Approval) -> None:
        self._sidecar_metrics.approvals[approval.status] += 1
        self._announce(approval_event(approval))

    async def scrape(self) -> bytes:
        """The text of `/metrics`."""
        return await self._page.result()

    def _announce(self, event: Event) -> None:
        log.info("%s", event)
        if self._otlp:
            self._otlp.emit(event)

    async def _export_run(self, run_id: str, traceparent: str | None) -> None:
        reader = self._ledger.reader
        with suppress(Rejected, StoreUnavailable):
            if (run := await read_tree(reader, await reader.find_scope(run_id))) and self._otlp:
                self._otlp.emit(run_event(run, traceparent))

    async def _render(self) -> bytes:
        # A thread does the import, so that decisions go on meanwhile.
        prometheus = await asyncio.to_thread(import_module, f"{__name__}.prometheus")
        page: bytes = await prometheus.render(await self._read())
        return page

    async def _read(self) -> Readings:
        readings, store_is_up = Readings(list), self._ledger.fault is None
        if self._ledger_metrics:
            try:
                readings = await self._ledger_metrics.read()
            except StoreUnavailable:
                store_is_up = False
        self._sidecar_metrics.report(readings)
        readings[instruments.STORE_UP] = [Point({}, int(store_is_up))]
        readings[instruments.POLICY_VALID] = [Point({}, int(self._policy.error is None))]
        return readings
