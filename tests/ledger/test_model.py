"""Seeded random operations, applied both to the Lua ledger and to a small model of it."""

import random
from collections import Counter
from dataclasses import dataclass

import pytest

from tests.rig.agents import CENT, Agent, at, scope

LEASE_MS, MINUTE_MS = 20_000, 60_000
POLICY = f"""
lease_ms: {LEASE_MS}
budgets:
  - {{name: each-run, scope: run, max_cost: 2.50}}
  - {{name: tenant, scope: standing, by: [tenant], window: minute, max_cost: 0.90}}
"""
CAPS = {"run": 250, "tenant": 90}
TENANT_OF_RUN = {"r0": "a", "r1": "a", "r2": "b", "r3": "b"}


@dataclass
class Call:
    accounts: list
    cents: int
    due_ms: int
    state: str = "held"


class Model:
    def __init__(self):
        self.now_ms = at("2031-01-01T00:00:00Z")
        self.spent, self.held = Counter(), Counter()
        self.calls = {}

    def accounts_of(self, run):
        return [("run", run), ("tenant", TENANT_OF_RUN[run], self.now_ms // MINUTE_MS)]

    def reserve(self, call_id, run, cents):
        accounts = self.accounts_of(run)
        if any(self.spent[a] + cents > CAPS[a[0]] for a in accounts):
            return "exhausted"
        if any(self.spent[a] + self.held[a] + cents > CAPS[a[0]] for a in accounts):
            return "wait"
        self.calls[call_id] = Call(accounts, cents, self.now_ms + LEASE_MS)
        self.held.update(dict.fromkeys(accounts, cents))
        return "granted"

    def end(self, call_id, state, cents):
        call = self.calls[call_id]
        if call.state == "held" or (call.state == "upper_bound" != state):
            source = self.held if call.state == "held" else self.spent
            source.subtract(dict.fromkeys(call.accounts, call.cents))
            self.spent.update(dict.fromkeys(call.accounts, cents))
            call.state = state
        return call.state

    def renew(self, call_id):
        self.calls[call_id].due_ms = self.now_ms + LEASE_MS

    def pass_time(self, milliseconds):
        self.now_ms += milliseconds
        for call_id, call in self.calls.items():
            if call.state == "held" and call.due_ms <= self.now_ms:
                self.end(call_id, "upper_bound", call.cents)

    def balance(self, account):
        return self.spent[account], self.held[account]


@pytest.mark.parametrize("seed", range(3))
def test_the_ledger_agrees_with_its_model(ledger, seed):
    chance, model = random.Random(seed), Model()
    sidecars = [ledger(POLICY), ledger(POLICY)]
    outcomes, runs = Counter(), set()

    def pass_time(milliseconds):
        model.pass_time(milliseconds)
        for sidecar in sidecars:
            sidecar.set_clock(model.now_ms)
        sidecars[0].sweep()

    pass_time(0)
    for step in range(200):
        run = chance.choice(list(TENANT_OF_RUN))
        agent = Agent(chance.choice(sidecars), scope("run", run), tenant=TENANT_OF_RUN[run])
        action = chance.choice(
            ["reserve"] * 5 + ["settle"] * 3 + ["abandon", "release", "renew", "tick"]
        )
        call_id = chance.choice(list(model.calls)[-6:] or [None])
        if action == "reserve" or call_id is None:
            cents = chance.randint(0, 45)
            outcome = model.reserve(f"c{step}", run, cents)
            for _ in range(chance.randint(1, 2)):
                assert agent.reserve(cents, f"c{step}")["decision"] == outcome
            runs.add(run)
        elif action == "settle":
            cents = chance.randint(0, model.calls[call_id].cents + 2)
            outcome = model.end(call_id, "settled", cents)
            assert agent.settle({"id": call_id}, cents)["state"] == outcome
        elif action == "abandon":
            outcome = model.end(call_id, "upper_bound", model.calls[call_id].cents)
            assert agent.settle({"id": call_id})["state"] == outcome
        elif action == "release":
            outcome = model.end(call_id, "released", 0)
            assert agent.sidecar.send("release", id=call_id)["state"] == outcome
        elif action == "renew":
            model.renew(call_id)
            agent.sidecar.send("renew", id=call_id)
        else:
            pass_time(chance.randint(1, 25_000))
        outcomes[outcome] += 1

        if step % 10 == 9:
            listed = agent.sidecar.admin.get("/v1/runs").json()["runs"]
            balances = {
                each["id"]: (each["spent"]["cost_nanos"] / CENT, each["held"]["cost_nanos"] / CENT)
                for each in listed
            }
            assert balances == {run: model.balance(("run", run)) for run in runs}
            standing = agent.standing()
            for tenant in "ab":
                expected = model.balance(("tenant", tenant, model.now_ms // MINUTE_MS))
                assert standing.get(("tenant", tenant), (0, 0)) == expected
    assert outcomes.keys() == {"granted", "wait", "exhausted", "settled", "upper_bound", "released"}
