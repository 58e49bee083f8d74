"""TLS and passwords, with only the rights that `docs/redis.md` gives."""

import asyncio
import re
import ssl
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from outlay import ConfigError
from outlay.modes import ASYNC
from outlay.runtime import runtime
from tests.rig.agents import CENT, HOUSE_MODEL, Agent, scope
from tests.rig.guard import reserve
from tests.rig.programs import eventually, free_port, require
from tests.rig.servers import RedisServer
from tests.rig.topologies import Cluster, SentinelGroup

MANUAL = (Path(__file__).parents[2] / "docs" / "redis.md").read_text()


def add_user(client, *rows):
    rights = " ".join(re.search(rf"^\| {row} \| `(.+)` \|$", MANUAL, re.M)[1] for row in rows)
    client.execute_command(
        "ACL", "SETUSER", "outlay", "on", ">p@ss", *rights.replace("\\|", "|").split()
    )


def logged_in(url):
    return url.replace("://", "://outlay:p%40ss@")


def use_everything(sidecar):
    agent = Agent(sidecar, scope("run", "r", {"tenant": "a"}, max_cost_nanos=100 * CENT))
    eventually(lambda: "decision" in agent.reserve(9, "call"))
    eventually(lambda: "state" in agent.settle({"id": "call"}, 7))
    agent.send("close")
    assert agent.balance() == (7, 0)
    for path in ("/v1/runs", "/v1/budgets", "/v1/history", "/v1/approvals", "/metrics"):
        sidecar.admin.get(path).raise_for_status()


def complaint_about(url):
    """The sidecar is a process of its own, since redis-py leaves a failed TLS login half closed."""
    command = [sys.executable, "-m", "outlay_sidecar", "serve", "--port", "0", "--redis", url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    return done.stderr


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """Self-signed, for 127.0.0.1, with its key in the same file."""
    path = tmp_path_factory.mktemp("tls") / "both.pem"
    command = [
        *(require("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"),
        *("-keyout", path, "-out", path, "-subj", "/CN=test"),
        *("-addext", "subjectAltName=IP:127.0.0.1"),
    ]
    subprocess.run(command, check=True, capture_output=True)
    return path


def test_one_server_over_tls(sidecar, certificate, tmp_path, request):
    port = free_port()
    tls = ("--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", certificate)
    server = RedisServer(
        tmp_path, *tls, "--tls-auth-clients", "no", program=require("redis-server")
    )
    request.addfinalizer(server.stop)
    add_user(server.client, "Any server")
    address = f"127.0.0.1:{port}/0?ssl_ca_certs={certificate}"
    use_everything(sidecar(HOUSE_MODEL, logged_in(f"rediss://{address}")))
    assert "password" in complaint_about(f"rediss://outlay:wrong@{address}")
    assert "certificate" in complaint_about(logged_in(f"rediss://127.0.0.1:{port}"))


def test_a_cluster(sidecar, tmp_path, request):
    cluster = Cluster(tmp_path)
    request.addfinalizer(cluster.stop)
    for server in cluster.servers:
        add_user(server.client, "Any server", "A Cluster's nodes, as well")
        server.client.config_set("requirepass", "another")
    use_everything(sidecar(HOUSE_MODEL + "shard_by: tenant", logged_in(cluster.url)))
    assert not any(server.client.acl_log() for server in cluster.servers)


def test_a_sentinel_group(sidecar, tmp_path, request):
    group = SentinelGroup(tmp_path)
    request.addfinalizer(group.stop)
    for server in group.servers:
        add_user(server.client, "Any server")
    add_user(group.sentinel, "Sentinels")
    group.sentinel.execute_command("ACL", "SETUSER", "default", "off")
    login = "?sentinel_username=outlay&sentinel_password=p%40ss"
    use_everything(sidecar(HOUSE_MODEL, logged_in(group.url) + login))
    with pytest.raises(ConfigError, match=r"'ledger' : [^<]*Authentication required"):
        sidecar(redis_url=logged_in(group.url))


async def test_the_guard_reaches_its_sidecar_through_tls(
    guarded, sidecar, certificate, monkeypatch
):
    guard = guarded(via=sidecar(HOUSE_MODEL, token="secret"), max_cost=10)

    async def pump(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(from_agent, to_agent):
        from_sidecar, to_sidecar = await asyncio.open_connection("127.0.0.1", guard.port)
        await asyncio.gather(pump(from_agent, to_sidecar), pump(from_sidecar, to_agent))

    async def spend():
        demand = {"provider": "openai", "model": "house", "input_tokens": 0, "output_limit": 1}
        (await reserve(ASYNC, demand)).settle({"input_tokens": 0, "output_tokens": 1})

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with closing(await asyncio.start_server(relay, "127.0.0.1", ssl=context)) as proxy:
        monkeypatch.setenv("OUTLAY_URL", f"https://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        # Enough at once for frames that span several TLS records.
        await asyncio.gather(*(spend() for _ in range(600)))
        await asyncio.to_thread(runtime.reset)
    assert guard.run(guard.run_id)["spent"]["cost_nanos"] == 600 * CENT
