"""What OpenTelemetry's context means for scopes: a trace can be a run, and baggage can name scopes.

Under `run_boundary: trace`, a trace that began in this process gives its id to its run. A trace
that a caller began gets a random suffix, so that a forged `traceparent` cannot join another run.
"""

import os
import sys
from typing import Any

from outlay.protocol import Scope, new_id
from outlay.scopes import baggage

# The attribute in which a span keeps the id of its run. It is empty if the trace is not a run.
RUN_ID = "_outlay_run_id"


def current_run_id() -> str | None:
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    return (current_span and run_id_of(current_span())) or None


def run_id_of(span: Any) -> str | None:
    run_id: str | None = getattr(span, RUN_ID, None)
    if run_id is None and (context := span.get_span_context()).is_valid:
        run_id = f"{context.trace_id:032x}"
        if context.is_remote:
            run_id += f"-{os.urandom(6).hex()}"
        setattr(span, RUN_ID, run_id)
    return run_id


class TraceContext:
    """The baggage and the trace that work came with, kept for where OpenTelemetry loses them."""

    def __init__(self, members: dict[str, str], run_id: str | None = None) -> None:
        self.baggage = members
        self._run_id = run_id

    def run_id(self) -> str | None:
        """The work's run under `run_boundary: trace`."""
        return current_run_id() if self._run_id is None else self._run_id


class IncomingRequest(TraceContext):
    """A request to this server, which can be a run with or without a trace.

    The run is made only when a budget needs it, so that a health check does not get one.
    """

    def __init__(self, baggage_header: str) -> None:
        super().__init__(baggage.parse(baggage_header) if baggage_header else {})
        self.has_ended = False
        self.has_started = False
        self.run_scopes: tuple[Scope, ...] | None = None  # down to its run, once that is used
        self._servers_trace = current_run_id()
        # Threads that race to choose an id must agree on one, and `setdefault` is atomic.
        self._ids: dict[str, str] = {}

    def run_id(self) -> str:
        if "run" not in self._ids:
            traced = current_run_id()
            self._ids.setdefault("run", (traced != self._servers_trace and traced) or new_id())
        return self._ids["run"]

    def turn_id(self) -> str:
        return self._ids.setdefault("turn", new_id())
