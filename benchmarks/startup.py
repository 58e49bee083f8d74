"""What Outlay adds to starting a process, and how long each command takes."""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from subprocess import PIPE

import httpx2

from benchmarks.recorder import Recorder
from benchmarks.report import row, table
from benchmarks.rig import OUTLAY, THREE_BUDGETS, Rig, guarded_by
from benchmarks.stopwatch import medians, process_ms
from tests.rig.programs import eventually

PYTHON_ROUNDS, ROUNDS = 100, 5
_PRINT_ENVIRONMENT = "import json, os; print(json.dumps(dict(os.environ)), flush=True); input()"


def startup(rig: Rig) -> None:
    _python(rig)
    _embedded(rig)
    _commands(rig)


def _new_user(rig: Rig) -> dict[str, str]:
    """The variables of someone who has never run Outlay."""
    folder = rig.folder / os.urandom(4).hex()
    return {"OUTLAY_HOME": str(folder), "XDG_CACHE_HOME": str(folder / "cache")}


def _wait_for_store_to_stop(user: dict[str, str]) -> None:
    eventually(lambda: not Path(user["OUTLAY_HOME"], "store", "valkey.pid").exists())


def _python(rig: Rig) -> None:
    user = _new_user(rig)
    command = (OUTLAY, "run", "--", sys.executable, "-c", _PRINT_ENVIRONMENT)
    run = rig.spawn(*command, env=user, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    environments = {
        "Without Outlay": {},
        "With `OUTLAY_URL`": guarded_by(rig.sidecar()),
        "Under `outlay run`": json.loads(run.stdout.readline()),
    }
    arms = (partial(process_ms, sys.executable, "-c", "pass", env=e) for e in environments.values())
    times = medians(*arms, rounds=PYTHON_ROUNDS)
    table("Milliseconds for a Python process that imports no SDK", "Process", "p50", "Added")
    for name, milliseconds in zip(environments, times, strict=True):
        row(name, milliseconds, milliseconds - times[0])
    run.communicate(b"\n")
    _wait_for_store_to_stop(user)


def _embedded(rig: Rig) -> None:
    run = partial(process_ms, OUTLAY, "run", "--max-cost", 1, "--", "true")
    user, users = _new_user(rig), []

    def first_ever() -> float:
        users.append(_new_user(rig))
        return run(env=users[-1])

    def cold() -> float:
        _wait_for_store_to_stop(user)
        return run(env=user)

    table("Milliseconds with the embedded store", "Command", "p50")
    for name, arm in (
        ("`outlay run -- true`, first after installing", first_ever),
        ("`outlay run -- true`, cold: the store has stopped", cold),
        ("`outlay run -- true`, warm: the store is running", partial(run, env=user)),
        ("`outlay runs`, warm", partial(process_ms, OUTLAY, "runs", env=user)),
    ):
        row(name, *medians(arm, rounds=ROUNDS))
    for each in (*users, user):
        _wait_for_store_to_stop(each)


def _commands(rig: Rig) -> None:
    policy, admin = THREE_BUDGETS + "approvals: true\n", {"OUTLAY_ADMIN_TOKEN": "benchmark"}
    sidecar = rig.sidecar(policy, env=admin)
    env = guarded_by(sidecar) | admin | _new_user(rig)
    outlay = partial(process_ms, OUTLAY, env=env)
    recorder = Recorder(sidecar)
    for number in range(20):
        recorder.record([{"kind": "run", "id": f"run-{number}"}])

    def timed(*arguments: object) -> Callable[[], float]:
        return partial(outlay, *arguments)

    def serve() -> float:
        started = time.perf_counter()
        server = rig.sidecar(policy)
        httpx2.get(f"{server.url}/readyz", verify=False).raise_for_status()
        milliseconds = (time.perf_counter() - started) * 1000
        server.kill()
        return milliseconds

    arms = {
        "--version": timed("--version"),
        "--help": timed("--help"),
        "run -- true": timed("run", "--", "true"),
        "serve (until ready)": serve,
        "check --model gpt-4o": timed("check", rig.write(policy), "--model", "gpt-4o"),
        "runs": timed("runs"),
        "show": timed("show", "run-0"),
        "budgets": timed("budgets"),
        "grant": timed("grant", "run-0", "--max-cost", 1, "--why", "benchmark"),
        "approvals": timed("approvals"),
        "approve": lambda: outlay("approve", recorder.request_approval()),
        "deny": lambda: outlay("deny", recorder.request_approval()),
        "calibrate": timed("calibrate"),
        "payload": lambda: outlay("payload", rig.folder / os.urandom(4).hex()),
    }
    table("Milliseconds for each command, with a sidecar that has 20 runs", "Command", "p50")
    for name, milliseconds in zip(arms, medians(*arms.values(), rounds=ROUNDS), strict=True):
        row(f"`outlay {name}`", milliseconds)
