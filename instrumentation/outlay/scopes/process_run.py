"""Lets a process that no run was named for share its own run with all its descendants."""

import os

VARIABLE = "OUTLAY_PROCESS_RUN"


def install(_: object) -> None:
    process_run()


def process_run() -> tuple[str, bool]:
    """The run's id, and whether this process began it. `exec` keeps the pid, and so the claim."""
    if not os.environ.get(VARIABLE):
        os.environ[VARIABLE] = f"{os.getpid()}:{os.urandom(12).hex()}"
    pid, _, run_id = os.environ[VARIABLE].rpartition(":")
    return run_id, pid == str(os.getpid())


def forget() -> None:
    os.environ.pop(VARIABLE, None)
