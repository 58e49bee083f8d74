"""Local stand-ins for images. Each is the set of variables that its processes start with."""

import os
import subprocess
import sys
from pathlib import Path

from tests.launch.harness import foreign_python
from tests.rig.programs import require

OUTLAY, REDIS, AGENT = "outlay:0.1.0", "redis:8.2", "agent:1"


def local_images(folder):
    for program in ("busybox", "redis-server", "redis-cli"):
        require(program)
    python = foreign_python(folder, "openai")
    probe = subprocess.run([python, "-c", "import outlay"], capture_output=True)
    assert b"No module named 'outlay'" in probe.stderr
    host = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return {OUTLAY: host, REDIS: host, AGENT: {"PATH": str(folder / "bin")}}
