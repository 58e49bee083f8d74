"""A loop that swallows refusals is slowed, and takes one row of the audit trail."""

import logging

import pytest

import outlay
from outlay.protocol import new_id
from outlay_sidecar.telemetry.event_log import MAX_LINES
from tests.rig.agents import CENT, Agent, at, scope

NOON = at("2031-03-04T12:00:00Z")
SPENT = "budgets: [{name: all, scope: standing, max_cost: 0}]\n"
NOTHING = {"max_cost_nanos": 0, "max_writes": 0, "max_turns": 0}


@pytest.fixture
def redis_url(redis_server):
    redis_server.flush()
    return redis_server.url


def call_tool(agent, tool="send", key=""):
    return agent.send("charge_tool", id=new_id(), tool=tool, effect="write", key=key)


WAYS_TO_BE_REFUSED = {
    "model call": lambda agent: agent.reserve(1),
    "tool call": lambda agent: call_tool(agent, key=new_id()),
    "turn": lambda agent: agent.send("turn", id=new_id()),
    "open": lambda agent: agent.send("open"),
    "unenforceable": lambda agent: agent.reserve(1, demand={"model": "nameless"}),
}


def pauses(sidecar, attempt, times, between_ms=1, obeys=True):
    """The pause of each refusal, on a clock that moves as it would for a loop of attempts."""
    found, now_ms = [], NOON
    for _ in range(times):
        sidecar.set_clock(now_ms)
        decision = attempt()
        assert decision["decision"] != "granted"
        found.append(decision.get("pause_ms", 0))
        now_ms += found[-1] * obeys + between_ms
    return found


def counted_events(sidecar, run_id="r"):
    return [(row["event"], row.get("count", 1)) for row in sidecar.run(run_id)["audit"]]


def fresh_run(sidecar, *around, **limits):
    return Agent(sidecar, *around, scope("run", new_id(), **limits))


@pytest.mark.parametrize("way", WAYS_TO_BE_REFUSED)
def test_a_loop_is_slowed_to_one_refusal_a_second_and_takes_one_row(ledger, way):
    agent = Agent(ledger(), scope("run", "r", **NOTHING))
    found = pauses(agent.sidecar, lambda: WAYS_TO_BE_REFUSED[way](agent), 30)
    assert (found[:10], found[-1]) == ([0] * 10, 1000)
    assert found == sorted(found)
    [row] = agent.sidecar.run("r")["audit"]
    assert (row["count"], row["first_at"]) == (30, "2031-03-04T12:00:00Z")


def test_refusals_that_are_far_apart_are_not_slowed(ledger):
    agent = Agent(ledger(), scope("run", "r", **NOTHING))
    assert not any(pauses(agent.sidecar, lambda: agent.reserve(1), 30, between_ms=1001))


def test_an_agent_that_gets_its_model_calls_is_not_slowed_by_refused_tools(ledger):
    agent = Agent(ledger(), scope("run", "r", max_writes=0))
    for _ in range(5):
        agent.spend(1)
        assert not any(pauses(agent.sidecar, lambda: call_tool(agent), 8))


def test_runs_that_each_meet_their_own_limit_are_not_slowed(ledger):
    sidecar, server = ledger(), scope("run", "r")
    assert not any(pauses(sidecar, lambda: fresh_run(sidecar, server, **NOTHING).reserve(1), 80))
    assert counted_events(sidecar) == [("refused", 80)]


@pytest.mark.parametrize(
    ("policy", "limits"), [(SPENT, {}), ("", NOTHING)], ids=["standing", "parent"]
)
def test_a_loop_that_opens_a_fresh_run_each_time_is_slowed(ledger, policy, limits):
    sidecar, parent = ledger(policy), scope("run", "r", **limits)
    found = pauses(sidecar, lambda: fresh_run(sidecar, parent).reserve(1), 70)
    assert (any(found[:50]), found[-1]) == (False, 1000)
    assert counted_events(sidecar) == [("refused", 70)]


@pytest.mark.parametrize("between_ms", [1, 15, 40, 200])
def test_separate_callers_under_a_spent_budget_are_hardly_slowed(ledger, between_ms):
    sidecar = ledger(SPENT)
    found = pauses(sidecar, lambda: fresh_run(sidecar).reserve(1), 80, between_ms, obeys=False)
    assert max(found) < 50


def test_a_refusal_that_is_sent_again_is_counted_once(ledger):
    agent = Agent(ledger(), scope("run", "r", **NOTHING))
    assert not any(pauses(agent.sidecar, lambda: agent.reserve(1, "same"), 20))
    assert counted_events(agent.sidecar) == [("refused", 1)]


def test_refusals_that_alternate_leave_the_billed_calls_in_the_trail(ledger):
    sidecar = ledger("audit_rows: 5\n")
    agent = Agent(sidecar, scope("run", "r", max_cost_nanos=2 * CENT, max_writes=0))
    for _ in range(2):
        agent.spend(1)
    for _ in range(20):
        agent.reserve(1)
        call_tool(agent, "send")
        call_tool(agent, "post")
    assert counted_events(sidecar) == [("model_call", 1)] * 2 + [("refused", 20)] * 3
    metrics = sidecar.admin.get("/metrics").text.splitlines()
    totals = [line.split()[-1] for line in metrics if line.startswith("outlay_refusals_total")]
    assert sorted(map(float, totals)) == [20, 40]


def test_a_shadow_budget_takes_one_row_among_the_calls_that_it_would_refuse(ledger):
    agent = Agent(ledger(SPENT.replace("0}", "0, mode: shadow}")))
    assert not any("pause_ms" in agent.spend(1) for _ in range(40))
    events = counted_events(agent.sidecar)
    assert (events.count(("model_call", 1)), events[-2], len(events)) == (
        40,
        ("would_refuse", 40),
        41,
    )


def test_each_agent_has_a_row_of_its_own(ledger):
    sidecar = ledger()
    for name in ("reader", "writer", "reader"):
        Agent(sidecar, scope("run", "r"), scope("subagent", name, **NOTHING)).reserve(1)
    rows = sidecar.run("r")["audit"]
    assert [(row["scope"], row.get("count")) for row in rows] == [("writer", None), ("reader", 2)]


def test_a_trail_of_one_repeated_row_still_expires(ledger, redis_server):
    agent = Agent(ledger(), scope("run", "r", **NOTHING))
    for _ in range(2):
        agent.reserve(1)
    [trail] = redis_server.client.keys("*:audit:*")
    assert redis_server.client.pttl(trail) > 0


def test_repeats_do_not_flood_the_log(ledger, caplog):
    caplog.set_level(logging.INFO, "outlay.events")
    agent = Agent(ledger(), scope("run", "r", **NOTHING))
    for _ in range(120):
        agent.reserve(1)
    assert caplog.text.count("outlay.budget.exhausted") == 3
    assert '"outlay.budget.count": 100' in caplog.text

    for _ in range(2 * MAX_LINES):
        fresh_run(agent.sidecar, **NOTHING).reserve(1)
    assert caplog.text.count("outlay.budget.exhausted") == MAX_LINES
    assert caplog.text.count("left out of the log") == 1


def test_a_rehearsal_lists_each_refused_call_in_order(outlay_rehearsal):
    run = outlay_rehearsal(max_writes=0)

    @outlay.tool(effect="write")
    def send():
        pass

    @outlay.tool(effect="write")
    def post():
        pass

    for tool in (send, post, send, send):
        tool()
    assert run.refused_tools == ["send", "post", "send", "send"]
