"""`python -m benchmarks [SECTION ...]` prints every section, or those named."""

import os
import platform
import sys

from benchmarks import latency, throughput
from benchmarks.rig import rig

SECTIONS = {
    "latency": latency.beside_hardcap,
    "throughput": throughput.throughput,
    "interfaces": latency.interfaces,
}

if unknown := set(sys.argv[1:]) - SECTIONS.keys():
    sys.exit(f"There is no section {min(unknown)!r}. Choose from: {', '.join(SECTIONS)}.")
# Nothing may look beyond loopback.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in sys.argv[1:] or SECTIONS:
    with rig() as servers:
        SECTIONS[name](servers)
