import re

import httpx2
import pytest

from outlay_sidecar.cli import COMMANDS
from tests.launch.harness import OUTLAY, PATIENCE
from tests.rig.programs import bound_socket, free_port

SECRETS = {"OUTLAY_TOKEN": "agent-secret", "OUTLAY_ADMIN_TOKEN": "admin-secret"}


def serve(shell, env):
    process = shell.start(OUTLAY, "serve", "--port", "0", env=env)
    log = ""
    while not (listening := re.search(r"listening on (\S+)", log)):
        log += (line := process.stderr.readline())
        assert line, log
    return process, listening[1], log


def test_it_serves_the_embedded_store_on_loopback_until_terminated(shell):
    shell.run(OUTLAY, "run", "--run-id", "earlier", "true")
    # A sidecar may well inherit the variable that points agents at it.
    process, url, log = serve(shell, SECRETS | {"OUTLAY_URL": "http://127.0.0.1:1"})
    assert url.startswith("http://127.0.0.1:")
    assert "no budget" in log
    assert httpx2.get(f"{url}/readyz", trust_env=False).status_code == 200
    assert httpx2.get(f"{url}/v1/runs", trust_env=False).status_code == 401
    assert "earlier" in shell.run(OUTLAY, "runs", env=SECRETS | {"OUTLAY_URL": url}).stdout

    process.terminate()
    log += "".join(process.communicate(timeout=PATIENCE))
    assert process.returncode == 0
    assert "secret" not in log


def test_with_a_redis_it_keeps_no_store(shell, redis_url, redis_server):
    _, url, _ = serve(shell, {"OUTLAY_REDIS_URL": redis_url})
    shell.run(OUTLAY, "run", "--run-id", "r1", "true", env={"OUTLAY_URL": url})
    assert redis_server.client.keys("*r1*")
    assert not (shell.home / "store").exists()


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["--host", "0.0.0.0"], {}, "set OUTLAY_TOKEN"),
        ([], {"OUTLAY_HOST": "0.0.0.0", "OUTLAY_ADMIN_TOKEN": "secret"}, "set OUTLAY_TOKEN"),
        ([], {"OUTLAY_TOKEN": "secret", "OUTLAY_ADMIN_TOKEN": "secret"}, "must differ"),
        (["--port", "70000"], {}, "--port"),
        (["--redis", ""], {}, "--redis"),
        ([], {"OUTLAY_POLICY": "missing.yaml"}, "missing.yaml"),
        (["--redis", "http://:secret@127.0.0.1"], {}, "Redis URL"),
        (["--redis", "redis://:secret@127.0.0.1:{closed}"], {}, "Redis cannot be used"),
    ],
    ids=str,
)
def test_it_refuses_to_start_wrongly(outlay, monkeypatch, arguments, env, cause):
    for name, value in (env | {"OUTLAY_PORT": "0"}).items():
        monkeypatch.setenv(name, value)
    result = outlay("serve", *(word.format(closed=free_port()) for word in arguments))
    assert result.exit_code == 2
    assert cause in result.err
    assert "secret" not in result.err


def test_a_port_in_use_is_named(outlay):
    with bound_socket() as taken:
        taken.listen()
        result = outlay("serve", "--port", taken.getsockname()[1])
    assert result.exit_code == 2
    assert "in use" in result.err


def test_help_lists_every_command(outlay):
    listed = re.findall(r"^  (\w+) ", outlay("--help").out.partition("Commands:")[2], re.MULTILINE)
    assert listed == list(COMMANDS)
