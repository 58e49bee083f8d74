"""Whether memory and speed hold as calls, runs and trees grow."""

import json
import os
import subprocess
from functools import partial
from typing import Any

from benchmarks import load
from benchmarks.recorder import Recorder
from benchmarks.report import row, table
from benchmarks.rig import OUTLAY, Rig, Server, guarded_by
from benchmarks.stopwatch import medians, process_ms
from benchmarks.timing import Arm, interleave
from outlay_sidecar.ledger.keys import shard
from tests.rig.programs import eventually

CALLS = 1_000_000
STORED_RUNS = 1_000_000
REAL_RUNS = 20_000  # the other stored runs are copies of one, which saves minutes
LONG_RUN_CALLS = 100_000
DEPTH, WIDTH = 20, 1_000
ROUNDS = 15

_KEYS = shard(0)
_RUNS_AT_ONCE = 25
_COPIES_AT_ONCE = 10_000
# KEYS: a run, its audit trail, the index of runs. ARGV: the run's id, first and last copy.
_COPY_RUN = """
local active_ms = redis.call('ZSCORE', KEYS[3], ARGV[1])
for number = ARGV[2], ARGV[3] do
  local id = string.format('%024x', number)
  for _, key in ipairs({KEYS[1], KEYS[2]}) do
    assert(redis.call('COPY', key, (key:gsub(ARGV[1], id))) == 1)
  end
  redis.call('ZADD', KEYS[3], active_ms - number, id)
end
"""


def scale(rig: Rig) -> None:
    for part in (_sidecar_memory, _redis_memory, _full_store, _long_run, _trees):
        # Each on a store of its own, so that no part pays for another's records expiring.
        redis = rig.new_redis()
        sidecar = rig.sidecar(redis_url=redis.url)
        part(rig, sidecar, redis)
        sidecar.kill()
        redis.stop()


def _finish_runs(sidecar: Server, count: int) -> None:
    load.drive(partial(load.whole_runs, sidecar.port, _RUNS_AT_ONCE), count // _RUNS_AT_ONCE, 4)


def _sidecar_memory(_: Rig, sidecar: Server, __: Any) -> None:
    def megabytes() -> float:
        kibibytes = subprocess.check_output(["ps", "-o", "rss=", "-p", str(sidecar.process.pid)])
        return int(kibibytes) * 1024 / 1e6

    table("The sidecar's resident memory", "After", "MB")
    row("Starting", megabytes())
    made = 0
    for calls in (CALLS // 100, CALLS // 10, CALLS // 4, CALLS // 2, CALLS * 3 // 4, CALLS):
        load.drive(partial(load.through_stream, sidecar.port), calls - made)
        row(f"{(made := calls):,} calls from 64 clients", megabytes())
    for runs in (REAL_RUNS, 2 * REAL_RUNS):
        _finish_runs(sidecar, REAL_RUNS)
        row(f"Then {runs:,} runs of one call each", megabytes())


def _redis_memory(_: Rig, sidecar: Server, redis: Any) -> None:
    def used() -> int:
        memory = redis.client.info("memory")
        return int(memory["used_memory"] - memory["mem_aof_buffer"] - memory["mem_clients_normal"])

    def freed_by_deleting(pattern: str) -> int:
        keys, before = redis.client.keys(pattern), used()
        assert len(keys) == REAL_RUNS, f"{len(keys)} keys match {pattern}"
        redis.client.delete(*keys)
        return before - used()

    empty = used()
    _finish_runs(sidecar, REAL_RUNS)
    call_records = freed_by_deleting(_KEYS.call("*"))
    trails = freed_by_deleting(_KEYS.trail(_KEYS.scope("run", "*")))
    table(f"Redis memory, over {REAL_RUNS:,} runs of one call", "What", "Bytes")
    row("A finished run, with its index entry", (used() - empty) // REAL_RUNS)
    row("Its audit trail of one row", trails // REAL_RUNS)
    row("A call's record, kept for two minutes", call_records // REAL_RUNS)
    load.drive(partial(load.through_stream, sidecar.port, run_id="long"), 2_000)
    trail = _KEYS.trail(_KEYS.scope("run", "long"))
    row(
        f"A full audit trail, of {redis.client.llen(trail):,} rows",
        redis.client.memory_usage(trail, samples=0),
    )


def _fill(sidecar: Server, redis: Any) -> str:
    """Returns the id of a run."""
    _finish_runs(sidecar, REAL_RUNS)
    run_id: str = redis.client.zrange(_KEYS.runs, 0, 0)[0].decode()
    run, copies = _KEYS.scope("run", run_id), STORED_RUNS - REAL_RUNS
    for first in range(1, copies + 1, _COPIES_AT_ONCE):
        last = min(first + _COPIES_AT_ONCE - 1, copies)
        redis.client.eval(_COPY_RUN, 3, run, _KEYS.trail(run), _KEYS.runs, run_id, first, last)
    assert redis.client.zcard(_KEYS.runs) == STORED_RUNS
    eventually(lambda: not redis.client.info("persistence")["aof_rewrite_in_progress"], 300)
    return run_id


def _full_store(rig: Rig, sidecar: Server, redis: Any) -> None:
    run_id = _fill(sidecar, redis)
    # A new sidecar for each store, so that only the stores differ.
    sidecar.kill()
    empty, full = rig.sidecar(), rig.sidecar(redis_url=redis.url)
    stored = f"{STORED_RUNS:,} stored runs"
    table(f"Calls a second with {stored}", "Clients", "Empty store", "Full store", "Ratio")
    for clients, calls in ((1, 1_000), (64, 5_000)):
        arms = (
            partial(load.drive, partial(load.through_stream, each.port), calls, clients)
            for each in (empty, full)
        )
        rates = medians(*arms, rounds=ROUNDS)
        row(clients, *rates, rates[1] / rates[0])

    table(f"Milliseconds for commands with {stored}", "Command", "p50")
    # No run has failed, so the filter searches as far as it ever does.
    for line in ("runs", "runs --limit 1000", "runs --status failed", "show ID"):
        words = line.replace("ID", run_id).split()
        command = partial(process_ms, OUTLAY, *words, env=guarded_by(full))
        row(f"`outlay {line}`", *medians(command, rounds=5))
    empty.kill()
    full.kill()


def _long_run(_: Rig, sidecar: Server, __: Any) -> None:
    def rate(run_id: str, calls: int = 500, clients: int = 1) -> float:
        return load.drive(partial(load.through_stream, sidecar.port, run_id=run_id), calls, clients)

    def young_run() -> float:
        rate(run_id := os.urandom(12).hex(), calls=10)
        return rate(run_id)

    rate("long", LONG_RUN_CALLS, clients=load.CLIENTS)
    young, old = medians(young_run, partial(rate, "long"), rounds=2 * ROUNDS)
    table("Calls a second from one client, by the calls its run has had", "Calls", "Rate", "Ratio")
    row(10, young, 1.0)
    row(LONG_RUN_CALLS, old, old / young)


def _trees(rig: Rig, sidecar: Server, _: Any) -> None:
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
