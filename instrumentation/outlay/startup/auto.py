"""Start-up with no code: from `outlay.pth`, and from OpenTelemetry's loader."""

import os
import sys

from outlay.hooks import activate


def start() -> None:
    """Guard this process or end it. Both callers would log an exception and go on unguarded."""
    disabled = os.environ.get("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "").replace(",", " ").split()
    if "outlay" in disabled and not os.environ.get("OUTLAY_URL"):
        return
    try:
        activate()
    except Exception as error:
        print(f"outlay: cannot guard this program: {error!r}", file=sys.stderr, flush=True)
        os._exit(os.EX_CONFIG)
