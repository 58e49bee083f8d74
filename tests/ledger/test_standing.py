import pytest

from tests.rig.agents import CENT, Agent, at, scope

TEAM_AND_USER = """
budgets:
  - {name: team, scope: standing, by: [team], max_cost: 100}
  - {name: user, scope: standing, by: [team, user], max_cost: 1}
  - {name: each-run, scope: run, max_cost: 50}
"""


def windowed(window, zone="UTC", more=""):
    budget = f"name: w, scope: standing, window: {window}, timezone: {zone}, max_cost: 1{more}"
    return f"budgets: [{{{budget}}}]"


def grant(sidecar, grant_id="g", **body):
    return sidecar.admin.post(
        "/v1/grants", json={"id": grant_id, "who": "ops", "why": "launch"} | body
    )


def test_one_budget_does_not_hide_another(ledger):
    sidecar = ledger(TEAM_AND_USER)
    agent = Agent(sidecar, team="t", user="u")
    agent.spend(100)
    refusal = agent.reserve(1)["refusal"]
    assert (refusal["scope"], refusal["budget"]) == ("standing", "user")
    assert agent.standing() == {("team", "t"): (100, 0), ("user", "t", "u"): (100, 0)}
    assert Agent(sidecar, team="t", user="v").spend(1)["decision"] == "granted"


def test_calls_without_the_attribute_share_a_counter(ledger):
    sidecar = ledger(TEAM_AND_USER)
    Agent(sidecar, scope("run", "a")).spend(100)
    assert Agent(sidecar, scope("run", "b")).spend(1)["decision"] == "exhausted"


def test_values_that_run_together_are_counted_apart(ledger):
    sidecar = ledger(TEAM_AND_USER)
    Agent(sidecar, team="a:b", user="}{c").spend(100)
    assert Agent(sidecar, team="a", user="b:}{c").spend(100)["decision"] == "granted"


def test_code_cannot_leave_a_budget_by_setting_its_attribute_anew(ledger):
    sidecar = ledger(TEAM_AND_USER)
    Agent(sidecar, team="t", user="u").spend(100)
    inner = scope("subagent", "s", {"user": "someone-else"})
    assert (
        Agent(sidecar, scope("run", "r"), inner, team="t", user="u").spend(1)["decision"]
        == "exhausted"
    )


def test_a_value_set_between_two_others_counts_too(ledger):
    path = scope("run", "r", {"user": "middle"}), scope("subagent", "s", {"user": "inner"})
    agent = Agent(ledger(TEAM_AND_USER), *path, team="t", user="outer")
    agent.spend(7)
    users = {("user", "t", user): (7, 0) for user in ("outer", "middle", "inner")}
    assert agent.standing() == {("team", "t"): (7, 0)} | users


def test_only_model_calls_make_a_counter_by_model(ledger):
    agent = Agent(ledger("budgets: [{name: each, scope: standing, by: [model], max_cost: 1}]"))
    agent.send("open")
    agent.spend(7)
    assert agent.standing() == {("each", "house"): (7, 0)}


def test_a_run_budget_for_one_model_counts_only_that_model(ledger):
    policy = "budgets: [{name: big, scope: run, match: {model: 'gpt-4*'}, max_model_requests: 1}]"
    agent = Agent(ledger(policy))
    assert [agent.spend(1)["decision"] for _ in range(2)] == ["granted"] * 2
    decisions = [agent.reserve(1, demand={"model": "gpt-4o"})["decision"] for _ in range(2)]
    assert decisions == ["granted", "exhausted"]


@pytest.mark.parametrize(
    ("window", "zone", "first_moment", "reset"),
    [
        ("month", "Asia/Tokyo", "2031-06-30T15:00:00Z", "2031-07-31T15:00:00Z"),
        ("day", "Europe/Amsterdam", "2031-03-29T23:00:00Z", "2031-03-30T22:00:00Z"),
        ("day", "Europe/Amsterdam", "2031-10-25T22:00:00Z", "2031-10-26T23:00:00Z"),
        ("hour", "Europe/Amsterdam", "2031-10-26T00:00:00Z", "2031-10-26T01:00:00Z"),
        ("hour", "Asia/Kolkata", "2031-01-01T00:30:00Z", "2031-01-01T01:30:00Z"),
        ("week", "UTC", "2031-12-29T00:00:00Z", "2032-01-05T00:00:00Z"),
        ("minute", "UTC", "2031-01-01T00:00:00Z", "2031-01-01T00:01:00Z"),
    ],
)
def test_a_window_turns_at_its_local_boundary(ledger, window, zone, first_moment, reset):
    agent = Agent(ledger(windowed(window, zone)))
    agent.sidecar.set_clock(at(first_moment))
    agent.spend(100)
    agent.sidecar.set_clock(at(reset) - 1)
    assert agent.spend(1)["refusal"]["resets_at"] == reset
    agent.sidecar.set_clock(at(reset))
    assert agent.spend(100)["decision"] == "granted"


def test_a_settlement_lands_in_the_window_that_granted_its_hold(ledger):
    agent = Agent(ledger(windowed("day")))
    agent.sidecar.set_clock(at("2031-05-01T23:59:59Z"))
    hold = agent.reserve(90)
    agent.sidecar.set_clock(at("2031-05-02T00:00:01Z"))
    agent.spend(5)
    agent.settle(hold, 40)
    assert agent.standing() == {("w",): (5, 0)}
    agent.sidecar.set_clock(at("2031-05-01T23:59:59Z"))
    assert agent.reserve(61)["refusal"]["spent"] == 40 * CENT


