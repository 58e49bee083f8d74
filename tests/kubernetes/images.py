"""Local stand-ins for images: what each would have in its environment."""

import os
import subprocess
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

from tests.rig.programs import require

OUTLAY, REDIS, AGENT = "outlay:0.1.0", "redis:8.2", "agent:1"


def local_images(folder):
    for program in ("busybox", "redis-server", "redis-cli"):
        require(program)
    venv.create(folder, symlinks=True)
    link_distribution("openai", next(folder.glob("lib/python*/site-packages")))
    probe = subprocess.run([folder / "bin/python", "-c", "import outlay"], capture_output=True)
    assert b"No module named 'outlay'" in probe.stderr
    host = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return {OUTLAY: host, REDIS: host, AGENT: {"PATH": str(folder / "bin")}}


def link_distribution(name, target):
    """Installs it and what it requires, by links to the test environment's copies."""
    found = distribution(name)
    for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
        if not (target / top).exists():
            (target / top).symlink_to(found.locate_file(top))
    for requirement in map(Requirement, found.requires or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            link_distribution(requirement.name, target)
