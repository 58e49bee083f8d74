"""openai-agents at the lowest release of its range, and far below it."""

import pytest

from tests.sdks.environments import python_with
from tests.versions.agent_runs import (
    AGENT_BUDGET,
    COMMON,
    POLICY,
    PRICES,
    TOOLS,
    Program,
    assert_refused_for_version,
    assert_stopped_at_three_cents,
    cases,
    expected,
)
from tests.versions.ranges import lowest

WAYS = ["run", "sync", "streamed"]
# The lowest release allows later versions of openai, but fails with them.
LOWEST = [lowest("openai-agents"), "openai==2.26.0"]
TOO_OLD = ["openai-agents==0.3.3"]


@pytest.fixture
def run(sidecar, provider):
    def run(requirements, policy, run_ids, *flags):
        ledger, python = sidecar(policy), python_with(*requirements)
        return Program(ledger, provider, python, "openai_agents_program.py", run_ids, *flags)

    return run


def test_tool_caps_and_agent_scopes_work_on_the_lowest_release(run, provider):
    run_ids = cases(WAYS, [*COMMON, "handoff", "mcp"])
    program = run(LOWEST, POLICY, run_ids)

    assert program.outcomes == expected(run_ids)
    assert not any(b"idempotency_key" in request.raw for request in provider.requests)
    assert "with openai-agents" not in program.log


@pytest.mark.parametrize(
    ("release", "log_lines"),
    [(["openai-agents==0.20.0"], 0), (TOO_OLD, 1)],
    ids=["0.20", "too old"],
)
def test_a_cost_cap_holds_within_the_range_and_below_it(run, release, log_lines):
    program = run(release, PRICES + TOOLS, ["run.endless"], "--max-cost", "0.03")

    assert_stopped_at_three_cents(program.outcomes["run.endless"])
    assert program.log.count("with openai-agents") == log_lines


@pytest.mark.parametrize(
    ("policy", "scenario", "feature"),
    [(AGENT_BUDGET, "endless", "agent budgets"), (TOOLS, "writes", "tool caps")],
    ids=["agent budget", "write cap"],
)
def test_below_the_range_a_limit_that_needs_the_hooks_is_refused(run, policy, scenario, feature):
    program = run(TOO_OLD, PRICES + policy, cases(WAYS, [scenario]))
    for outcome in program.outcomes.values():
        assert_refused_for_version(outcome, feature, "openai-agents")
