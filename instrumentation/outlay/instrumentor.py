"""For programs that prefer a line of code to a launcher or a variable."""

import os
from collections.abc import Collection
from typing import Any

from outlay import hooks
from outlay.errors import ConfigError

# What OpenTelemetry's loader passes to every instrumentor.
_LOADER_OPTIONS = {"skip_dep_check", "raise_exception_on_conflict"}


class OutlayInstrumentor:
    """Has the methods of OpenTelemetry's `BaseInstrumentor`, whose package it does not need."""

    @property
    def is_instrumented_by_opentelemetry(self) -> bool:
        return hooks.is_active()

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def instrument(self, **options: Any) -> None:
        """Guard this process's model and tool calls, through the sidecar at OUTLAY_URL."""
        # A limit passed here and ignored would be no limit at all.
        if names := sorted(options.keys() - _LOADER_OPTIONS):
            raise ConfigError(
                f"instrument() does not take {', '.join(names)}: set the sidecar with OUTLAY_URL, "
                "and limits in its policy or with outlay.run()"
            )
        if not hooks.is_active() and not os.environ.get("OUTLAY_URL"):
            raise ConfigError(
                "OUTLAY_URL is not set: point it at `outlay serve`, "
                "or start this program with `outlay run`"
            )
        hooks.activate()

    def uninstrument(self) -> None:
        hooks.deactivate()
