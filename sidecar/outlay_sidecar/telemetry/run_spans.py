"""A span for each run that is a whole process. Code that opens a scope makes its span itself."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec import json

from outlay_sidecar.ledger.batches import StoreUnavailable
from outlay_sidecar.ledger.client import Store
from outlay_sidecar.reports.runs import find_scope, read_tree
from outlay_sidecar.schema.messages import Close, Context
from outlay_sidecar.service.problems import Rejected
from outlay_sidecar.telemetry.events import Event, run_event

_decode_context = json.Decoder(Context).decode


class RunSpans:
    def __init__(self, store: Store, emit: Callable[[Event], None]) -> None:
        self._store = store
        self._emit = emit
        self._reading: set[asyncio.Task[None]] = set()

    def closed(self, message: Close) -> None:
        scope = _decode_context(message.context).scopes[-1]
        if scope.process:
            task = asyncio.create_task(self._report(scope.id, message.traceparent))
            self._reading.add(task)
            task.add_done_callback(self._reading.discard)

    async def finish(self) -> None:
        await asyncio.gather(*self._reading)

    async def _report(self, run_id: str, traceparent: str | None) -> None:
        with suppress(Rejected, StoreUnavailable):
            if run := await read_tree(self._store, *await find_scope(self._store, run_id)):
                self._emit(run_event(run, traceparent))
