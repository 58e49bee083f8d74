"""Spans in the agent's own trace. With no tracer set, nothing is imported and nothing is made."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import Any

from outlay import settings
from outlay.errors import BudgetExhausted, OutlayError

log = logging.getLogger("outlay")

# An attribute whose value is None is left out.
Attributes = Mapping[str, Any]

_WAIT_FOR_STOPPED_S = 1.0
_EXPORTERS = {
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http.trace_exporter:OTLPSpanExporter",
    "grpc": "opentelemetry.exporter.otlp.proto.grpc.trace_exporter:OTLPSpanExporter",
}


class Span:
    """A span that may not be recording. If it is not, it is false and its methods do nothing."""

    __slots__ = ("otel",)

    def __init__(self, otel: Any = None) -> None:
        self.otel = otel

    def __bool__(self) -> bool:
        return self.otel is not None and bool(self.otel.is_recording())

    def set(self, attributes: Attributes) -> None:
        if self:
            self.otel.set_attributes(_present(attributes))

    def fail(self, error: BaseException | str) -> None:
        """Only Outlay's own errors are described: any other may quote a prompt or a key."""
        if not self:
            return
        from opentelemetry.trace import StatusCode

        self.set({"error.type": error if isinstance(error, str) else type(error).__qualname__})
        if isinstance(error, OutlayError):
            self.set(_refusal_attributes(error))
        self.otel.set_status(
            StatusCode.ERROR, str(error) if isinstance(error, OutlayError) else None
        )

    def end(self, at_ns: int | None = None) -> None:
        if self:
            self.otel.end(at_ns)


NO_SPAN = Span()


class Tracer:
    """Makes spans with the program's tracer provider, whenever the program sets one."""

    def __init__(self) -> None:
        self._provider_and_tracer: tuple[Any, Any] = (None, None)
        self._stopped: dict[Span, int] = {}  # with the time at which each one stopped
        self._this_thread = threading.local()

    @property
    def is_on(self) -> bool:
        """Ask this before working out attributes on a hot path."""
        return self._otel() is not None

    @property
    def usage_prefixes(self) -> tuple[str, ...]:
        """Standard names are opt-in, since other instrumentors report them for the same call."""
        is_asked_for = settings.variable("OUTLAY_SPAN_USAGE").lower() in ("1", "true")
        return ("outlay", "gen_ai") if is_asked_for else ("outlay",)

    def start(self, name: str, attributes: Attributes) -> Span:
        """A child of the current span that does not become current. The caller ends it."""
        tracer = self._otel()
        return Span(tracer.start_span(name, attributes=_present(attributes))) if tracer else NO_SPAN

    @contextmanager
    def current(self, name: str, attributes: Attributes) -> Iterator[Span]:
        """A span that is current for the block, and fails if the block raises."""
        span = self.start(name, attributes)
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

    def stop(self, span: Span) -> Callable[[Attributes], None]:
        """Fix the span's end time. The function returned adds its last attributes and ends it."""
        self._stopped[span] = stopped_ns = time.time_ns()
        return partial(self._end, span, stopped_ns)

    def end_stopped(self) -> None:
        """Wait briefly for the stopped spans to be ended, and then end the rest as they are."""
        if getattr(self._this_thread, "is_ending", False):
            return  # a span processor is flushing in the very thread that would end them
        stopped, deadline = self._stopped.copy(), time.monotonic() + _WAIT_FOR_STOPPED_S
        while (late := stopped.keys() & self._stopped.copy()) and time.monotonic() < deadline:
            time.sleep(0.001)
        for span in late:
            self._end(span, stopped[span], {})

    def after_fork(self) -> None:
        self._stopped.clear()

    def _end(self, span: Span, stopped_ns: int, attributes: Attributes) -> None:
        self._this_thread.is_ending = True
        try:
            span.set(attributes)
            span.end(stopped_ns)
        finally:
            self._this_thread.is_ending = False
            self._stopped.pop(span, None)

    def _otel(self) -> Any:
        if (api := _otel_api()) is None:
            return self._own_otel
        provider, (known, tracer) = api.get_tracer_provider(), self._provider_and_tracer
        if provider is not known:
            if isinstance(provider, api.ProxyTracerProvider):  # the program has set none yet
                tracer = self._own_otel
            elif isinstance(provider, api.NoOpTracerProvider):
                tracer = None
            else:
                tracer = provider.get_tracer("outlay")
            self._provider_and_tracer = (provider, tracer)
        return tracer

    @cached_property
    def _own_otel(self) -> Any:
        """A tracer for a program that has an OTLP endpoint but sets up no tracing, or else None.

        Its provider is never made the global one, which only the program may set, and only once.
        """
        if not _otlp_setting("ENDPOINT") or "otlp" not in os.getenv("OTEL_TRACES_EXPORTER", "otlp"):
            return None
        protocol = _otlp_setting("PROTOCOL") or "http/protobuf"
        try:
            from opentelemetry.sdk.resources import Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor

            provider = TracerProvider(resource=Resource.create(settings.resource()))
            provider.add_span_processor(BatchSpanProcessor(resolve_name(_EXPORTERS[protocol])()))
        except Exception as error:  # telemetry must never stop a call
            log.warning(
                "outlay: no spans are exported over %s (%r). That takes opentelemetry-sdk and "
                "opentelemetry-exporter-otlp in this program's environment",
                protocol,
                error,
            )
            return None
        return provider.get_tracer("outlay")


def _otel_api() -> Any:
    """OpenTelemetry's tracing API. Until the program imports it there is no trace, and no API."""
    api = sys.modules.get("opentelemetry.trace")
    # Another thread may be halfway through the import, and this name is among the last defined.
    return api if hasattr(api, "use_span") else None


def traceparent() -> str | None:
    """The current span, as W3C Trace Context writes it."""
    if (api := _otel_api()) and (context := api.get_current_span().get_span_context()).is_valid:
        return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"
    return None


def _refusal_attributes(error: OutlayError) -> Attributes:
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


def _otlp_setting(name: str) -> str | None:
    return os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.getenv(f"OTEL_EXPORTER_OTLP_{name}")


def _present(attributes: Attributes) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
