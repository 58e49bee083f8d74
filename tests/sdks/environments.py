"""Virtual environments for packages that cannot share the project's, kept between test runs."""

import hashlib
import os
import subprocess
import sys

import pytest
from filelock import FileLock
from platformdirs import user_cache_path
from uv import find_uv_bin

# Old releases that cannot be installed or imported on a new Python, and the first such Python.
BROKEN_FROM = {
    "urllib3==1.25.11": (3, 12),
    "urllib3==1.26": (3, 12),
    "pydantic<2.12": (3, 14),
    "langchain<1": (3, 14),
    "instructor==1.7.9": (3, 14),
}


def python_with(*requirements, compiled=True):
    """A Python that has these packages, and not Outlay. Offline, a test skips, or fails in CI.

    Compiling it all takes longer than it saves, if the tests import little of it.
    """
    for requirement in BROKEN_FROM.keys() & requirements:
        if sys.version_info >= BROKEN_FROM[requirement]:
            pytest.skip(f"{requirement} does not run on this Python")
    name = hashlib.sha256(repr((sys.version, requirements)).encode()).hexdigest()[:16]
    folder = user_cache_path("outlay-tests", ensure_exists=True) / name
    python, ready = folder / "bin" / "python", folder / "ready"
    with FileLock(f"{folder}.lock"):
        if not (ready.exists() and python.exists()):
            _uv("venv", "--clear", "--python", sys.executable, folder)
            options = ["--compile-bytecode"] if compiled else []
            _uv("pip", "install", *options, "--python", python, *requirements)
            ready.touch()
    return python


def _uv(*arguments):
    done = subprocess.run([find_uv_bin(), *arguments], capture_output=True, text=True)
    if done.returncode:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"could not build an environment: {done.stderr}")
