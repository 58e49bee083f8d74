"""Outside programs, ports and waiting."""

import os
import shutil
import socket
import subprocess
import sys
import time

import pytest


def require(name):
    """The program's path. Without it, a test skips on a user's machine and fails in CI."""
    if path := shutil.which(name):
        return path
    if os.environ.get("CI") == "true":
        pytest.fail(f"{name} is not installed")
    pytest.skip(f"needs {name}, which is not on PATH")


def outlay_run(flags, command, variables, **options):
    """Runs a command under `outlay run`, with these variables added, and captures its output."""
    launcher = [sys.executable, "-m", "outlay_sidecar", "run", *flags, "--"]
    env = os.environ | variables
    return subprocess.run([*launcher, *command], env=env, capture_output=True, text=True, **options)


def bound_socket(port=0):
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind(("127.0.0.1", port))
    return sock


def free_port():
    with bound_socket() as sock:
        return sock.getsockname()[1]


def eventually(check, seconds=30):
    """Poll until `check` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.02)
    return result
