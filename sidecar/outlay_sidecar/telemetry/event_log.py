"""Writes events to the log, without letting refusals flood it."""

import logging
from time import monotonic

from outlay_sidecar.telemetry.events import Event

log = logging.getLogger("outlay.events")

MAX_LINES = 60  # of refusals in one period
_PERIOD_S = 60


class EventLog:
    def __init__(self) -> None:
        self._period_ends = 0.0
        self._lines = 0

    def write(self, event: Event) -> None:
        log.info("%s", event)

    def write_refusal(self, event: Event, count: int) -> None:
        """`count` is how often its run has met this refusal. The 1st, 10th, 100th… are written."""
        if str(count).rstrip("0") != "1":
            return
        if (now := monotonic()) >= self._period_ends:
            self._period_ends, self._lines = now + _PERIOD_S, 0
        self._lines += 1
        if self._lines <= MAX_LINES:
            self.write(event)
        elif self._lines == MAX_LINES + 1:
            log.info("Refusals are left out of the log for up to a minute. Metrics count them all.")
