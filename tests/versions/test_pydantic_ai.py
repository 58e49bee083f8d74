"""Tool caps and agent scopes on the oldest pydantic-ai that they support, and on some since."""

import json

import pytest

from tests.rig.trees import flatten, requests_in
from tests.sdks.environments import python_with
from tests.tools import mcp_server
from tests.tools.support import READ, ask_for, email, offered, refusals, results, rows, tool_spend
from tests.versions import scenarios as shared
from tests.versions.ranges import RANGES
from tests.versions.scenarios import COST_CAP, COSTLY, Scenarios

PROGRAM = "pydantic_ai_program.py"
ENVIRONMENTS = {
    "lowest": shared.LOWEST_PYDANTIC_AI,
    "newest-1": shared.NEWEST_1,
    "2.0": shared.PYDANTIC_AI_2_0,
    "2.78": shared.PYDANTIC_AI_2_78_AND_MCP_2_0,
}
MEND = f"pip install 'pydantic-ai-slim{RANGES['pydantic-ai-slim']}'"
POLICY = """
tools: {read: [get_order, research], write: [send_email, pay]}
approvals: {auto_approve_up_to: {max_writes: 3}}
budgets:
  - {name: loops, scope: agent, match: {name: looper}, max_model_requests: 2}
  - {name: workers, scope: subagent, match: {name: researcher}, max_model_requests: 3}
"""


def on_server(call):
    return f"shop_{call[0]}", call[1]


# More refusals in a row than pydantic-ai allows retries.
SIX_WRITES_THEN_A_READ = [*([email(number)] for number in range(6)), [READ]]
PLANS = {
    "writes": SIX_WRITES_THEN_A_READ,
    "streamed": SIX_WRITES_THEN_A_READ,
    "approval": [[email(1)], [email(2)], [ask_for(2)], [email(2)]],
    "keys": [[("pay", {"order_id": order_id})] for order_id in "aab"],
    "held": [[email(1)]],
    "mcp-writes": [[on_server(call)] for [call] in SIX_WRITES_THEN_A_READ],
    "mcp-keys": 2 * [[("shop_refund", {"order_id": "42"})]],
    "runaway": 10 * [[READ]],
    "delegating": 3 * [[("research", {"topic": "runaway"})]],
    "handing-off": [[("final_result", {"topic": "runaway"})]],
    "conversation": [],
}


@pytest.mark.parametrize("release", ENVIRONMENTS)
def test_tool_caps_and_agent_budgets_hold(release, sidecar, provider):
    scenarios, on_the_server = Scenarios(sidecar(POLICY), provider, PLANS), []
    has_conversations = release != "lowest"
    names = [name for name in PLANS if has_conversations or name != "conversation"]

    with mcp_server.serving(on_the_server) as url:
        scenarios.run(python_with(*ENVIRONMENTS[release]), PROGRAM, url, *names)

    for name in ("writes", "streamed"):
        check_two_of_six_writes_ran(scenarios[name])
        assert len(scenarios[name].outcome["done"]) == 2
    check_an_approval_lets_the_agent_go_on(scenarios["approval"])
    check_a_retry_has_the_same_hidden_key(scenarios["keys"])
    assert (len(scenarios["held"].outcome["done"]), tool_spend(scenarios["held"])) == (1, (1, 0))
    check_calls_to_a_server_are_charged_once(scenarios, on_the_server)
    check_agents_are_stopped(scenarios)
    if has_conversations:
        assert scenarios["conversation"].outcome["error"] == "BudgetExhausted"
        assert requests_in(scenarios["conversation"].record()) == {"chat": 2, "chat/agent": 2}
    assert provider.calls == sum(scenarios[n].record()["spent"]["model_requests"] for n in names)


