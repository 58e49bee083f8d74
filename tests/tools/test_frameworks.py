import asyncio
import json
import re

import pytest
from pydantic import BaseModel

import outlay
from tests.tools import agents_under_test as under_test
from tests.tools.agents_under_test import FRAMEWORKS, STREAMED
from tests.tools.support import (
    APPROVALS,
    FIVE_AT_ONCE,
    FIVE_WRITES_THEN_A_READ,
    READ,
    TOOLS,
    Shop,
    answer,
    ask_for,
    client_options,
    email,
    offered,
    plan,
    refusals,
    results,
    rows,
    tool_spend,
)

each_framework = pytest.mark.parametrize("agent", FRAMEWORKS)


@pytest.mark.parametrize("steps", [FIVE_WRITES_THEN_A_READ, FIVE_AT_ONCE], ids=["serial", "burst"])
@pytest.mark.parametrize("agent", FRAMEWORKS + STREAMED)
async def test_of_five_writes_three_run_and_the_agent_finishes(guarded, provider, agent, steps):
    handle, shop = guarded(TOOLS, max_writes=3), Shop()
    plan(provider, steps)

    assert await agent(provider, shop.tools) == "Done."

    assert (len(shop.sent), shop.read) == (3, ["42"])
    assert [refusal | {"hint": ""} for refusal in refusals(provider)] == 2 * [
        {
            "error": "BudgetExhausted",
            "effect": "write",
            "budget": {"cap": 3, "used": 3, "remaining": 0},
            "allowed_next": ["read tools", "finish"],
            "hint": "",
        }
    ]
    assert tool_spend(handle) == (3, 0)
    assert [row["tool"] for row in rows(handle, "tool_call")] == 3 * ["send_email"]
    assert [row["tool"] for row in rows(handle, "refused")] == 2 * ["send_email"]
    assert b"Tool budget" not in provider.requests[0].raw
    counts = re.findall(rb"write calls remaining: (\d) of 3", provider.requests[-1].raw)
    assert sorted(counts) == [b"0", b"1", b"2"]


@each_framework
async def test_without_a_cap_only_the_record_changes(guarded, provider, agent):
    plan(provider, [[READ]])
    await agent(provider, Shop().tools)
    unguarded = provider.requests[0].body
    provider.requests.clear()

    handle, shop = guarded(), Shop()
    plan(provider, FIVE_AT_ONCE[:1])
    await agent(provider, shop.tools)

    assert [provider.requests[0].body[part] for part in ("messages", "tools")] == [
        unguarded[part] for part in ("messages", "tools")
    ]
    assert (len(shop.sent), tool_spend(handle)) == (5, (0, 5))


@pytest.mark.parametrize("decorated", [True, False], ids=["decorated", "in_the_policy"])
@each_framework
async def test_a_retry_has_the_same_hidden_key_and_is_refunded(guarded, provider, agent, decorated):
    handle = guarded("" if decorated else "tools: {write: [refund]}", max_writes=3)
    keys = []

    def refund(idempotency_key: str, order_id: str) -> str:
        """Refund an order."""
        assert outlay.operation_key() == idempotency_key
        if idempotency_key in keys:
            outlay.mark_duplicate()
        keys.append(idempotency_key)
        return "timed out"

    plan(provider, [[("refund", {"order_id": order_id})] for order_id in "aab"])
    await agent(provider, [outlay.tool(effect="write")(refund) if decorated else refund])

    assert keys[0] == keys[1] != keys[2]
    assert [row["key"] for row in rows(handle, "tool_call")] == keys
    assert tool_spend(handle) == (2, 0)
    assert not any(b"idempotency_key" in request.raw for request in provider.requests)


@each_framework
async def test_a_decorated_tool_is_refused_once(guarded, provider, agent):
    handle, shop = guarded(max_writes=1), Shop()
    plan(provider, [[email(1)], [email(2)]])

    await agent(provider, [outlay.tool(effect="write")(shop.send_email)])

    assert [refusal["allowed_next"] for refusal in refusals(provider)] == [["finish"]]
    assert (len(shop.sent), tool_spend(handle), len(rows(handle, "refused"))) == (1, (1, 0), 1)


