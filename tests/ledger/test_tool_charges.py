from outlay.protocol import new_id
from tests.rig.agents import Agent, scope


def charge(agent, **more):
    return agent.send("charge_tool", **{"id": new_id(), "tool": "send", "effect": "write"} | more)


def tallied(sidecar, name):
    reader = sidecar.service.ledger.reader
    return dict(sidecar.inside(reader.tally(reader.shards[0], name)))


def test_a_charge_that_asks_only_for_room_leaves_no_trace_of_a_refusal(ledger, monkeypatch):
    sidecar, reports = ledger(), []
    monkeypatch.setattr(sidecar.service.observer, "refused", reports.append)
    agent = Agent(sidecar, scope("run", "r", max_writes=1))
    assert charge(agent, if_room=True)["decision"] == "granted"
    for _ in range(20):
        answer = charge(agent, if_room=True)
        assert (answer["decision"], answer["refusal"]["limit"]) == ("exhausted", "max_writes")
        assert answer["tools"]["write"] == {"cap": 1, "used": 1, "remaining": 0}
        assert "pause_ms" not in answer

    run = sidecar.run("r")
    assert (run["status"], run["spent"]["writes"], agent.events()) == ("running", 1, ["tool_call"])
    assert (reports, tallied(sidecar, "refusals")) == ([], {})
    assert not any("refused" in totals for totals in tallied(sidecar, "tools").values())


def test_a_charge_past_the_cap_is_counted_without_failing_open_and_can_be_refunded(ledger):
    sidecar = ledger()
    agent = Agent(sidecar, scope("run", "r", max_writes=0))
    assert charge(agent, id="unseen", past_cap=True)["decision"] == "granted"
    assert (sidecar.run("r")["spent"]["writes"], tallied(sidecar, "refusals")) == (1, {})
    sidecar.send("refund_tool", id="unseen")
    assert (sidecar.run("r")["spent"]["writes"], agent.events()) == (0, ["tool_call", "refund"])


def test_asking_for_the_tool_budget_holds_no_more_input(ledger):
    agent = Agent(ledger(), scope("run", "r", max_writes=2, max_input_tokens=10))
    answer = agent.reserve(1, demand={"input_tokens": 10}, offers_tools=True)
    assert (answer["decision"], answer["tools"]["write"]["remaining"]) == ("granted", 2)


def test_a_charge_that_needs_room_for_more_spends_only_one(ledger):
    sidecar = ledger("budgets: [{name: trial, scope: run, max_writes: 1, mode: shadow}]")
    agent = Agent(sidecar, scope("run", "r", max_writes=2))
    assert charge(agent, needs=3)["refusal"]["observed"] == 3
    assert charge(agent, needs=2)["decision"] == "granted"
    assert (sidecar.run("r")["spent"]["writes"], agent.events()) == (1, ["refused", "tool_call"])


def test_a_claim_gives_a_charge_its_key_at_any_sidecar(ledger):
    first, second = ledger(), ledger()
    agent = Agent(first, scope("run", "r"))
    for name in "ab":
        charge(agent, id=name, key=f"{name} at the reply")
    for _ in range(2):
        second.send("claim_tool", id="a", key="own")
    second.send("refund_tool", id="a")
    rows = [(row["event"], row["key"]) for row in first.run("r")["audit"]]
    assert rows == [
        ("tool_call", "own"),
        ("tool_call", "b at the reply"),
        ("refund", "own"),
    ]
