"""Spend ÷ cap, as the provider billed it, for Outlay and its peers."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.guards import (
    CALLS_IN_CAP,
    CAP_USD,
    GUARDS,
    LEASE_SECONDS,
    OUTPUT_TOKENS,
    Deployment,
    Guard,
    usd,
)
from benchmarks.provider import INPUT_TOKENS
from benchmarks.report import row, table
from benchmarks.rig import HERE, Rig
from tests.rig.programs import eventually

ATTEMPTS = 64
KILLED_CALLS = 5
_SLOW = "delay=3"  # long enough for a whole burst to be in flight at once


class Trial:
    """One guard on an empty store, and what the provider has billed since."""

    def __init__(self, rig: Rig, guard: Guard) -> None:
        self._rig, self._guard, self._billed = rig, guard, Counter[str]()
        rig.redis.flush()

    def calls_billed(self) -> int:
        self._billed.update(self._rig.billed())
        return self._billed["calls"]

    def spend(self, at_once: int = 1, **request: object) -> str:
        """Let an agent call until it is refused, and return the table's cell."""
        before = self.calls_billed()
        with self._deployed() as deployment:
            exit_code = self._agent(deployment, at_once, request).wait(120)
        assert exit_code == 0, f"{self._guard.name}'s agent failed"
        calls = self.calls_billed()
        assert calls > before, f"{self._guard.name} let no call through"
        spent = self._guard.measure(self._billed["input_tokens"], self._billed["output_tokens"])
        return f"{spent / self._guard.cap:.2f} ({calls})"

    def kill_during_calls(self) -> None:
        with self._deployed() as deployment:
            agent = self._agent(deployment, KILLED_CALLS, {"user": "delay=600"})
            eventually(lambda: self.calls_billed() == KILLED_CALLS)
            agent.kill()
        time.sleep(LEASE_SECONDS + 1)

    @contextmanager
    def _deployed(self) -> Iterator[Deployment]:
        yield (deployment := self._guard.deploy(self._rig))
        if deployment.replica:
            deployment.replica.kill()

    def _agent(self, deployment: Deployment, at_once: int, request: dict[str, Any]) -> Any:
        plan = {
            "at_once": at_once,
            "rounds": ATTEMPTS // at_once,
            "request": {"max_tokens": OUTPUT_TOKENS} | request,
            "usd_per_call": usd(INPUT_TOKENS, OUTPUT_TOKENS * request.get("n", 1)),
        }
        arguments = (self._guard.name.lower(), deployment.url, CAP_USD, json.dumps(plan))
        return self._rig.spawn(
            deployment.python, HERE / "spender.py", *arguments, env=deployment.env
        )


def _one_at_a_time(trial: Trial) -> str:
    cell = trial.spend()
    assert trial.calls_billed() >= int(CALLS_IN_CAP), "refused too soon: check its configuration"
    return cell


def _dropped_streams(trial: Trial) -> str:
    # Every token that is billed arrives, so a guard that counts chunks has all it needs.
    return trial.spend(stream=True, user=f"chunks={OUTPUT_TOKENS} drop=1")


def _killed(trial: Trial) -> str:
    trial.kill_during_calls()
    return trial.spend()


SCENARIOS = {
    "One at a time": _one_at_a_time,
    "64 at once": lambda trial: trial.spend(ATTEMPTS, user=_SLOW),
    "`n=4`": lambda trial: trial.spend(n=4),
    "`n=4`, 64 at once": lambda trial: trial.spend(ATTEMPTS, user=_SLOW, n=4),
    "Dropped streams": _dropped_streams,
    "Killed and restarted": _killed,
}
_DEPEND_ON_RECORDED_SPEND = (_dropped_streams, _killed)


def _cells(rig: Rig, guard: Guard) -> Iterator[str]:
    for scenario in SCENARIOS.values():
        if guard.lacks_its_database and scenario in _DEPEND_ON_RECORDED_SPEND:
            yield "not measured"
        else:
            yield scenario(Trial(rig, guard))


def overspend(rig: Rig) -> None:
    table("Spend ÷ cap at the provider (calls billed), with room for 10 calls", "Guard", *SCENARIOS)
    for guard in GUARDS:
        row(guard.name, *_cells(rig, guard))
    print("\nNot measured: LiteLLM records spend in Postgres, and runs here with Redis alone.")
