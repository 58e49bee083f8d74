"""Exports by OTLP from threads of its own. The event loop only ever adds to a bounded queue."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Coroutine
from queue import SimpleQueue
from typing import Any

from outlay_sidecar.telemetry.events import Event
from outlay_sidecar.telemetry.instruments import Readings

log = logging.getLogger("outlay.telemetry")

MAX_QUEUED_EVENTS = 2048
FLUSH_S = 2.0  # the most that a dead collector adds to exit
_LOAD_S = 15.0
_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}


def configured_signals() -> dict[str, str]:
    """The signals that the standard variables send somewhere, each with its exporter's package."""
    signals: dict[str, str] = {}
    if os.getenv("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return signals
    for signal in ("METRICS", "TRACES", "LOGS"):
        exporters = (os.getenv(f"OTEL_{signal}_EXPORTER") or "otlp").lower()
        if _setting(signal, "ENDPOINT") and "otlp" in exporters:
            protocol = _setting(signal, "PROTOCOL") or "http/protobuf"
            if protocol in _PACKAGES:
                signals[signal] = _PACKAGES[protocol]
            else:
                log.warning(
                    "%s are not exported: the OTLP protocol must be http/protobuf or grpc, not %r.",
                    signal.capitalize(),
                    protocol,
                )
    return signals


def _setting(signal: str, name: str) -> str:
    value = os.getenv(f"OTEL_EXPORTER_OTLP_{signal}_{name}")
    return (value or os.getenv(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


class OtlpExport:
    def __init__(
        self, signals: dict[str, str], read: Callable[[], Coroutine[Any, Any, Readings]]
    ) -> None:
        self._signals = signals
        self._read = read
        self._loop = asyncio.get_running_loop()
        self._events: SimpleQueue[Event | None] = SimpleQueue()
        self._loaded = threading.Event()
        self._closed = False
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = self._thread or _daemon(self._export)

    def emit(self, event: Event) -> None:
        self.start()
        if self._events.qsize() < MAX_QUEUED_EVENTS:
            self._events.put(event)

    async def close(self) -> None:
        """Sends what is left, as far as the collector takes it in time."""
        if self._thread is None:
            return
        self._events.put(None)
        await asyncio.to_thread(self._loaded.wait, _LOAD_S)
        await asyncio.to_thread(self._thread.join, FLUSH_S)
        self._closed = True
        if self._thread.is_alive():
            log.warning("The last telemetry was dropped: no collector took it in %g s.", FLUSH_S)

    def _export(self) -> None:
        try:
            from outlay_sidecar.telemetry.otel_sdk import Providers

            providers = Providers(self._signals, self._read_from_thread)
        except Exception as error:  # a bad OTEL_* value must not stop the budgets
            log.error("Nothing is exported by OTLP: %s", error)
            return
        finally:
            self._loaded.set()
        # Metrics are sent at once, so that even a short-lived sidecar has two samples to compare.
        _daemon(providers.export_metrics)
        while event := self._events.get():
            providers.emit(event)
        for thread in [_daemon(provider.shutdown) for provider in providers.all]:
            thread.join()

    def _read_from_thread(self, timeout_s: float) -> Readings:
        if self._closed:
            return Readings(list)
        return asyncio.run_coroutine_threadsafe(self._read(), self._loop).result(timeout_s)


def _daemon(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name="outlay-otlp", daemon=True)
    thread.start()
    return thread
