"""Agents spend through two sidecars and a Sentinel group while everything breaks, by a seed.

python -m tests.faults.fault_run SEED CALLS FAULTS
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2

from outlay_sidecar.ledger.batches import RECOUNT_S
from tests.rig.agents import CENT, HOUSE_MODEL
from tests.rig.programs import eventually, free_port
from tests.rig.provider import Answer, Provider
from tests.rig.relay import Relay
from tests.rig.topologies import SentinelGroup

AGENTS = 4
# Sentinel pings once a second. Any less, and on a busy machine it also fails over unprovoked.
DOWN_AFTER_MS = 3000
CAP_CENTS = {"run": 100, "tenant": 400}
POLICY = f"""{HOUSE_MODEL}
lease_ms: 3000
max_wait_ms: 1000
budgets:
  - {{name: run, scope: run, max_cost_nanos: {CAP_CENTS["run"] * CENT}}}
  - {{name: tenant, scope: standing, by: [tenant], max_cost_nanos: {CAP_CENTS["tenant"] * CENT}}}
"""


class Process:
    def __init__(self, *command, **variables):
        self._command, self._variables = command, os.environ | variables
        self.start()

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(
            [sys.executable, *self._command], env=self._variables, **quiet
        )

    def stop(self, signum=signal.SIGKILL):
        self.process.send_signal(signum)
        self.process.wait()


def pause(process, seconds):
    process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    process.send_signal(signal.SIGCONT)


def is_ready(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/readyz").is_success


class Fleet:
    def __init__(self, stack, folder, seed):
        self.chance = random.Random(seed)
        self.failovers = 0
        self.bills = []  # the run and tenant, and the cents, as the provider counts them
        self._answers = random.Random(seed)
        self.provider = stack.enter_context(Provider(self._answer))
        self.group = SentinelGroup(folder, DOWN_AFTER_MS)
        stack.callback(self.group.stop)
        (policy := folder / "policy.yaml").write_text(POLICY)
        self.relays = [stack.enter_context(Relay(free_port())) for _ in range(2)]
        self.urls = [f"http://127.0.0.1:{relay.target_port}" for relay in self.relays]
        serve = ("-m", "outlay_sidecar", "serve", "--policy", policy, "--redis", self.group.url)
        self.sidecars = [Process(*serve, "--port", str(each.target_port)) for each in self.relays]
        worker = Path(__file__).with_name("worker.py")
        self.agents = [
            Process(
                *(worker, f"{seed} {number}"),
                OUTLAY_URL=f"http://127.0.0.1:{self.relays[number % 2].port}",
                OUTLAY_TIMEOUT="2",
                **self.provider.env,
            )
            for number in range(AGENTS)
        ]
        for process in self.sidecars + self.agents:
            stack.callback(process.stop)

    def _answer(self, request):
        cents, luck = self._answers.randint(1, request.body["max_tokens"]), self._answers.random()
        if luck < 0.01:
            return Answer(status=500)
        self.bills.append((request.body["messages"][0]["content"].split(), cents))
        return Answer(output_tokens=cents, delay=luck / 50, drop_after=1 if luck > 0.98 else None)

    def kill_agent(self):
        agent = self.chance.choice(self.agents)
        agent.stop()
        agent.start()

    def pause_agent(self):
        pause(self.chance.choice(self.agents).process, self.chance.uniform(0.5, 4.5))

    def kill_sidecar(self, signum=signal.SIGKILL):
        number = self.chance.randrange(2)
        self.sidecars[number].stop(signum)
        self.sidecars[number].start()
        eventually(lambda: is_ready(self.urls[number]))

    def drain_sidecar(self):
        self.kill_sidecar(signal.SIGTERM)

    def pause_sidecar(self):
        pause(self.chance.choice(self.sidecars).process, self.chance.uniform(0.2, 2.5))

    def drop_connections(self):
        self.chance.choice(self.relays).drop_connections()
        self.group.primary.client.client_kill_filter(_type="normal")

    def lose_a_reply(self):
        self.chance.choice(self.relays).lose_reply_to = b""

    def flush_scripts(self):
        self.group.primary.client.function_flush()

    def pause_primary(self):
        """For long enough, at times, that it wakes to find itself replaced."""
        pause(self.group.primary.process, self.chance.uniform(0.2, 6))
        time.sleep(1)

    def kill_primary(self):
        former = self.group.primary
        former.stop()
        eventually(lambda: self.group.primary is not former)
        self.group.revive(former)

    def recover(self):
        """One replica covers one failure at a time: wait until the sidecars rely on it again."""
        eventually(self.group.is_whole, 90)
        if (failovers := self.group.failovers) != self.failovers:
            self.failovers = failovers
            eventually(self.group.is_copying)
            time.sleep(RECOUNT_S)

    def ledger(self):
        """Cents spent and held, by run and by tenant."""
        with httpx2.Client(base_url=self.urls[0]) as client:
            runs = client.get("/v1/runs", params={"limit": 1000}).raise_for_status().json()["runs"]
            tenants = client.get("/v1/budgets").raise_for_status().json()["budgets"]
        rows = {run["id"]: run for run in runs} | {row["by"]["tenant"]: row for row in tenants}
        return {
            name: (row["spent"]["cost_nanos"] / CENT, sum(row["held"].values()))
            for name, row in rows.items()
        }


FAULTS = (
    *(Fleet.kill_agent, Fleet.pause_agent, Fleet.kill_sidecar, Fleet.drain_sidecar),
    *(Fleet.pause_sidecar, Fleet.drop_connections, Fleet.lose_a_reply, Fleet.flush_scripts),
    *(Fleet.pause_primary, Fleet.kill_primary),
)


def fault_run(folder, seed, calls, faults):
    """Returns what happened, having checked the promises."""
    with ExitStack() as stack:
        fleet, injected = Fleet(stack, folder, seed), Counter()
        eventually(lambda: fleet.provider.calls and all(map(is_ready, fleet.urls)), 90)
        while injected.total() < faults or fleet.provider.calls < calls:
            for fault in fleet.chance.sample(FAULTS, len(FAULTS)):
                fault(fleet)
                injected[fault.__name__] += 1
                time.sleep(0.3)
                fleet.recover()
        assert all(agent.process.poll() is None for agent in fleet.agents)
        for agent in fleet.agents:
            agent.stop()

        eventually(lambda: not any(held for _, held in fleet.ledger().values()))
        ledger, billed = fleet.ledger(), Counter()
        for names, cents in fleet.bills:
            billed.update(dict.fromkeys(names, cents))
        caps = {name: CAP_CENTS[name.partition("-")[0]] for name in billed}
        for name, cents in billed.items():
            assert cents <= ledger[name][0] <= caps[name], (name, cents, ledger[name])
        return {
            "calls": fleet.provider.calls,
            "faults": dict(injected),
            "failovers": fleet.failovers,
            "budgets": len(billed),
            "budgets_nearly_spent": sum(ledger[name][0] > caps[name] - 9 for name in billed),
            "cents_billed": sum(cents for _, cents in fleet.bills),
            "cents_in_ledger": sum(ledger[name][0] for name in ledger if name.startswith("run")),
        }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(fault_run(Path(temporary), *map(int, sys.argv[1:])), indent=2))