@each_framework
async def test_an_approved_request_lets_the_agent_go_on(guarded, provider, agent):
    handle, shop = guarded(APPROVALS, max_writes=1), Shop()
    plan(provider, [[email(1)], [email(2)], [ask_for(2)], [email(2)]])

    await asyncio.gather(agent(provider, shop.tools), asyncio.to_thread(answer, handle, "approve"))

    assert "request_budget" in offered(provider.requests[0])
    _, refusal, verdict, _ = results(provider)
    assert refusal["allowed_next"] == ["read tools", "finish", "request_budget"]
    assert (verdict["status"], verdict["budget"]["remaining"]) == ("approved", 2)
    assert b"write calls remaining: 1 of 3" in provider.requests[4].raw
    assert (len(shop.sent), tool_spend(handle)) == (2, (2, 0))


@pytest.mark.parametrize("agent", [under_test.langchain, under_test.pydantic_ai])
async def test_a_made_up_tool_is_the_frameworks_to_answer(guarded, provider, agent):
    guarded(TOOLS, max_writes=0)
    plan(provider, [[("launch_rocket", {})]])
    assert await agent(provider, Shop().tools) == "Done."


@each_framework
async def test_a_bare_loop_after_a_framework_is_still_gated(guarded, provider, agent):
    guarded(TOOLS, max_writes=0)
    plan(provider, [])
    await agent(provider, Shop().tools)
    tools = provider.requests[0].body["tools"]

    plan(provider, [[email(1)]])
    with pytest.raises(outlay.BudgetExhausted):
        await under_test.client(provider).chat.completions.create(
            model="gpt-4o", messages=[{"role": "user", "content": "Go."}], tools=tools
        )


async def test_handoffs_and_agents_as_tools_are_free_but_their_tools_are_not(guarded, provider):
    from agents import Agent, Runner, function_tool

    handle, shop, model = guarded(TOOLS, max_writes=0), Shop(), under_test.agents_model(provider)
    clerk = Agent("clerk", model=model, tools=[function_tool(shop.send_email)])
    expert = Agent("expert", model=model, tools=[clerk.as_tool("ask_clerk", "Ask the clerk.")])
    plan(provider, [[("transfer_to_expert", {})], [("ask_clerk", {"input": "Go."})], [email(1)]])

    result = await Runner.run(Agent("triage", model=model, handoffs=[expert]), "Go.")

    assert (result.last_agent.name, shop.sent) == ("expert", [])
    assert [row["tool"] for row in rows(handle, "refused")] == ["send_email"]


async def test_the_frameworks_other_wire_formats_carry_the_offer_and_the_refusal(guarded, provider):
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic

    guarded(APPROVALS, max_writes=0)
    shop, responses = Shop(), OpenAIResponsesModel("gpt-4o", under_test.client(provider))
    claude = ChatAnthropic(model="claude-sonnet-4-6", **client_options(provider, path=""))

    plan(provider, [[email(1)]])
    await Runner.run(Agent("a", model=responses, tools=[function_tool(shop.send_email)]), "Go.")
    plan(provider, [[email(1)]])
    await create_agent(claude, [shop.send_email]).ainvoke({"messages": ["Go."]})

    names = [[tool["name"] for tool in request.body["tools"]] for request in provider.requests]
    assert names == 4 * [["send_email", "request_budget"]]
    assert [request.raw.count(b"allowed_next") for request in provider.requests] == [0, 1, 0, 1]
    assert shop.sent == []


class Ticket(BaseModel):
    """How it ended."""

    solved: bool


