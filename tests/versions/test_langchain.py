"""LangChain and LangGraph at the ends of their older majors, and below their ranges."""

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

EXECUTOR = cases(
    ["executor-invoke", "executor-astream"], [*COMMON, "unknown", "functions"]
) + cases(["executor-ainvoke", "executor-stream", "executor-iter", "executor-aiter"], ["endless"])
GRAPH = cases(["graph-invoke", "graph-astream"], [*COMMON, "subgraph", "interrupt"])
CREATE_AGENT = cases(["agent-stream", "agent-ainvoke"], COMMON)
OUTPUT = ["graph-invoke.output"]

# By environment, its requirements and what is run in it.
IN_RANGE = {
    "lowest": ([lowest("langchain-core"), lowest("langchain")], EXECUTOR),
    "lowest langgraph": (
        [lowest("langgraph"), "langgraph-prebuilt==0.6.0", "langchain-core==0.3.67"],
        GRAPH,
    ),
    "newest before 1": (
        ["langchain-core<1", "langchain<1", "langgraph<1", "langchain-mcp-adapters<0.2", "mcp<2"],
        [*EXECUTOR, *GRAPH, *OUTPUT, "graph-ainvoke.mcp"],
    ),
    "1.0.0": (
        [
            *(f"{name}==1.0.0" for name in ("langchain-core", "langchain", "langgraph")),
            "langgraph-prebuilt==1.0.0",
            lowest("langchain-classic"),
        ],
        EXECUTOR + GRAPH + CREATE_AGENT + OUTPUT,
    ),
    # The project's own environment has the newest release of the others.
    "newest langchain-classic": (["langchain", "langchain-classic"], EXECUTOR),
}
LANGCHAIN_0_2 = ["langchain-core==0.2.43", "langchain==0.2.17"]
LANGGRAPH_0_5 = ["langgraph==0.5.4", "langchain-core<1"]
below_range = pytest.mark.parametrize(
    ("requirements", "way", "distribution"),
    [(LANGCHAIN_0_2, "executor-invoke", "langchain"), (LANGGRAPH_0_5, "graph-invoke", "langgraph")],
    ids=["langchain 0.2", "langgraph 0.5"],
)


@pytest.fixture
def run(sidecar, provider):
    def run(requirements, policy, run_ids, *flags):
        python = python_with(*requirements, "langchain-openai")
        return Program(sidecar(policy), provider, python, "langchain_program.py", run_ids, *flags)

    return run


@pytest.mark.parametrize("environment", IN_RANGE)
def test_tool_caps_and_agent_scopes_work(run, provider, environment):
    requirements, run_ids = IN_RANGE[environment]
    program = run(requirements, POLICY, run_ids)

    assert program.outcomes == expected(run_ids)
    assert not any(b"idempotency_key" in request.raw for request in provider.requests)
    assert "cannot enforce" not in program.log


def test_a_cost_cap_alone_holds_on_the_lowest_langchain(run):
    program = run(IN_RANGE["lowest"][0], PRICES, ["executor-invoke.endless"], "--max-cost", "0.03")

    assert_stopped_at_three_cents(program.outcomes["executor-invoke.endless"])
    assert "cannot enforce" not in program.log


@below_range
def test_below_the_range_a_cost_cap_holds(run, requirements, way, distribution):
    program = run(requirements, PRICES + TOOLS, [f"{way}.endless"], "--max-cost", "0.03")

    assert_stopped_at_three_cents(program.outcomes[f"{way}.endless"])
    too_old = [each.replace("==", " ") for each in requirements if "==" in each]
    logged = [line for line in program.log.splitlines() if "cannot enforce" in line]
    assert len(logged) == len(too_old)
    assert all(any(f"with {release}:" in line for line in logged) for release in too_old)


@below_range
def test_below_the_range_an_agent_budget_is_refused(run, requirements, way, distribution):
    program = run(requirements, PRICES + AGENT_BUDGET, [f"{way}.endless"])
    assert_refused_for_version(program.outcomes[f"{way}.endless"], "agent budgets", distribution)


def test_below_the_range_a_write_cap_is_refused_in_a_graph(run):
    program = run(
        LANGGRAPH_0_5, PRICES + TOOLS, cases(["graph-invoke", "graph-astream"], ["writes"])
    )
    for outcome in program.outcomes.values():
        assert_refused_for_version(outcome, "tool caps", "langgraph")


def test_below_the_range_a_write_cap_is_refused_in_an_executor_and_at_a_tool(run):
    program = run(LANGCHAIN_0_2, PRICES + TOOLS, cases(["executor-invoke"], ["writes", "direct"]))

    in_executor, at_tool = program.outcomes.values()
    assert_refused_for_version(in_executor, "tool caps", "langchain")
    assert_refused_for_version(at_tool, "tool caps", "langchain-core")
