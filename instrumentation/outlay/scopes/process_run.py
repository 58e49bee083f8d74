"""Lets a process that was given no run share a run of its own with all its descendants."""

import os

VARIABLE = "OUTLAY_PROCESS_RUN"


def claim() -> tuple[str, bool]:
    """The run's id, and whether this process began it. After `exec` it is the same process."""
    if not os.environ.get(VARIABLE):
        os.environ[VARIABLE] = f"{os.getpid()}:{os.urandom(12).hex()}"
    pid, _, run_id = os.environ[VARIABLE].rpartition(":")
    return run_id, pid == str(os.getpid())


def forget() -> None:
    os.environ.pop(VARIABLE, None)