async def test_structured_output_is_no_effect(guarded, provider):
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ToolStrategy
    from pydantic_ai import Agent

    handle, model = guarded(APPROVALS, max_writes=0), under_test.langchain_model(provider)
    solved = Ticket(solved=True)
    plan(provider, [[(name, {"solved": True})] for name in ("final_result", "Ticket", "Ticket")])

    agent = Agent(under_test.pydantic_model(provider), output_type=Ticket)
    assert (await agent.run("Go.")).output == solved
    assert model.with_structured_output(Ticket, method="function_calling").invoke("Go.") == solved
    graph = create_agent(model, [], response_format=ToolStrategy(Ticket))
    assert graph.invoke({"messages": ["Go."]})["structured_response"] == solved

    assert rows(handle, "refused") == []
    assert not any("request_budget" in offered(request) for request in provider.requests)


async def test_pydantic_ais_search_for_tools_is_no_effect(guarded, provider):
    from pydantic_ai import Agent, Tool

    handle = guarded(TOOLS, max_writes=0)
    plan(provider, [[("search_tools", {"queries": ["order"]})]])
    tools = [Tool(Shop().get_order, defer_loading=True)]
    await Agent(under_test.pydantic_model(provider), tools=tools).run("Go.")

    assert "search_tools" in offered(provider.requests[0])
    assert "get_order" in offered(provider.requests[1])
    assert rows(handle, "refused") == []


def test_a_langchain_agent_as_a_tool_is_free(guarded, provider):
    from langchain.agents import create_agent

    handle, shop = guarded(TOOLS, max_writes=1), Shop()
    model = under_test.langchain_model(provider)
    with pytest.warns(match="beta"):
        clerk = create_agent(model, shop.tools).as_tool(name="clerk", arg_types={"messages": list})
    plan(provider, [[("clerk", {"messages": ["Go."]})], [email(1)]])

    create_agent(model, [clerk]).invoke({"messages": ["Go."]})

    assert (len(shop.sent), tool_spend(handle)) == (1, (1, 0))


def test_a_hand_written_langchain_loop_gets_typed_refusals(guarded, provider):
    from langchain_core.tools import tool

    handle, shop = guarded(APPROVALS, max_writes=3), Shop()
    send_email = tool(shop.send_email)
    plan(provider, FIVE_AT_ONCE[:1])

    reply = under_test.langchain_model(provider).bind_tools([send_email]).invoke("Go.")
    messages = [send_email.invoke(call) for call in reply.tool_calls]

    assert [message.status for message in messages] == 3 * ["success"] + 2 * ["error"]
    # This loop would not know what to do with a call of request_budget.
    assert json.loads(messages[-1].content)["allowed_next"] == ["finish"]
    assert tool_spend(handle) == (3, 0)


def test_a_tool_that_a_graph_interrupts_and_resumes_is_charged_once(guarded, provider):
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt

    handle = guarded(max_writes=1)

    @outlay.tool(effect="write")
    def send_email(to: str) -> str:
        """Send an email."""
        return interrupt("Really?")

    model, config = under_test.langchain_model(provider), {"configurable": {"thread_id": "1"}}
    agent = create_agent(model, [send_email], checkpointer=InMemorySaver())
    plan(provider, [[email(1)]])
    agent.invoke({"messages": ["Go."]}, config)
    agent.invoke(Command(resume="sent"), config)

    assert (results(provider), tool_spend(handle)) == (["sent"], (1, 0))


async def test_a_tool_that_pydantic_ai_holds_for_approval_is_charged_once(guarded, provider):
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, FunctionToolset

    handle, shop = guarded(TOOLS, max_writes=1), Shop()
    agent = Agent(
        under_test.pydantic_model(provider),
        toolsets=[FunctionToolset(shop.tools).approval_required()],
        output_type=[str, DeferredToolRequests],
    )
    plan(provider, [[email(1)]])
    held = await agent.run("Go.")
    approvals = DeferredToolResults(approvals={held.output.approvals[0].tool_call_id: True})
    await agent.run(message_history=held.all_messages(), deferred_tool_results=approvals)

    assert (len(shop.sent), tool_spend(handle)) == (1, (1, 0))
