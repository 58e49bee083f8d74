"""Spans in the agent's own trace. With no tracer set, nothing is imported and nothing is made."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from outlay.errors import BudgetExhausted, OutlayError
from outlay.startup.export import fallback_tracer

# An attribute whose value is None is left out.
Attributes = Mapping[str, Any]


class Span:
    """A span, or nothing: it is false, and its methods do nothing, when it does not record."""

    __slots__ = ("otel",)

    def __init__(self, otel: Any = None) -> None:
        self.otel = otel

    def __bool__(self) -> bool:
        return self.otel is not None and bool(self.otel.is_recording())

    def set(self, attributes: Attributes) -> None:
        if self:
            self.otel.set_attributes(_present(attributes))

    def event(self, name: str, attributes: Attributes) -> None:
        if self:
            self.otel.add_event(name, _present(attributes))

    def fail(self, error: BaseException | str) -> None:
        """Only Outlay's own errors are described: any other may quote a prompt or a key."""
        if not self:
            return
        from opentelemetry.trace import StatusCode

        self.set({"error.type": error if isinstance(error, str) else type(error).__qualname__})
        if isinstance(error, OutlayError):
            self.set(refusal_attributes(error))
        self.otel.set_status(
            StatusCode.ERROR, str(error) if isinstance(error, OutlayError) else None
        )

    def end(self, at_ns: int | None = None) -> None:
        if self:
            self.otel.end(at_ns)


NO_SPAN = Span()


def tracing() -> bool:
    """Whether a tracer is set: ask before working out attributes on a hot path."""
    return _tracer() is not None


def start(name: str, attributes: Attributes | None = None) -> Span:
    """A child of the current span that does not become current. The caller ends it."""
    tracer = _tracer()
    if tracer is None:
        return NO_SPAN
    return Span(tracer.start_span(name, attributes=_present(attributes or {})))


@contextmanager
def current(name: str, attributes: Attributes | None = None) -> Iterator[Span]:
    """A span that is current for the block, and fails if the block raises."""
    span = start(name, attributes)
    if span.otel is None:
        yield span
        return
    from opentelemetry.trace import use_span

    with use_span(
        span.otel, end_on_exit=True, record_exception=False, set_status_on_exception=False
    ):
        try:
            yield span
        except Exception as error:
            span.fail(error)
            raise


def traceparent() -> str | None:
    """The current span, as W3C Trace Context writes it."""
    context = _current_context()
    if context is None:
        return None
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"


def trace_id() -> str | None:
    context = _current_context()
    return None if context is None else f"{context.trace_id:032x}"


def refusal_attributes(error: OutlayError) -> Attributes:
    attributes: dict[str, Any] = {"outlay.decision": error.code}
    if isinstance(error, BudgetExhausted):
        attributes |= {
            "outlay.run.id": error.run_id,
            "outlay.budget.name": error.budget,
            "outlay.budget.scope": error.scope,
            "outlay.budget.limit": error.limit,
            "outlay.budget.limit_value": error.limit_value,
            "outlay.budget.observed": error.observed,
        }
    return attributes


def _api() -> Any:
    """The tracing API, once the program has imported it: before that it can have set no tracer."""
    trace = sys.modules.get("opentelemetry.trace")
    # Another thread may be half-way through the import; this name is among the last defined.
    return trace if hasattr(trace, "use_span") else None


def _current_context() -> Any:
    trace = _api()
    if trace is None:
        return None
    context = trace.get_current_span().get_span_context()
    return context if context.is_valid else None


def _tracer() -> Any:
    trace = _api()
    return fallback_tracer() if trace is None else _tracer_of(trace.get_tracer_provider())


@lru_cache(maxsize=1)
def _tracer_of(provider: Any) -> Any:
    from opentelemetry.trace import NoOpTracerProvider, ProxyTracerProvider

    if isinstance(provider, ProxyTracerProvider):
        return fallback_tracer()
    return None if isinstance(provider, NoOpTracerProvider) else provider.get_tracer("outlay")


def _present(attributes: Attributes) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
