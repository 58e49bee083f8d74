"""What the sidecar tells operators."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from msgspec import Struct

from outlay_sidecar.ledger.store import Store
from outlay_sidecar.messages import Approval, Message, Refusal
from outlay_sidecar.policy import PolicySource

log = logging.getLogger("outlay.events")


@dataclass
class Exhaustion:
    outcome: str  # exhausted, cut, busy, unenforceable or shadow
    refusal: Refusal
    service: str
    model: str = ""
    tool: str | None = None
    traceparent: str | None = None


class Telemetry:
    def __init__(self, store: Store, policy: PolicySource, ledger_metrics: bool) -> None:
        pass

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        yield

    def answered(self, message: Message, reply: Struct, seconds: float) -> None:
        pass

    def exhausted(self, event: Exhaustion) -> None:
        log.info("%s", event.refusal.message)

    def approval_changed(self, approval: Approval) -> None:
        log.info("Request %s is %s.", approval.id, approval.status)

    async def scrape(self) -> bytes:
        return b""
