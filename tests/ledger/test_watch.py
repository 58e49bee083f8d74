"""What `outlay run` is told of its run."""

import pytest

from outlay.protocol import new_id
from tests.rig.agents import CENT, Agent, at, scope

NOON = at("2031-03-04T12:00:00Z")
DAY_MS = 86_400_000


def launched(run_id="r", launch="launch", **limits):
    return scope("run", run_id, **limits) | {"process": True, "launch": {"id": launch}}


def standing(more=""):
    return f"budgets: [{{name: b, scope: standing, window: day, max_cost: 0, {more}}}]\n"


def exhausted_ms(agent, after_ms):
    agent.sidecar.set_clock(NOON + after_ms)
    return agent.send("watch")["exhausted_ms"]


def grant(sidecar, limit="max_cost_nanos", amount=CENT, **whose):
    body = {"id": new_id(), "add": {limit: amount}, "who": "ops", "why": "more"} | whose
    sidecar.admin.post("/v1/grants", json=body).raise_for_status()


@pytest.fixture
def start(ledger):
    """Opens a run at noon: `start(policy_yaml, *scopes)`."""

    def started(policy, *scopes):
        agent = Agent(ledger(policy), *scopes)
        agent.sidecar.set_clock(NOON)
        assert agent.send("open")["decision"] == "granted"
        return agent

    return started


def inside(agent, *scopes):
    return Agent(agent.sidecar, *agent.context["scopes"], *scopes)


def test_refusals_and_waits_are_counted_once_each_whatever_the_trail_keeps(start):
    agent = start("audit_rows: 1\n", launched(max_cost_nanos=2 * CENT))
    worker = inside(agent, scope("subagent", "w"))
    hold = worker.reserve(2)
    for waited_ms in (0, 0, 5, 10):
        assert worker.reserve(1, "patient", waited_ms=waited_ms)["decision"] == "wait"
    worker.settle(hold, 1)
    worker.settle(worker.reserve(1, "patient", waited_ms=20), 1)
    first = worker.reserve(1, "twice")["refusal"]["message"]
    worker.reserve(1, "twice")
    worker.reserve(1, demand={"model": "nameless"})

    progress = agent.send("watch")
    assert (progress["refusals"], progress["waits"]) == (2, 1)
    assert progress["first"] == {"outcome": "exhausted", "message": first}
    resumed = Agent(agent.sidecar, launched(launch="later")).send("watch")
    assert resumed == {"refusals": 0, "waits": 0, "first": None, "exhausted_ms": None}


def test_a_reply_that_is_cut_short_is_a_refusal_and_exhausts_the_run(start):
    agent = start("min_output_tokens: 1\n", launched(max_cost_nanos=5 * CENT))
    hold = agent.reserve(9, demand={"lowest_output_limit": 1})
    assert agent.send("watch")["first"] is None
    agent.settle(hold, 5, cut_short=True)
    progress = agent.send("watch")
    assert (progress["refusals"], "cut short" in progress["first"]["message"]) == (1, True)
    assert exhausted_ms(agent, 40) == 40


def test_neither_a_shadow_budget_nor_a_question_about_room_is_a_stop(start):
    agent = start(standing("mode: shadow"), launched(max_writes=0))
    agent.spend(1)
    agent.send("charge_tool", id="t", tool="send", effect="write", if_room=True)
    assert agent.send("watch") == {"refusals": 0, "waits": 0, "first": None, "exhausted_ms": None}


def test_a_run_is_exhausted_from_its_first_refusal_until_that_limit_is_topped_up(start):
    agent = start("", launched(max_cost_nanos=0, max_writes=0))
    assert exhausted_ms(agent, 0) is None
    agent.reserve(1)
    assert exhausted_ms(agent, 100) == 100
    agent.reserve(1)
    grant(agent.sidecar, "max_writes", 1, run_id="r")
    assert exhausted_ms(agent, 200) == 200
    grant(agent.sidecar, run_id="r")
    assert exhausted_ms(agent, 300) is None
    agent.reserve(2)
    assert exhausted_ms(agent, 350) == 50


