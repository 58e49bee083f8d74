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
