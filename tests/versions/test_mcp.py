"""Tool caps on the oldest MCP client that they support, and on some since."""

import json

import pytest

from tests.sdks.environments import python_with
from tests.tools import mcp_server
from tests.tools.support import FIVE_WRITES_THEN_A_READ, refusals, rows, tool_spend
from tests.versions import scenarios as shared
from tests.versions.ranges import RANGES
from tests.versions.scenarios import COST_CAP, COSTLY, Scenarios

PROGRAM = "mcp_program.py"
ENVIRONMENTS = {
    "lowest": (shared.LOWEST_MCP, "/sse"),
    "newest-1": (shared.NEWEST_1, "/sse"),
    "2.0": (shared.PYDANTIC_AI_2_78_AND_MCP_2_0, "/mcp"),
}
PLANS = {
    "writes": FIVE_WRITES_THEN_A_READ,
    "keys": 2 * [[("refund", {"order_id": "42"})]],
    "unlisted": [],
}


@pytest.mark.parametrize("release", ENVIRONMENTS)
def test_tool_caps_hold(release, sidecar, provider):
    scenarios, done = Scenarios(sidecar(), provider, PLANS), []
    requirements, path = ENVIRONMENTS[release]
    task = ["task"] if release == "newest-1" else []  # Only late 1.x releases have this method.

    with mcp_server.serving(done, path) as url:
        scenarios.run(python_with(*requirements), PROGRAM, url, *PLANS, *task)

    writes, keys, unlisted = (scenarios[name] for name in PLANS)
    assert [name for name, _ in done] == [
        *("send_email", "send_email", "get_order"),
        "refund",
        *("get_order", "send_email"),
    ]
    assert writes.outcome == {"answer": "Done."}
    assert [refusal["effect"] for refusal in refusals(writes)] == 3 * ["write"]
    assert (tool_spend(writes), len(rows(writes, "tool_call"))) == ((2, 0), 2)

    assert [row["key"] for row in rows(keys, "tool_call")] == 2 * [dict(done)["refund"]]
    assert tool_spend(keys) == (1, 0)

    assert (unlisted.outcome, tool_spend(unlisted)) == ({"answer": [False, False, True]}, (1, 0))
    if task:
        assert json.loads(scenarios["task"].outcome["message"])["error"] == "BudgetExhausted"


def test_a_cost_cap_alone_holds_on_1_x(sidecar, provider):
    scenarios = Scenarios(sidecar(), provider, COSTLY)
    with mcp_server.serving([], "/sse") as url:
        scenarios.run(python_with(*shared.LOWEST_MCP), PROGRAM, url, "costly", flags=COST_CAP)

    scenarios.check_the_cost_cap_held()
    assert scenarios.misfits_logged() == []


def test_below_the_range_a_cost_cap_holds_and_a_write_cap_is_refused(sidecar, provider):
    scenarios, done = Scenarios(sidecar(), provider, PLANS | COSTLY), []
    python = python_with(*shared.TOO_OLD)
    with mcp_server.serving(done, "/sse") as url:
        scenarios.run(python, PROGRAM, url, "unlisted", "costly", flags=COST_CAP)

    scenarios.check_the_cost_cap_held()
    refused = scenarios["unlisted"].outcome
    assert refused["error"] == "BudgetUnenforceable"
    assert refused["message"].endswith(f"pip install 'mcp{RANGES['mcp']}'")
    assert done == provider.calls * [("get_order", "42")]
    [logged] = scenarios.misfits_logged()
    assert "tool caps with mcp 0.9.1" in logged