def test_another_time_zone_keeps_the_windows_counts(ledger):
    before, after = Agent(ledger(windowed("month"))), Agent(ledger(windowed("month", "Asia/Tokyo")))
    for agent in (before, after):
        agent.sidecar.set_clock(at("2031-07-15T00:00:00Z"))
    before.spend(100)
    [row] = after.sidecar.admin.get("/v1/budgets").json()["budgets"]
    assert row["resets_at"] == after.spend(1)["refusal"]["resets_at"] == "2031-07-31T15:00:00Z"

    for agent in (before, after):
        agent.sidecar.set_clock(at("2031-07-31T16:00:00Z"))
    before.spend(1)
    after.spend(5)
    assert (before.standing(), after.standing()) == ({("w",): (100, 0)}, {("w",): (5, 0)})


def test_a_shadow_budget_records_but_never_refuses_delays_or_alters(ledger):
    agent = Agent(ledger(windowed("month", more=", mode: shadow") + "\nmin_output_tokens: 1"))
    holds = [
        agent.reserve(90),
        agent.reserve(90),
        agent.reserve(500, demand={"lowest_output_limit": 1}),
        agent.reserve(1, demand={"unbounded": "a batch"}),
    ]
    assert [(hold["decision"], hold.get("output_limit")) for hold in holds] == [
        ("granted", None)
    ] * 4
    agent.settle(holds[0], 90)
    agent.settle(holds[1], 90)
    assert agent.reserve(1)["decision"] == "granted"
    assert agent.events() == ["model_call", "model_call", "would_refuse"]
    run = agent.sidecar.run("r")
    assert (run["status"], run["audit"][-1]["count"]) == ("running", 2)


def test_a_grant_tops_up_this_window_only_and_once(ledger):
    agent = Agent(ledger(windowed("day")))
    agent.sidecar.set_clock(at("2031-05-01T10:00:00Z"))
    for _ in range(2):
        grant(agent.sidecar, budget="w", add={"max_cost_nanos": 50 * CENT}).raise_for_status()
    assert [agent.spend(cents)["decision"] for cents in (150, 1)] == ["granted", "exhausted"]
    [row] = agent.sidecar.admin.get("/v1/budgets").json()["budgets"]
    assert (row["limits"], row["remaining"]) == (
        {"max_cost_nanos": 150 * CENT},
        {"max_cost_nanos": 0},
    )
    assert [(entry["who"], entry["why"]) for entry in row["audit"]] == [("ops", "launch")]

    agent.sidecar.set_clock(at("2031-05-02T10:00:00Z"))
    assert agent.spend(101)["decision"] == "exhausted"


def test_a_grant_lets_an_exhausted_run_go_on(ledger):
    agent = Agent(ledger(), scope("run", "r", max_model_requests=1))
    assert [agent.spend(1)["decision"] for _ in range(2)] == ["granted", "exhausted"]
    useless = grant(agent.sidecar, run_id="r", add={"max_writes": 1})
    assert useless.status_code == 409 and "It has max_model_requests" in useless.text

    grant(agent.sidecar, run_id="r", add={"max_model_requests": 1}).raise_for_status()
    run = agent.sidecar.run("r")
    assert (run["status"], run["audit"][-1]["who"]) == ("running", "ops")
    assert [agent.spend(1)["decision"] for _ in range(2)] == ["granted", "exhausted"]


def test_a_limit_that_has_only_just_applied_can_be_topped_up(ledger):
    before = Agent(ledger())
    after = Agent(ledger("budgets: [{name: new, scope: run, max_model_requests: 1}]"))
    before.spend(1)
    assert after.spend(1)["decision"] == "exhausted"
    grant(after.sidecar, run_id="r", add={"max_model_requests": 1}).raise_for_status()
    assert after.spend(1)["decision"] == "granted"


def test_a_sharded_ledger_decides_each_tenant_atomically(ledger):
    policy = TEAM_AND_USER + "shard_by: team"
    one, other = ledger(policy), ledger(policy)
    teams = [f"team-{n}" for n in range(12)]
    for team in teams:
        agent = Agent(one, scope("run", team, {"team": team}), user="u")
        Agent(other).settle(agent.reserve(100), 100)
        assert agent.reserve(1)["refusal"]["budget"] == "user"
        assert agent.balance(team) == (100, 0)
    assert {run["id"] for run in other.admin.get("/v1/runs").json()["runs"]} == set(teams)
    assert len(Agent(other).standing()) == 2 * len(teams)

    spanning = Agent(one, scope("run", "all"), scope("run", "one", {"team": "team-1"})).reserve(1)
    assert "span shards" in spanning["message"]


def test_a_scope_outside_its_runs_shard_is_refused_only_for_an_enforced_limit(ledger):
    policy = TEAM_AND_USER.replace("max_cost: 50", "max_cost: 50, mode: shadow") + "shard_by: team"
    agent = Agent(ledger(policy), scope("run", "all"), scope("subagent", "s", {"team": "team-1"}))
    assert agent.send("open")["decision"] == agent.spend(100)["decision"] == "granted"
    assert agent.spend(1)["refusal"]["budget"] == "user"
    assert agent.send("close") == {}
