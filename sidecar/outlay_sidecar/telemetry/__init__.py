"""What the sidecar tells operators: metrics, spans and events.

The OpenTelemetry SDK and the Prometheus client are slow to import, so each waits until it is used.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from copy import deepcopy
from importlib import import_module
from typing import get_args

from msgspec import Struct, json

from outlay.protocol import ApprovalStatus
from outlay_sidecar.ledger.batches import StoreUnavailable
from outlay_sidecar.ledger.operations import Ledger
from outlay_sidecar.policy import PolicySource
from outlay_sidecar.reports.runs import read_tree
from outlay_sidecar.schema import messages as m
from outlay_sidecar.service.core import RefusalReport
from outlay_sidecar.service.dispatch import HANDLERS
from outlay_sidecar.telemetry import instruments
from outlay_sidecar.telemetry.event_log import EventLog
from outlay_sidecar.telemetry.events import Event, approval_event, refusal_event, run_event
from outlay_sidecar.telemetry.instruments import Distribution, Point, Readings
from outlay_sidecar.telemetry.ledger_metrics import LedgerMetrics
from outlay_sidecar.telemetry.otlp import OtlpExport, configured_signals
from outlay_sidecar.telemetry.pacing import SharedWork

_QUIET_START_S = 2
_DECISION_BOUNDS_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)
_WAIT_BOUNDS_S = (0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)


class Telemetry:
    """The service's observer. With `ledger_metrics`, it reports the ledger's totals too."""

    def __init__(self, ledger: Ledger, policy: PolicySource, ledger_metrics: bool) -> None:
        self._ledger = ledger
        self._policy = policy
        self._ledger_metrics = LedgerMetrics(ledger.reader, policy) if ledger_metrics else None
        self._page = SharedWork(self._render)
        self._otlp: OtlpExport | None = None
        self._log = EventLog()
        self._exports_spans = False
        self._run_spans: set[asyncio.Task[None]] = set()
        # The SDK's instruments are too slow to call for every message, so the counts are kept here.
        # Every series exists from the start, so that `rate()` sees its first rise.
        self._since_ms = int(time.time() * 1000)
        self._decisions = {kind: Distribution.empty(_DECISION_BOUNDS_S) for kind in HANDLERS}
        self._waits = {each: Distribution.empty(_WAIT_BOUNDS_S) for each in ("granted", "refused")}
        self._problems = dict.fromkeys(get_args(m.ProblemKind), 0)
        self._approvals = dict.fromkeys(get_args(ApprovalStatus), 0)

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

    def answered(self, message: m.Message, reply: Struct, seconds: float) -> None:
        self._decisions[type(message)].record(seconds)
        if type(reply) is m.Problem:
            self._problems[reply.error] += 1
        elif type(message) is m.Reserve and message.waited_ms and type(reply) is m.Decision:
            if reply.decision not in ("wait", "count"):
                outcome = "granted" if reply.decision == "granted" else "refused"
                self._waits[outcome].record(message.waited_ms / 1000)
        elif self._exports_spans and type(message) is m.Close:
            scope = json.decode(message.context, type=m.Context).scopes[-1]
            # Code that opens a scope makes its span itself. A process's run has no such code.
            if scope.process:
                task = asyncio.create_task(self._export_run(scope.id, message.traceparent))
                self._run_spans.add(task)
                task.add_done_callback(self._run_spans.discard)

    def refused(self, report: RefusalReport) -> None:
        event = refusal_event(report)
        self._log.write_refusal(event, report.count)
        self._export(event)

    def approval_changed(self, approval: m.Approval) -> None:
        self._approvals[approval.status] += 1
        event = approval_event(approval)
        self._log.write(event)
        self._export(event)

    async def scrape(self) -> bytes:
        """The text of `/metrics`."""
        return await self._page.result()

    def _export(self, event: Event) -> None:
        if self._otlp:
            self._otlp.emit(event)

    async def _export_run(self, run_id: str, traceparent: str | None) -> None:
        reader = self._ledger.reader
        with suppress(m.Rejected, StoreUnavailable):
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
        by_op = {str(kind.__struct_config__.tag): each for kind, each in self._decisions.items()}
        for instrument, label, values in (
            (instruments.DECISION_DURATION, "op", by_op),
            (instruments.WAIT_DURATION, "outcome", self._waits),
            (instruments.PROBLEMS, "error", self._problems),
            (instruments.APPROVAL_EVENTS, "status", self._approvals),
        ):
            # They are copied, since decisions go on while the readings are written out.
            for name, value in deepcopy(values).items():
                readings[instrument].append(Point({label: name}, value, self._since_ms))
        readings[instruments.STORE_UP] = [Point({}, int(store_is_up))]
        readings[instruments.POLICY_VALID] = [Point({}, int(self._policy.error is None))]
        return readings
