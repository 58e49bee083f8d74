"""Whether memory and speed hold as calls, runs and trees grow."""

import json
import os
import subprocess
from functools import partial
from itertools import count
from typing import Any

from benchmarks import load
from benchmarks.full_store import finish_runs, full_store
from benchmarks.recorder import Recorder
from benchmarks.report import row, table
from benchmarks.rig import OUTLAY, Rig, Server, guarded_by
from benchmarks.stopwatch import medians, process_ms
from benchmarks.timing import Arm, interleave
from outlay_sidecar.ledger.keys import shard

CALLS = 1_000_000
RUNS = 20_000
LONG_RUN_CALLS = 100_000
DEPTH, WIDTH = 20, 1_000
ROUNDS = 30

_KEYS = shard(0)


def scale(rig: Rig) -> None:
    with rig.own_store() as (sidecar, _):
        _sidecar_memory(sidecar)
    with rig.own_store() as (sidecar, redis):
        _redis_memory(sidecar, redis.client)
    full_store(rig)
    with rig.own_store() as (sidecar, _):
        _long_run(sidecar)
    with rig.own_store() as (sidecar, _):
        _trees(rig, sidecar)


def _sidecar_memory(sidecar: Server) -> None:
    def megabytes() -> float:
        kibibytes = subprocess.check_output(["ps", "-o", "rss=", "-p", str(sidecar.process.pid)])
        return int(kibibytes) * 1024 / 1e6

    numbers = count(1)
    readings = {CALLS * percent // 100 for percent in (1, 10, 25, 50, 75, 100)}

    async def connect() -> load.Call:
        call = await load.through_stream(sidecar.port)

        async def call_and_read() -> None:
            await call()
            if (number := next(numbers)) in readings:
                row(f"{number:,} calls from {load.CLIENTS} clients", megabytes())

        return call_and_read

    table("The sidecar's resident memory", "After", "MB")
    row("Starting", megabytes())
    load.drive(connect, CALLS)
    for runs in (RUNS, 2 * RUNS):
        finish_runs(sidecar, RUNS)
        row(f"Then {runs:,} runs of one call each", megabytes())


def _redis_memory(sidecar: Server, redis: Any) -> None:
    def used() -> int:
        memory = redis.info("memory")
        return int(memory["used_memory"] - memory["mem_aof_buffer"] - memory["mem_clients_normal"])

    def freed_by_deleting(pattern: str) -> int:
        keys, before = redis.keys(pattern), used()
        assert len(keys) == RUNS, f"{len(keys)} keys match {pattern}"
        redis.delete(*keys)
        return before - used()

    empty = used()
    finish_runs(sidecar, RUNS)
    call_records = freed_by_deleting(_KEYS.call("*"))
    trails = freed_by_deleting(_KEYS.trail(_KEYS.scope("run", "*")))
    table(f"Redis memory, over {RUNS:,} runs of one call", "What", "Bytes")
    row("A finished run, with its index entry", (used() - empty) // RUNS)
    row("Its audit trail of one row", trails // RUNS)
    row("A call's record, kept for two minutes", call_records // RUNS)
    load.drive(partial(load.through_stream, sidecar.port, run_id="long"), 2_000)
    trail = _KEYS.trail(_KEYS.scope("run", "long"))
    row(
        f"A full audit trail, of {redis.llen(trail):,} rows",
        redis.memory_usage(trail, samples=0),
    )


def _long_run(sidecar: Server) -> None:
    def rate(run_id: str, calls: int = 500, clients: int = 1) -> float:
        return load.drive(partial(load.through_stream, sidecar.port, run_id=run_id), calls, clients)

    def young_run() -> float:
        rate(run_id := os.urandom(12).hex(), calls=10)
        return rate(run_id)

    rate("long", LONG_RUN_CALLS, clients=load.CLIENTS)
    young, old = medians(young_run, partial(rate, "long"), rounds=ROUNDS)
    table("Calls a second from one client, by the calls its run has had", "Calls", "Rate", "Ratio")
    row(10, young, 1.0)
    row(LONG_RUN_CALLS, old, old / young)


def _trees(rig: Rig, sidecar: Server) -> None:
    def path(run_id: str, *agents: int) -> list[dict[str, Any]]:
        limited = {"kind": "subagent", "limits": {"max_cost_nanos": 10**14}}
        return [{"kind": "run", "id": run_id}, *(limited | {"id": str(n)} for n in agents)]

    trees = {
        "A run alone": [path("alone")],
        f"{DEPTH} deep": [path("deep", *range(depth + 1)) for depth in range(DEPTH)],
        f"{WIDTH:,} wide": [path("wide", number) for number in range(WIDTH)],
    }
    recorder, guard = Recorder(sidecar), guarded_by(sidecar)
    for paths in trees.values():
        for scopes in paths:
            recorder.record(scopes)
    direct = Arm(rig, "chat", rig.provider.url)
    arms = [
        Arm(rig, "chat", rig.provider.url, guard | {"OUTLAY_SCOPE": json.dumps(paths[-1])})
        for paths in trees.values()
    ]
    interleave(direct, *arms, calls=1000)
    columns = ("Tree", "Added to a call in its last agent", "`outlay show`")
    table("Milliseconds in a tree of agents, each with a cap, p50", *columns)
    for (name, paths), arm in zip(trees.items(), arms, strict=True):
        run_id = paths[0][0]["id"]
        assert recorder.read(run_id)["spent"]["model_requests"] > 1000 + len(paths)
        show = partial(process_ms, OUTLAY, "show", run_id, env=guard)
        row(name, arm.p50 - direct.p50, *medians(show, rounds=5))
