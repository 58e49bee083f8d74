"""Names and paths in an injected pod. The chart's admission policies repeat some of them."""

from pathlib import PurePosixPath
from typing import Literal

Mode = Literal["sidecar", "central"]

PREFIX = "outlay.dev/"
# A pod's author writes these annotations.
INJECT = PREFIX + "inject"
CONTAINERS = PREFIX + "containers"
PORT = PREFIX + "port"
METRICS_PORT = PREFIX + "metrics-port"
# The webhook writes an annotation that lists the containers it guarded, and a label.
GUARDED = PREFIX + "guarded"
MODE_LABEL = PREFIX + "mode"

SETUP_CONTAINER = "outlay-setup"
SIDECAR_CONTAINER = "outlay-sidecar"
METRICS_PORT_NAME = "outlay-metrics"

# Agents mount this volume and no other of Outlay's.
PAYLOAD_VOLUME = "outlay-payload"
PAYLOAD = PurePosixPath("/outlay")
# These are inside PAYLOAD. pod_sitecustomize.py cannot import them, so it repeats some.
ENTRY = "pod"  # the folder that goes first on PYTHONPATH
GUARD = "guard"
INHERITED = "inherited"  # a file for each container, with the PYTHONPATH it would have had
SHELL = "busybox"
AGENT_TOKEN = "token"

IDENTITY_VOLUME = "outlay-identity"
IDENTITY = PurePosixPath("/var/run/secrets/outlay")
STATE_VOLUME = "outlay-state"
STATE = PurePosixPath("/var/run/outlay")
# This is inside STATE. The chart's own pods use the same path, so one Redis URL suits them all.
REDIS_TLS = "redis-tls"


def audience(mode: Mode) -> str:
    """The audience of a pod's identity token. Each mode has its own, to keep the two apart."""
    return PREFIX + mode
