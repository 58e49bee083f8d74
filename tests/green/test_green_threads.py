"""gevent and eventlet, alone and under the servers that use them."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import pytest

from tests.rig.programs import bound_socket, eventually, outlay_run
from tests.sdks.environments import python_with
from tests.sdks.ways import ANSWER, COST_NANOS, POLICY

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def python():
    return python_with("openai", "requests", "gevent", "eventlet", "gunicorn", "celery[redis]")


@pytest.fixture
def served(sidecar, provider, redis_server, tmp_path):
    provider.script = ANSWER
    served = sidecar(POLICY + "lease_ms: 900")
    served.variables = served.env | provider.env
    served.variables |= {
        "OUTLAY_HOME": str(tmp_path),
        "HOME": str(tmp_path),
        "BROKER": redis_server.url.removesuffix("/0") + "/1",
        "EVENTLET_NO_GREENDNS": "yes",
    }
    return served


@contextmanager
def running(served, *command, **options):
    launcher = [sys.executable, "-m", "outlay_sidecar", "run", "--run-id", "whole", "--"]
    env = os.environ | served.variables
    with subprocess.Popen([*launcher, *command], cwd=HERE, env=env, **options) as process:
        try:
            yield
        finally:
            process.terminate()


def assert_all_is_counted(served, provider):
    eventually(lambda: served.run("whole")["spent"]["cost_nanos"] == provider.calls * COST_NANOS)
    assert not served.run("whole")["upper_bound"]


@pytest.mark.parametrize("when", ["first", "after_imports", "after_a_call", "partly", "never"])
@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_a_greenlet_counts_against_the_scope_that_spawned_it(
    python, served, provider, library, when
):
    command = [python, HERE / "program.py", library, when]
    done = outlay_run(["--run-id", "whole"], command, served.variables, timeout=20)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "refused": 10 * ["refused"],
        "answered": 10 * ["stop"],
        "outside": "stop",
    }
    assert "Traceback" not in done.stderr
    assert served.run("paid")["spent"]["model_requests"] == 10
    assert_all_is_counted(served, provider)


@pytest.mark.parametrize("asks_at_import", ["", "yes"])
def test_gunicorn_with_gevent_workers_and_a_preloaded_app(python, served, provider, asks_at_import):
    served.variables["ASK_AT_IMPORT"] = asks_at_import
    provider.script = replace(ANSWER, delay=1.5)  # longer than a lease
    with bound_socket() as sock:
        sock.listen(64)
        os.set_inheritable(sock.fileno(), True)
        url = f"http://127.0.0.1:{sock.getsockname()[1]}"
        flags = ["-k", "gevent", "--preload", "-w", "2", "-b", f"fd://{sock.fileno()}"]
        command = [python, "-m", "gunicorn", *flags, "app:web"]
        with running(served, *command, pass_fds=[sock.fileno()]), ThreadPoolExecutor(12) as pool:
            texts = list(pool.map(lambda _: httpx.get(url, timeout=60).text, range(12)))
            assert texts == 12 * ["Hello there."]
            assert_all_is_counted(served, provider)
    assert "expired" not in {row["event"] for row in served.run("whole")["audit"]}


@pytest.mark.parametrize("pool", ["eventlet", "gevent"])
def test_celerys_green_pools(python, served, provider, pool):
    subprocess.run([python, "app.py"], cwd=HERE, env=os.environ | served.variables, check=True)
    quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    command = [python, "-m", "celery", "-A", "app:queue", "worker", "-P", pool, "-c", "12", *quiet]
    with running(served, *command):
        eventually(lambda: provider.calls == 12, seconds=60)
        assert_all_is_counted(served, provider)
