"""`python -m benchmarks [SECTION ...]` prints every section, or those named."""

import os
import platform
import sys

from benchmarks import calibration, latency, overspend, profile, scale, startup, steps, throughput
from benchmarks.rig import rig

SECTIONS = {
    "latency": latency.beside_hardcap,
    "profile": profile.profile,
    "throughput": throughput.throughput,
    "interfaces": latency.interfaces,
    "overspend": overspend.overspend,
    "startup": startup.startup,
    "scale": scale.scale,
    "calibration": calibration.calibration,
    "steps": steps.steps,
}

if unknown := set(sys.argv[1:]) - SECTIONS.keys():
    sys.exit(f"There is no section {min(unknown)!r}. Choose from: {', '.join(SECTIONS)}.")
# Nothing may look beyond loopback.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true"}
# Nor may the user's own sidecar, store or collector be drawn in.
for variable in [name for name in os.environ if name.startswith(("OUTLAY_", "OTEL_"))]:
    del os.environ[variable]
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in sys.argv[1:] or SECTIONS:
    with rig() as servers:
        SECTIONS[name](servers)
