"""Names and paths in an injected pod. The chart's admission rules spell some of them too."""

from pathlib import PurePosixPath
from typing import Any, Literal

Json = dict[str, Any]
Mode = Literal["sidecar", "central"]

PREFIX = "outlay.dev/"
# Annotations that a pod's author writes.
INJECT = PREFIX + "inject"
CONTAINERS = PREFIX + "containers"
PORT = PREFIX + "port"
METRICS_PORT = PREFIX + "metrics-port"
# What the webhook writes: an annotation naming the containers it guarded, and a label.
GUARDED = PREFIX + "guarded"
MODE_LABEL = PREFIX + "mode"

SETUP_CONTAINER = "outlay-setup"
SIDECAR_CONTAINER = "outlay-sidecar"
METRICS_PORT_NAME = "outlay-metrics"

# The only volume that agents see.
PAYLOAD_VOLUME = "outlay-payload"
PAYLOAD = PurePosixPath("/outlay")
ENTRY = "pod"  # the folder, under PAYLOAD, that goes first on PYTHONPATH
GUARD = "guard"
INHERITED = "inherited"  # a file per container, holding the PYTHONPATH it would have had
SHELL = "busybox"
AGENT_TOKEN = "token"

IDENTITY_VOLUME = "outlay-identity"
IDENTITY = PurePosixPath("/var/run/secrets/outlay")
STATE_VOLUME = "outlay-state"
STATE = PurePosixPath("/var/run/outlay")
REDIS_TLS = "redis-tls"  # under STATE, where the chart's own pods mount these files too


def audience(mode: Mode) -> str:
    """Whom a pod's identity token is made out to. One mode's token is no good for the other."""
    return PREFIX + mode
