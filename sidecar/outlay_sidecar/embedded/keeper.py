"""Keeps the store's Valkey running while anyone uses it, and stops it soon after.

It runs as a script of its own, in the store's folder, on the standard library alone. Three file
locks tell which processes are alive. The kernel drops a dead holder's lock, so none goes stale.

users.lock   shared by every process that uses the store
keeper.lock  taken by whoever starts a keeper, and inherited by that keeper
server.lock  inherited by Valkey, so that two servers never write the same files
"""

import ctypes
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

SOCKET = "valkey.sock"
LOG = "valkey.log"
USERS_LOCK = "users.lock"
KEEPER_LOCK = "keeper.lock"
SERVER_LOCK = "server.lock"

# The server outlives its last user by this long, so that the next command need not start it.
_LINGER_SECONDS = 2.0
_TICK_SECONDS = 0.25
_PR_SET_PDEATHSIG = 1

_SETTINGS = {
    "port": "0",
    "unixsocket": SOCKET,
    "unixsocketperm": "600",
    "maxmemory-policy": "noeviction",
    "save": "",
    "appendonly": "yes",
    "aof-load-truncated": "yes",
    # With `everysec`, a busy disk delays writes past their replies, and a kill then loses them.
    # With `no`, every write reaches the kernel first. The keeper does the syncing.
    "appendfsync": "no",
    # The log is replayed at each start, so it is kept small.
    "auto-aof-rewrite-min-size": "8mb",
    "pidfile": "valkey.pid",
    "loglevel": "warning",
}


def try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def send(path: str, command: bytes) -> bytes:
    """The start of the server's reply, or nothing if no server answers."""
    with socket.socket(socket.AF_UNIX) as connection, suppress(OSError):
        connection.settimeout(1)
        connection.connect(path)
        connection.sendall(command + b"\r\n")
        return connection.recv(64)
    return b""


def keep(binary: str) -> int:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.umask(0o077)
    with Path(USERS_LOCK).open("ab") as users, Path(SERVER_LOCK).open("ab") as server_lock:
        while not try_lock(server_lock):
            send(SOCKET, b"SHUTDOWN")  # a server that outlived its keeper
            time.sleep(0.02)
        server = _start_server(binary, server_lock)
        last_used = time.monotonic()
        while True:
            time.sleep(_TICK_SECONDS)
            if (exit_code := server.poll()) is not None:
                if exit_code > 0:
                    return 1  # it gave up by itself, and its log says why
                server = _start_server(binary, server_lock)
            _sync_to_disk()
            if not try_lock(users):
                last_used = time.monotonic()
            elif time.monotonic() - last_used < _LINGER_SECONDS:
                fcntl.flock(users, fcntl.LOCK_UN)
            else:
                _stop_server(server)  # the lock is still held, so new users wait
                return 0


def _start_server(binary: str, server_lock: IO[bytes]) -> subprocess.Popen[bytes]:
    flags = [word for name, value in _SETTINGS.items() for word in (f"--{name}", value)]
    return subprocess.Popen(
        [binary, *flags],
        pass_fds=[server_lock.fileno()],
        preexec_fn=_end_with_keeper if sys.platform == "linux" else None,
    )


def _end_with_keeper() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _stop_server(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    try:
        server.wait(10)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()


def _sync_to_disk() -> None:
    for path in Path("appendonlydir").glob("*.incr.aof"):
        # A rewrite may have replaced the file. Valkey reports a failing disk itself.
        with suppress(OSError), path.open("rb") as file:
            os.fsync(file)


if __name__ == "__main__":
    sys.exit(keep(sys.argv[1]))
