"""Reading the ledger changes nothing in it, and says which of the guard's features are needed."""

import pytest

from tests.rig.agents import CENT, Agent, at, scope
from tests.telemetry.agents import Page

NOON = at("2031-03-04T12:00:00Z")
POLICY = """
approvals: true
budgets:
  - {name: each-run, scope: run, max_cost: 1, max_writes: 3, max_wall_ms: 60000}
  - {name: daily, scope: standing, window: day, by: [tenant], max_cost: 5}
"""


@pytest.fixture
def redis_url(redis_server):
    redis_server.flush()
    return redis_server.url


def contents(client):
    return {key: (client.dump(key), client.pexpiretime(key)) for key in client.scan_iter()}


def test_no_read_changes_the_ledger(ledger, redis_server):
    sidecar = ledger(POLICY)
    sidecar.set_clock(NOON)
    ended, waiting = Agent(sidecar, scope("run", "ended")), Agent(sidecar, scope("run", "waiting"))
    ended.send("open")
    assert [ended.spend(cents)["decision"] for cents in (70, 70)] == ["granted", "exhausted"]
    ended.send("close")
    waiting.send("request_budget", id="more", effect="write", amount=1, reason="More.")
    new = Agent(sidecar, scope("thread", "t", max_turns=4), scope("run", "new"), tenant="acme")
    sidecar.set_clock(NOON + 10_000)
    before = contents(redis_server.client)

    assert ended.send("remaining")["remaining"]["max_cost_nanos"] == 30 * CENT
    lower = Agent(sidecar, scope("run", "ended", max_cost_nanos=80 * CENT))
    assert lower.send("remaining")["remaining"]["max_cost_nanos"] == 10 * CENT
    assert new.send("remaining")["remaining"] == {
        "max_turns": 4,
        "max_cost_nanos": 100 * CENT,
        "max_writes": 3,
        "max_destructive": 3,
        "max_wall_ms": 60_000,
    }
    for path in ("runs", "runs/ended", "budgets", "history", "approvals"):
        sidecar.admin.get(f"/v1/{path}").raise_for_status()
    for path in ("/readyz", "/metrics"):
        sidecar.admin.get(path).raise_for_status()

    assert contents(redis_server.client) == before
    assert sidecar.run("ended")["status"] == "budget_exhausted"


@pytest.mark.parametrize(
    ("settings", "budget", "needs"),
    [
        ("", "scope: run, max_cost: 1", "model_calls"),
        ("", "scope: run, max_cost: 1, mode: shadow", ""),
        ("", "scope: run, max_turns: 1", ""),
        ("", "scope: run, max_cost: 1, match: {model: o3}", "model_calls"),
        ("", "scope: standing, max_cost: 1, by: [model]", "model_calls"),
        ("", "scope: run, max_writes: 1", "model_calls tool_caps"),
        ("", "scope: run, max_writes: 1, match: {service.name: other}", ""),
        ("", "scope: run, max_writes: 1, match: {name: nightly}", ""),
        ("", "scope: agent, max_cost: 1, match: {name: writer}", "agent_scopes"),
        ("", "scope: agent, max_cost: 1, match: {service.name: other}", ""),
        ("", "scope: subagent, max_destructive: 1", "tool_caps agent_scopes"),
        ("", "scope: thread, max_turns: 1, match: {tenant: acme}", "agent_scopes"),
        ("", "scope: standing, max_cost: 1, match: {agent: writer}", "agent_scopes"),
        ("", "scope: standing, max_cost: 1, by: [agent]", "model_calls agent_scopes"),
        ("run_boundary: agent", "scope: run, max_cost: 1", "model_calls agent_scopes"),
        ("run_boundary: trace", "scope: run, max_cost: 1", "model_calls baggage"),
        ("run_boundary: trace", "scope: run, max_cost: 1, mode: shadow", ""),
        ("trust_baggage: [outlay]", "scope: run, max_turns: 1", "baggage"),
    ],
)
def test_needs_lists_the_features_that_an_enforced_budget_depends_on(
    ledger, settings, budget, needs
):
    sidecar = ledger(f"{settings}\nbudgets: [{{name: b, {budget}}}]")
    agent = Agent(sidecar, **{"service.name": "support"})
    assert agent.send("remaining")["needs"] == needs.split()


def test_needs_counts_limits_that_code_has_set_or_stored(ledger):
    sidecar = ledger()
    plain, capped = Agent(sidecar), Agent(sidecar, scope("run", "r", max_destructive=1))
    assert capped.send("remaining")["needs"] == ["model_calls", "tool_caps"]
    assert plain.send("remaining")["needs"] == []
    capped.send("open")
    assert plain.send("remaining")["needs"] == ["model_calls", "tool_caps"]


@pytest.mark.parametrize(("destructive_cap", "writes_used"), [("", 2), (", max_destructive: 4", 1)])
def test_every_reader_agrees_on_what_counts_as_a_write(ledger, destructive_cap, writes_used):
    sidecar = ledger(f"budgets: [{{name: b, scope: standing, max_writes: 5{destructive_cap}}}]")
    grant = {"id": "g", "budget": "b", "add": {"max_writes": 2}, "who": "ops", "why": "launch"}
    sidecar.admin.post("/v1/grants", json=grant).raise_for_status()
    agent = Agent(sidecar)
    for effect in ("write", "destructive"):
        agent.send("charge_tool", id=effect, tool="t", effect=effect)

    expected = {"cap": 7, "used": writes_used, "remaining": 7 - writes_used}
    assert agent.send("remaining")["tools"]["write"] == expected
    [view] = sidecar.admin.get("/v1/budgets").json()["budgets"]
    shown = [view[figure]["max_writes"] for figure in ("limits", "used", "remaining")]
    assert shown == list(expected.values())
    assert Page(sidecar).total("outlay_standing_spent", limit="max_writes") == writes_used


def test_a_refused_grant_creates_no_counter(ledger, redis_server):
    sidecar = ledger("budgets: [{name: b, scope: standing, max_cost: 5}]")
    before = contents(redis_server.client)
    grant = {"id": "g", "budget": "b", "add": {"max_writes": 2}, "who": "ops", "why": "launch"}
    assert sidecar.admin.post("/v1/grants", json=grant).status_code == 409
    assert contents(redis_server.client) == before