def test_a_cost_cap_alone_holds_on_1_x(sidecar, provider):
    scenarios = Scenarios(sidecar(), provider, COSTLY)
    scenarios.run(python_with(*shared.NEWEST_1), PROGRAM, "", "costly", flags=COST_CAP)

    scenarios.check_the_cost_cap_held()
    assert scenarios.misfits_logged() == []


def test_below_the_range_a_cost_cap_holds_and_a_write_cap_is_refused(sidecar, provider):
    scenarios = Scenarios(sidecar(), provider, PLANS | COSTLY)
    scenarios.run(python_with(*shared.TOO_OLD), PROGRAM, "", "writes", "costly", flags=COST_CAP)

    scenarios.check_the_cost_cap_held()
    check_it_was_refused_unsent(scenarios["writes"], "tool caps")
    [logged] = scenarios.misfits_logged()
    assert "tool caps or agent budgets with pydantic-ai-slim 0.8.1" in logged


def test_below_the_range_an_agent_budget_is_refused(sidecar, provider):
    scenarios = Scenarios(sidecar(POLICY), provider, PLANS)
    scenarios.run(python_with(*shared.TOO_OLD), PROGRAM, "", "runaway")

    check_it_was_refused_unsent(scenarios["runaway"], "agent budgets")


def check_it_was_refused_unsent(scenario, feature):
    assert scenario.outcome["error"] == "BudgetUnenforceable"
    assert f"{feature} with pydantic-ai-slim 0.8.1" in scenario.outcome["message"]
    assert scenario.outcome["message"].endswith(MEND)
    assert (scenario.requests, scenario.outcome["done"]) == ([], [])


def check_two_of_six_writes_ran(scenario):
    assert scenario.outcome["answer"] == "Done."
    assert [refusal["effect"] for refusal in refusals(scenario)] == 4 * ["write"]
    assert "shipped" in str(results(scenario)[-1])
    assert (tool_spend(scenario), len(rows(scenario, "tool_call"))) == ((2, 0), 2)


def check_an_approval_lets_the_agent_go_on(scenario):
    assert "request_budget" in offered(scenario.requests[0])
    _, refusal, verdict, last = results(scenario)
    assert (refusal["error"], verdict["status"], last) == ("BudgetExhausted", "approved", "sent")
    assert (len(scenario.outcome["done"]), tool_spend(scenario)) == (2, (2, 0))


def check_a_retry_has_the_same_hidden_key(scenario):
    keys = scenario.outcome["done"]
    assert keys[0] == keys[1] != keys[2]
    assert [row["key"] for row in rows(scenario, "tool_call")] == keys
    assert tool_spend(scenario) == (2, 0)
    assert not any(b"idempotency_key" in request.raw for request in scenario.requests)


def check_calls_to_a_server_are_charged_once(scenarios, done):
    """The policy does not name the server's tools, so only their annotations classify them."""
    assert [name for name, _ in done] == ["send_email", "send_email", "get_order", "refund"]
    check_two_of_six_writes_ran(scenarios["mcp-writes"])
    retried = scenarios["mcp-keys"]
    assert [row["key"] for row in rows(retried, "tool_call")] == 2 * [done[-1][1]]
    assert tool_spend(retried) == (1, 0)


def check_agents_are_stopped(scenarios):
    assert scenarios["runaway"].outcome["error"] == "BudgetExhausted"
    assert requests_in(scenarios["runaway"].record()) == {"looper": 2}

    delegating = scenarios["delegating"]
    assert delegating.outcome["answer"] == "Done."
    words = "The subagent 'researcher' ran out of budget (max_model_requests)"
    assert [words in json.dumps(result) for result in results(delegating)] == 3 * [True]
    assert requests_in(delegating.record()) == {"boss": 7, "boss/researcher": 3}
    statuses = [scope["status"] for scope in flatten(delegating.record()).values()]
    assert statuses == ["ok", "budget_exhausted"]

    # No model waits for an output function, so the refusal must not become the run's answer.
    assert scenarios["handing-off"].outcome["error"] == "BudgetExhausted"
