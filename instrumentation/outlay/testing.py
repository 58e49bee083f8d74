"""A pytest fixture for rehearsing what an agent does when its budget runs out.

Every pytest run loads this plugin, so it imports next to nothing until the fixture is used.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pytest

if TYPE_CHECKING:
    from outlay.limits import Limits

_TIMEOUT_S = 60


@dataclass(frozen=True)
class Rehearsal:
    """The run that the rest of a test belongs to, with any processes that it starts."""

    run_id: str
    _port: int
    _token: str = field(repr=False)
    _refused: Path = field(repr=False)

    def record(self) -> dict[str, Any]:
        """The run so far, as `outlay show --json` gives it."""
        from contextlib import closing
        from http.client import HTTPConnection

        from outlay.runtime import runtime

        runtime.client.flush()
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=_TIMEOUT_S)) as connection:
            headers = {"authorization": f"Bearer {self._token}"}
            connection.request("GET", f"/v1/runs/{self.run_id}", headers=headers)
            return dict(json.load(connection.getresponse()))

    @property
    def spent(self) -> dict[str, int]:
        return dict(self.record()["spent"])

    @property
    def charged_tools(self) -> list[str]:
        """The tool of each call that spent budget, in order."""
        return [row["tool"] for row in self.record()["audit"] if row["event"] == "tool_call"]

    @property
    def refused_tools(self) -> list[str]:
        """The tool of each call that was refused, in order."""
        return [json.loads(line) for line in self._refused.read_text().splitlines()]


@pytest.fixture
def outlay_rehearsal(
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[Callable[..., Rehearsal]]:
    """`outlay_rehearsal(policy=None, approve=False, **limits)` guards the rest of the test.

    Each call starts a new run on a new, empty ledger. `policy` is the path of a policy file.
    Requests for more budget are denied at once, or approved if `approve` is true.
    """
    with ExitStack() as stack:

        def start(
            policy: str | os.PathLike[str] | None = None,
            *,
            approve: bool = False,
            **limits: Unpack[Limits],
        ) -> Rehearsal:
            from outlay.limits import checked_limits

            checked, token = checked_limits(limits), os.urandom(16).hex()
            text = Path(policy).read_text(encoding="utf-8") if policy else ""
            settings = {"policy": text, "origin": str(policy), "approve": approve, "token": token}
            home = tmp_path_factory.mktemp("outlay")
            (refused := home / "refused-tools").touch()
            port = stack.enter_context(_sidecar(settings | {"refused": str(refused)}, home))
            run_id = stack.enter_context(_guarded_run(port, checked))
            return Rehearsal(run_id, port, token, refused)

        yield start


@contextmanager
def _sidecar(settings: dict[str, Any], home: Path) -> Iterator[int]:
    from outlay.errors import ConfigError

    if not find_spec("outlay_sidecar"):
        raise ConfigError(
            "outlay_rehearsal runs a sidecar, and only the guard is installed. Install the whole "
            "of Outlay in place of outlay-instrumentation."
        )
    # Nothing of a rehearsal may reach the real ledger or the real telemetry.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OUTLAY_", "OTEL_"))}
    with subprocess.Popen(
        [sys.executable, "-m", "outlay_sidecar.rehearsal"],
        env=inherited | {"OUTLAY_HOME": str(home)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdin and process.stdout
        print(json.dumps(settings), file=process.stdin, flush=True)
        started = json.loads(process.stdout.readline() or "{}")
        if "port" not in started:
            raise ConfigError(started.get("error", "The sidecar did not start: see its stderr."))
        yield started["port"]


@contextmanager
def _guarded_run(port: int, limits: dict[str, int]) -> Iterator[str]:
    from outlay import hooks
    from outlay.modes import BLOCKING, run_blocking
    from outlay.protocol import new_id
    from outlay.runtime import runtime

    run_id, was_active = f"rehearsal-{new_id()}", hooks.is_active()
    run = {"kind": "run", "id": run_id, "process": True, "limits": limits}
    runtime.reset()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OUTLAY_URL", f"http://127.0.0.1:{port}")
        patch.setenv("OUTLAY_RUN_ID", run_id)
        patch.setenv("OUTLAY_SCOPE", json.dumps([run]))
        for name in ("OUTLAY_TOKEN", "OUTLAY_FAIL_OPEN"):
            patch.delenv(name, raising=False)
        try:
            # This gives the run a record even if the agent does nothing.
            client, path = runtime.client, runtime.scopes.current()
            run_blocking(client.decide(BLOCKING, {"op": "open", "takes_turn": False}, path))
            hooks.activate()
            yield run_id
        finally:
            runtime.reset()
            if not was_active:
                hooks.deactivate()
