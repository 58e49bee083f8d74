"""How long `outlay calibrate` takes, and what it does to live decisions meanwhile."""

import asyncio
import json
import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from statistics import median, quantiles

import uvloop

from benchmarks import load
from benchmarks.report import row, table
from benchmarks.rig import OUTLAY, Rig, Server

RUNS_PER_CALL, ROUNDS = 100, 3


def calibration(rig: Rig) -> None:
    sidecar, stored = rig.sidecar(), 0
    calibrate = partial(_calibrate, sidecar)
    table("Seconds for `outlay calibrate`, start to exit", "Runs", "JSON", "With the report")
    for runs in (1_000, 100_000):
        fill = partial(load.whole_runs, sidecar.port, RUNS_PER_CALL)
        load.drive(fill, (runs - stored) // RUNS_PER_CALL, clients=2)
        stored = runs
        assert json.loads(calibrate("--json"))["groups"][0]["runs"] == runs
        report = partial(calibrate, "--html", str(rig.folder / "report.html"))
        row(runs, _seconds(partial(calibrate, "--json")), _seconds(report))

    table("Milliseconds for a live decision", "Meanwhile", "Decisions", "p50", "p99", "Worst")
    for name, work in (("Nothing", partial(time.sleep, 2)), ("Calibrating", calibrate)):
        times = [ms for _ in range(ROUNDS) for ms in uvloop.run(_decide_during(work, sidecar))]
        row(name, len(times), median(times), quantiles(times, n=100)[98], max(times))


def _calibrate(sidecar: Server, *flags: str) -> bytes:
    env = os.environ | {"OUTLAY_URL": sidecar.url}
    command = [str(OUTLAY), "calibrate", *flags]
    return subprocess.run(command, env=env, capture_output=True, check=True).stdout


def _seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return median(once() for _ in range(ROUNDS))


async def _decide_during(work: Callable[[], object], sidecar: Server) -> list[float]:
    call, milliseconds = await load.through_stream(sidecar.port), []
    working = asyncio.create_task(asyncio.to_thread(work))
    while not working.done():
        started = time.perf_counter()
        await call()
        milliseconds.append((time.perf_counter() - started) * 1000)
        await asyncio.sleep(0.002)
    await working
    return milliseconds
