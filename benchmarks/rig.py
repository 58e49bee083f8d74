"""The servers that a benchmark runs against: all on loopback, each stopped by its own id."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2

from tests.rig.programs import eventually, free_port
from tests.rig.servers import RedisServer

HERE = Path(__file__).parent
OUTLAY = Path(sys.executable).with_name("outlay")
PEERS = HERE.parent / ".tools" / "peers"
PEER_PACKAGES = {
    "hardcap": ["hardcap==0.1.0"],
    "litellm": ["litellm[proxy]==1.108.22"],
    "agentbudget": ["agentbudget==0.4.0", "openai"],
    "shekel": ["shekel[redis]==1.2.0", "openai"],
}
RESOURCE = {"service.name": "bench", "team": "t", "tenant": "acme"}

# Three budgets on each call, with room for any benchmark.
THREE_BUDGETS = """
budgets:
  - {name: each-run, scope: run, max_cost: 1000000, max_writes: 1000000000}
  - {name: tenant, scope: standing, by: [tenant], window: month, max_cost: 1000000}
  - {name: team, scope: standing, by: [team], window: day, max_cost: 1000000}
"""


def peer(name: str) -> Path:
    """The `bin` folder of the peer's own environment, installed on first use."""
    programs = PEERS / name / "bin"
    if not (ready := PEERS / name / "ready").exists():
        uv = OUTLAY.with_name("uv")
        subprocess.run(
            [uv, "venv", "-q", "--clear", "-p", sys.executable, PEERS / name], check=True
        )
        install: list[str | Path] = [
            uv,
            "pip",
            "install",
            "-q",
            "--compile-bytecode",
            "-p",
            programs / "python",
        ]
        subprocess.run([*install, *PEER_PACKAGES[name]], check=True)
        ready.touch()
    return programs


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def is_listening(self) -> bool:
        assert self.process.poll() is None, f"{self.process.args!r} has exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Rig:
    """One Redis, with its append-only file on, and one provider, shared by every arm."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.redis = self.new_redis()
        self.provider = self.serve(sys.executable, HERE / "provider.py")

    def new_redis(self, program: str | None = None) -> Any:
        server = RedisServer(tempfile.mkdtemp(dir=self.folder), program=program)
        self._stack.callback(server.stop)
        return server

    def spawn(self, *command: object, env: Mapping[str, str] | None = None, **options: Any) -> Any:
        process = subprocess.Popen(
            [*map(str, command)], env={**os.environ, **(env or {})}, **options
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def serve(self, *command: object, env: Mapping[str, str] | None = None) -> Server:
        """The command is given a free port as its last argument."""
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        port = free_port()
        server = Server(self.spawn(*command, port, env=env, **quiet), port)
        eventually(server.is_listening, 120)
        return server

    @contextmanager
    def own_store(self, program: str | None = None) -> Iterator[tuple[Server, Any]]:
        """A sidecar on a Redis of its own, so that nothing pays for others' records expiring."""
        redis = self.new_redis(program)
        yield (sidecar := self.sidecar(redis_url=redis.url)), redis
        sidecar.kill()
        redis.stop()

    def write(self, text: str) -> Path:
        file = self.folder / f"{os.urandom(4).hex()}.yaml"
        file.write_text(text)
        return file

    def sidecar(
        self,
        policy: str = THREE_BUDGETS,
        redis_url: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Server:
        redis = ("--redis", redis_url or self.redis.url)
        return self.serve(
            OUTLAY, "serve", "--policy", self.write(policy), *redis, "--port", env=env
        )

    def hardcap(self, tokens: int = 10**14, budget: Mapping[str, object] | None = None) -> Server:
        config = {
            "listen": {"host": "127.0.0.1"},
            "redis_url": self.redis.url,
            "budget": budget or {},
            "tenants": {
                "big": {"api_keys": ["sk-big"], "budget": {"window_s": 10**8, "total": tokens}}
            },
            "upstreams": {"m": {"base_url": self.provider.url}},
            "routes": {"gpt-4o": {"targets": [{"upstream": "m", "model": "gpt-4o"}]}},
        }
        return self.serve(
            peer("hardcap") / "hardcap", "serve", "-c", self.write(json.dumps(config)), "--port"
        )

    def billed(self) -> dict[str, int]:
        """The provider's totals since they were last read."""
        totals: dict[str, int] = httpx2.get(f"{self.provider.url}/billed").json()
        return totals


def guarded_by(sidecar: Server) -> dict[str, str]:
    attributes = ",".join(f"{name}={value}" for name, value in RESOURCE.items())
    return {"OUTLAY_URL": sidecar.url, "OTEL_RESOURCE_ATTRIBUTES": attributes}


@contextmanager
def rig() -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(stack)