@pytest.mark.parametrize(
    ("policy", "inner", "demand"),
    [
        ("", scope("subagent", "w", max_cost_nanos=0), {}),
        ("", scope("run", "inner", max_cost_nanos=0), {}),
        (standing("by: [tenant]"), scope("run", "request", {"tenant": "acme"}), {}),
        (standing("match: {agent: w}"), scope("subagent", "w"), {}),
        (standing(), scope("subagent", "w"), {"model": "nameless"}),
    ],
    ids=["subagent", "inner run", "one tenant", "one agent", "unenforceable"],
)
def test_a_refusal_of_only_some_work_is_told_but_does_not_exhaust_the_run(
    start, policy, inner, demand
):
    agent = start(policy, launched())
    inside(agent, inner).reserve(1, demand=demand)
    assert (agent.send("watch")["refusals"], exhausted_ms(agent, 100)) == (1, None)


def test_an_outer_run_s_limit_exhausts_both_and_an_inner_run_s_only_that(start):
    outer = start("", launched("outer", "a", max_cost_nanos=5 * CENT))
    inner = inside(outer, launched("inner", "b", max_writes=0))
    inner.send("charge_tool", id="t", tool="send", effect="write")
    assert (exhausted_ms(outer, 10), exhausted_ms(inner, 10)) == (None, 10)
    grant(outer.sidecar, "max_writes", 1, run_id="inner")
    inner.reserve(6)
    assert (exhausted_ms(outer, 30), exhausted_ms(inner, 30)) == (20, 20)
    grant(outer.sidecar, run_id="outer")
    assert (exhausted_ms(outer, 40), exhausted_ms(inner, 40)) == (None, None)


def test_a_standing_budget_exhausts_the_run_until_it_is_topped_up_or_resets(start):
    agent = start(standing("match: {model: house}"), launched())
    inside(agent, scope("subagent", "w")).reserve(1)
    assert exhausted_ms(agent, 100) == 100
    grant(agent.sidecar, budget="b")
    assert exhausted_ms(agent, 200) is None
    agent.reserve(2)
    assert exhausted_ms(agent, 300) == 100
    assert exhausted_ms(agent, DAY_MS // 2) is None


def test_a_run_whose_time_is_up_is_exhausted_without_a_refusal(start):
    agent = start("", launched(max_wall_ms=1000))
    assert (exhausted_ms(agent, 1000), exhausted_ms(agent, 1200)) == (None, 200)
    grant(agent.sidecar, "max_wall_ms", 500, run_id="r")
    assert exhausted_ms(agent, 1200) is None


def test_the_time_limit_of_each_request_does_not_exhaust_a_server(start):
    policy = "run_boundary: trace\nbudgets: [{name: b, scope: run, max_wall_ms: 1000}]\n"
    assert exhausted_ms(start(policy, launched()), 5000) is None


@pytest.mark.parametrize(("answer", "then"), [("approve", None), ("deny", 30)])
def test_the_wait_for_an_approval_does_not_count(start, answer, then):
    agent = start("approvals: true\n", launched(max_writes=0))
    agent.send("charge_tool", id="t", tool="send", effect="write")
    agent.send("request_budget", id="ask", effect="write", amount=1, reason="one more")
    assert exhausted_ms(agent, 5000) is None
    agent.sidecar.admin.post(f"/v1/approvals/ask/{answer}", json={"who": "ops"}).raise_for_status()
    assert exhausted_ms(agent, 5030) == then


def test_a_refusal_in_another_shard_is_told(start):
    agent = start("shard_by: tenant\n", launched())
    for tenant in ("acme", "globex", "initech"):
        inside(agent, scope("run", tenant, {"tenant": tenant}, max_cost_nanos=0)).reserve(1)
    assert agent.send("watch")["refusals"] == 3


def test_only_a_launch_can_be_watched(ledger):
    assert Agent(ledger()).send("watch")["error"] == "invalid"
