"""The metrics that only this sidecar knows.

They are kept in plain lists, since the SDK's instruments are too slow to call for every message.
"""

import time
from bisect import bisect_left
from typing import get_args

from msgspec import Struct

from outlay_sidecar.schema.messages import (
    AgentMessage,
    Decision,
    Message,
    Problem,
    ProblemKind,
    Reserve,
)
from outlay_sidecar.telemetry import instruments
from outlay_sidecar.telemetry.instruments import Distribution, Point, Readings

_DECISION_BOUNDS_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)
_WAIT_BOUNDS_S = (0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)


class _Durations:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def record(self, seconds: float) -> None:
        self.counts[bisect_left(self.bounds, seconds)] += 1
        self.total += seconds

    def read(self) -> Distribution:
        return Distribution(self.bounds, tuple(self.counts), self.total)


class SidecarMetrics:
    """Every series exists from the start, so that `rate()` sees its first rise."""

    def __init__(self) -> None:
        self._since_ms = int(time.time() * 1000)
        self._decisions = {kind: _Durations(_DECISION_BOUNDS_S) for kind in get_args(AgentMessage)}
        self._waits = {outcome: _Durations(_WAIT_BOUNDS_S) for outcome in ("granted", "refused")}
        self._problems = dict.fromkeys(get_args(ProblemKind), 0)
        self.approvals = dict.fromkeys(("pending", "approved", "denied", "timed_out"), 0)

    def answered(self, message: Message, reply: Struct, seconds: float) -> None:
        self._decisions[type(message)].record(seconds)
        if type(reply) is Problem:
            self._problems[reply.error] += 1
        elif type(message) is Reserve and message.waited_ms and type(reply) is Decision:
            self._note_wait(message.waited_ms, reply.decision)

    def _note_wait(self, waited_ms: int, decision: str) -> None:
        if decision not in ("wait", "count"):
            self._waits["granted" if decision == "granted" else "refused"].record(waited_ms / 1000)

    def report(self, readings: Readings) -> None:
        by_op = {kind.__struct_config__.tag: d.read() for kind, d in self._decisions.items()}
        waits = {outcome: durations.read() for outcome, durations in self._waits.items()}
        for instrument, label, values in (
            (instruments.DECISION_DURATION, "op", by_op),
            (instruments.WAIT_DURATION, "outcome", waits),
            (instruments.PROBLEMS, "error", self._problems),
            (instruments.APPROVAL_EVENTS, "status", self.approvals),
        ):
            readings[instrument] = [Point({label: n}, v, self._since_ms) for n, v in values.items()]
