"""The scope follows work to other processes. Each program here knows nothing of the test."""

import os
import subprocess
import sys

import pytest

from tests.rig.trees import flatten, requests_in

# A reservation stands in for an SDK's request, which would take each child a second to import.
PRELUDE = """
import asyncio, multiprocessing, os, subprocess, sys
from concurrent.futures import ProcessPoolExecutor
import outlay

def spend(*_):
    from outlay.calls.holds import reserve
    from outlay.modes import BLOCKING, run_blocking
    from outlay.runtime import AgentCaller, runtime

    demand = {"provider": "openai", "model": "gpt-4o", "input_tokens": 10, "output_limit": 10}
    hold = run_blocking(reserve(BLOCKING, AgentCaller(runtime), demand))
    hold.settle({"input_tokens": 1, "output_tokens": 1})

CHILD = [sys.executable, __file__, "child"]
if sys.argv[1:] == ["child"]:
    spend()
elif __name__ == "__main__":
"""


@pytest.fixture
def program(sidecar, tmp_path):
    ledger = sidecar()

    def run(body, **variables):
        (path := tmp_path / "program.py").write_text(PRELUDE + body)
        env = os.environ | ledger.env | variables
        subprocess.run([sys.executable, path], env=env, check=True, timeout=120)
        [only] = ledger.admin.get("/v1/runs").json()["runs"]
        return ledger.run(only["id"])

    return run


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_processes_and_their_pools(program, method):
    run = program(f"""
    context = multiprocessing.get_context("{method}")
    with outlay.subagent("process"):
        process = context.Process(target=spend)
        process.start()
        process.join()
    with outlay.subagent("maker"):
        executor = ProcessPoolExecutor(1, context)
        executor.submit(int).result()
        pool = context.Pool(1)
    with executor:
        with outlay.subagent("executor", max_model_requests=2):
            list(executor.map(spend, range(2)))
            assert executor.submit(spend).exception().observed == 3
        executor.submit(spend).result()
    with pool:
        pool.apply(spend)
        with outlay.subagent("pool"):
            pool.map(spend, [1]), pool.starmap(spend, [[1]]), list(pool.imap_unordered(spend, [1]))
""")
    assert requests_in(run) == {"process": 1, "maker": 0, "executor": 2, "pool": 3}
    assert (run["spent"]["model_requests"], run["held"]["cost_nanos"]) == (8, 0)
    assert (run["status"], run["upper_bound"]) == ("ok", False)


def test_commands(program):
    run = program("""
    import shlex, uvloop

    async def start():
        await (await asyncio.create_subprocess_exec(*CHILD)).wait()

    outlay.subagent("plain").call(subprocess.run, CHILD)
    outlay.subagent("copied").call(subprocess.run, CHILD, env=os.environ | {"A": "b"})
    outlay.subagent("empty").call(subprocess.run, CHILD, env={})
    outlay.subagent("bytes").call(subprocess.run, CHILD, env=os.environb)
    outlay.subagent("it's $(exit 1)").call(os.system, shlex.join(CHILD))
    outlay.subagent("asyncio").call(asyncio.run, start())
    outlay.subagent("uvloop").call(uvloop.run, start())
    assert "OUTLAY_SCOPE" not in os.environ
""")
    assert list(requests_in(run).values()) == [1] * 7
    assert {scope["status"] for scope in flatten(run).values()} == {"ok"}


def test_children_of_a_process_with_no_named_run_share_its_own(program):
    run = program("""
    subprocess.run(CHILD)
    subprocess.run(CHILD, env={})
    process = multiprocessing.get_context("fork").Process(target=spend)
    process.start()
    process.join()
    assert "outlay.runtime" not in sys.modules
    spend()
""")
    assert (run["spent"]["model_requests"], run["status"]) == (4, "ok")


def test_a_child_with_its_own_environment_gets_no_secret_that_it_does_not_need(program):
    run = program(
        """
    spend()
    names = subprocess.check_output(["/usr/bin/env"], env={"MINE": "1"}, text=True)
    assert "MINE=1" in names and "OUTLAY_RUN_ID=named" in names and "secret" not in names
""",
        OUTLAY_RUN_ID="named",
        OUTLAY_ADMIN_TOKEN="secret",
        OPENAI_API_KEY="secret",
    )
    assert run["id"] == "named"
