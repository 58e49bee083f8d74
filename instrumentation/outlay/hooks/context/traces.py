"""Names the run of an OpenTelemetry trace, for `run_boundary: trace`.

A trace that began in this process gives its id. One that a caller brought gets a suffix that the
caller cannot choose, so that a forged `traceparent` never reaches someone else's run.
"""

from __future__ import annotations

import os
import sys

from outlay.hooks.context.wrapping import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RUN_ID = "_outlay_run_id"  # on a span; empty if its trace is no run


def install(sdk: Any) -> None:
    wrap(sdk.Tracer, "start_span", _start_span)


def current_run_id() -> str | None:
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    return (current_span and _run_id_of(current_span())) or None


def _run_id_of(span: Any) -> str | None:
    run_id: str | None = getattr(span, _RUN_ID, None)
    if run_id is None and (context := span.get_span_context()).is_valid:
        run_id = f"{context.trace_id:032x}"
        if context.is_remote:
            run_id += f"-{os.urandom(6).hex()}"
        setattr(span, _RUN_ID, run_id)
    return run_id


def _start_span(
    start: Any, tracer: Any, /, name: str, context: Any = None, *args: Any, **kwargs: Any
) -> Any:
    api = sys.modules["opentelemetry.trace"]
    span = start(tracer, name, context, *args, **kwargs)
    run_id = _run_id_of(api.get_current_span(context))
    # An SDK's span around its own request is no unit of work: each call would get a fresh budget.
    kind = args[0] if args else kwargs.get("kind")
    if run_id is None and (kind is api.SpanKind.CLIENT or str(name).startswith("outlay.")):
        run_id = ""
    if run_id is not None and span is not api.INVALID_SPAN:
        setattr(span, _RUN_ID, run_id)
    return span
