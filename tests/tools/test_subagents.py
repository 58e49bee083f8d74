"""Tool caps and approval within the scopes that frameworks open. `boss` has `clerk` write."""

from functools import partial

import pytest

from tests.rig.provider import Answer
from tests.rig.trees import finished_runs, flatten
from tests.tools.agents_under_test import agents_model, langchain_model, pydantic_model
from tests.tools.support import Shop, ask_for, email, offered

POLICY = """
run_boundary: agent
budgets:
  - {name: job, scope: run, max_writes: 3}
  - {name: clerks, scope: subagent, match: {name: clerk}, max_writes: 1}
tools: {write: [send_email], read: [delegate]}
approvals: {auto_approve_up_to: {max_writes: 2}}
"""
CLERKS_PLAN = [email(1), email(2), ask_for(1), email(2), email(3)]


def play(request):
    tools, history = offered(request), request.body["messages"]
    called = [call["function"]["name"] for each in history for call in each.get("tool_calls") or ()]
    if "send_email" in tools:
        calls = CLERKS_PLAN[len([name for name in called if name in tools]) :][:1]
    else:
        name = "delegate" if "delegate" in tools else "transfer_to_clerk"
        calls = [] if called else [(name, {"input": "Go."})]
    return Answer("" if calls else "Done.", tool_calls=calls)


async def openai_agents(provider, shop, handoff=False, streamed=False):
    from agents import Agent, Runner, function_tool

    clerk = Agent("clerk", model=agents_model(provider), tools=[function_tool(shop.send_email)])
    way = {"handoffs": [clerk]} if handoff else {"tools": [clerk.as_tool("delegate", "Ask.")]}
    boss = Agent("boss", model=clerk.model, **way)
    if not streamed:
        await Runner.run(boss, "Go.")
        return
    async for _ in Runner.run_streamed(boss, "Go.").stream_events():
        pass


async def langchain(provider, shop):
    from langchain.agents import create_agent

    clerk = create_agent(langchain_model(provider), [shop.send_email], name="clerk")

    def delegate(input: str) -> str:
        """Ask the clerk."""
        return clerk.invoke({"messages": [input]})["messages"][-1].text

    boss = create_agent(langchain_model(provider), [delegate], name="boss")
    await boss.ainvoke({"messages": ["Go."]})


async def pydantic_ai(provider, shop):
    from pydantic_ai import Agent

    clerk = Agent(pydantic_model(provider), tools=[shop.send_email], name="clerk")

    async def delegate(input: str) -> str:
        return (await clerk.run(input)).output

    await Agent(pydantic_model(provider), tools=[delegate], name="boss").run("Go.")


CREWS = {
    "agent_as_tool": openai_agents,
    "handoff": partial(openai_agents, handoff=True),
    "streamed_handoff": partial(openai_agents, handoff=True, streamed=True),
    "langchain": langchain,
    "pydantic_ai": pydantic_ai,
}


@pytest.mark.parametrize("crew", CREWS)
async def test_each_runs_subagent_has_its_own_cap_and_can_have_it_raised(guarded, provider, crew):
    ledger, shop = guarded(POLICY, run_id=None), Shop()
    provider.script = play

    for _ in range(2):
        await CREWS[crew](provider, shop)

    assert shop.sent == 2 * ["customer-1@example.com", "customer-2@example.com"]
    for run in finished_runs(ledger, 2):
        writes = {path: scope["spent"]["writes"] for path, scope in flatten(run).items()}
        assert (run["status"], writes) == ("ok", {"boss": 2, "boss/clerk": 2})
        assert [row["budget"] for row in run["audit"] if row["event"] == "refused"] == 2 * [
            "clerks"
        ]
