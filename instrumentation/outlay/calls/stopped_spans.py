"""Spans of calls that are over, which end once the sidecar has said what the call cost."""

import os
import threading
import time

from outlay.protocol import Message
from outlay.spans import Span

PATIENCE_S = 1.0

_waiting: set["StoppedSpan"] = set()
_this_thread = threading.local()
os.register_at_fork(after_in_child=_waiting.clear)


class StoppedSpan:
    __slots__ = ("_span", "_stopped_at_ns")

    def __init__(self, span: Span) -> None:
        self._span, self._stopped_at_ns = span, time.time_ns()
        _waiting.add(self)

    def end(self, settled: Message) -> None:
        _this_thread.is_ending = True
        try:
            self._span.set({"outlay.cost_nanos": settled.get("cost_nanos")})
            self._span.end(self._stopped_at_ns)
        finally:
            _this_thread.is_ending = False
            _waiting.discard(self)


def end_all() -> None:
    """Wait briefly for their costs. A span whose cost does not come ends without it."""
    if getattr(_this_thread, "is_ending", False):
        return  # a span processor is flushing, in the very thread that would bring the costs
    late, deadline = _waiting.copy(), time.monotonic() + PATIENCE_S
    while (late := late & _waiting) and time.monotonic() < deadline:
        time.sleep(0.001)
    for span in late:
        span.end({})
