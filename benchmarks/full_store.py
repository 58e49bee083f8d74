"""Decisions and commands on a store that holds a million runs."""

import shutil
from functools import partial
from typing import Any

from benchmarks import load
from benchmarks.report import row, table
from benchmarks.rig import OUTLAY, Rig, Server, guarded_by
from benchmarks.stopwatch import medians, process_ms
from outlay_sidecar.ledger.keys import shard
from tests.rig.programs import eventually

STORED_RUNS = 1_000_000
REAL_RUNS = 20_000  # the others are copies of one of them, which saves minutes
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


def full_store(rig: Rig) -> None:
    # The embedded store's server is built with libc's allocator, which slows as it fills.
    installed = shutil.which("valkey-server") or shutil.which("redis-server")
    for program in (None, installed) if installed else (None,):
        with rig.own_store(program) as (empty, _), rig.own_store(program) as (full, redis):
            run_id = _fill(rig, redis)
            store = f"{STORED_RUNS:,} runs in {_describe(redis)}"
            _decisions(store, empty, full)
            _commands(store, full, run_id)


def finish_runs(sidecar: Server, count: int) -> None:
    load.drive(partial(load.whole_runs, sidecar.port, _RUNS_AT_ONCE), count // _RUNS_AT_ONCE, 4)


def _fill(rig: Rig, redis: Any) -> str:
    """Returns the id of a run."""
    # Not the sidecar that is timed, so that the two arms differ only in their stores.
    finish_runs(filler := rig.sidecar(redis_url=redis.url), REAL_RUNS)
    filler.kill()
    run_id: str = redis.client.zrange(_KEYS.runs, 0, 0)[0].decode()
    run, copies = _KEYS.scope("run", run_id), STORED_RUNS - REAL_RUNS
    for first in range(1, copies + 1, _COPIES_AT_ONCE):
        last = min(first + _COPIES_AT_ONCE - 1, copies)
        redis.client.eval(_COPY_RUN, 3, run, _KEYS.trail(run), _KEYS.runs, run_id, first, last)
    assert redis.client.zcard(_KEYS.runs) == STORED_RUNS
    eventually(lambda: not redis.client.info("persistence")["aof_rewrite_in_progress"], 300)
    return run_id


def _describe(redis: Any) -> str:
    info = redis.client.info()
    name = info.get("server_name", "redis")
    return f"{name.title()} {info[f'{name}_version']} ({info['mem_allocator']})"


def _decisions(store: str, empty: Server, full: Server) -> None:
    table(f"Calls a second with {store}", "Clients", "Empty store", "Full store", "Ratio")
    for clients, calls in ((1, 1_000), (load.CLIENTS, 5_000)):
        arms = (
            partial(load.drive, partial(load.through_stream, each.port), calls, clients)
            for each in (empty, full)
        )
        rates = medians(*arms, rounds=ROUNDS)
        row(clients, *rates, rates[1] / rates[0])


def _commands(store: str, sidecar: Server, run_id: str) -> None:
    table(f"Milliseconds for commands with {store}", "Command", "p50")
    # No run has failed, so the filter searches as far as it ever does.
    for line in ("runs", "runs --limit 1000", "runs --status failed", "show ID"):
        words = line.replace("ID", run_id).split()
        command = partial(process_ms, OUTLAY, *words, env=guarded_by(sidecar))
        row(f"`outlay {line}`", *medians(command, rounds=5))
