"""The count of tool calls reaches the model in a write's result, and never the program's code."""

import json

import pytest
from agents import Agent, ProgrammaticToolCallingTool, Runner, ToolOutputText, function_tool
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai import FunctionToolset, RunContext, Tool, ToolCallPart, ToolReturn
from pydantic_ai.tool_manager import ToolManager

from tests.frameworks import endings, stories
from tests.frameworks.chats import CHATS, CREATE_AGENT, LANGGRAPH, OPENAI_AGENTS, PYDANTIC_AI
from tests.frameworks.endings import results_in
from tests.rig.provider import Answer
from tests.rig.provider_openai import response_of
from tests.rig.provider_script import take_turn
from tests.tools import mcp_server
from tests.tools.agents_under_test import (
    FRAMEWORKS,
    OVER_MCP,
    agents_model,
    langchain_model,
    pydantic_model,
)
from tests.tools.support import Shop, email, plan

POLICY = "tools: {read: [batch], write: [send_email]}\n"
COUNT = "write calls remaining: 2 of 3"
CALL = {"type": "tool_call", "id": "call_1", "name": "send_email", "args": {"to": "a"}}
WRITE = Answer("", tool_calls=[email(1)])
GO = {"messages": ["Go."]}


@pytest.fixture(autouse=True)
def ledger(guarded, provider, model):
    provider.script = lambda request: Answer("Done.") if results_in(request) else WRITE
    return guarded(POLICY, max_writes=3)


def returning(value):
    def send_email(to: str):
        """Send an email."""
        return value

    return send_email


def shown(provider):
    [result] = results_in(provider.requests[-1])
    return result


@pytest.mark.parametrize("way", [*CREATE_AGENT, *LANGGRAPH, *OPENAI_AGENTS, *PYDANTIC_AI])
def test_the_count_follows_each_write_and_each_request_extends_the_last(guarded, provider, way):
    guarded(endings.POLICY)
    provider.script = endings.play
    endings.check(f"{way}.counted", stories.counted(CHATS[way]), provider.requests)


@pytest.mark.parametrize("agent", FRAMEWORKS)
async def test_the_policy_can_turn_it_off(guarded, provider, agent):
    guarded(POLICY + "show_tool_budget: false", max_writes=3)
    await agent(provider, Shop().tools)
    assert shown(provider) == "sent"


@pytest.mark.parametrize("agent", FRAMEWORKS)
async def test_the_tools_stay_the_same_as_the_cap_is_spent_and_after_a_restart(
    guarded, provider, agent
):
    def send_email(idempotency_key: str, to: str) -> str:
        """Send an email."""
        return "sent"

    ledger = guarded(POLICY + "approvals: true", max_writes=1)
    await agent(provider, [send_email])
    guarded(via=ledger, run_id=ledger.run_id, max_writes=1)
    await agent(provider, [send_email])

    [tools] = {json.dumps(request.body["tools"]) for request in provider.requests}
    assert ("request_budget" in tools, "idempotency_key" in tools) == (True, False)
    assert "BudgetExhausted" in shown(provider)


@pytest.mark.parametrize("agent", OVER_MCP)
async def test_a_tool_on_an_mcp_server_shows_it_once(provider, agent):
    with mcp_server.serving([]) as url:
        await agent(provider, url)
    assert str(shown(provider)).count(COUNT) == 1


@pytest.mark.parametrize("way", ["create_agent-invoke", "pydantic_ai-run"])
@pytest.mark.parametrize("data", [{"id": 7}, '{"id": 7}'])
def test_data_that_the_program_may_read_from_the_history_stays_as_it_is(provider, way, data):
    CHATS[way]([returning(data)]).say("Go.")
    assert json.loads(shown(provider)) == {"id": 7}


# openai-agents


@pytest.mark.parametrize("value", [{"id": 7}, "sent", [ToolOutputText(text="sent")]])
async def test_openai_agents_shows_it_with_any_result_and_keeps_it_from_the_item(provider, value):
    tools = [function_tool(returning(value))]
    result = await Runner.run(Agent("a", model=agents_model(provider), tools=tools), "Go.")
    assert COUNT in str(shown(provider))
    assert [item.output for item in result.new_items if hasattr(item, "output")] == [value]


@pytest.mark.parametrize("stop", ["stop_on_first_tool", {"stop_at_tool_names": ["send_email"]}])
async def test_a_result_that_ends_a_run_of_openai_agents_is_the_tools_own(provider, stop):
    tools = [function_tool(returning("sent"))]
    agent = Agent("a", model=agents_model(provider), tools=tools, tool_use_behavior=stop)
    assert (await Runner.run(agent, "Go.")).final_output == "sent"


class Receipt(BaseModel):
    id: int


@pytest.mark.parametrize("reader", ["a schema", "the provider's program"])
def test_a_result_that_must_stay_json_does(provider, reader):
    def ask_from_a_program(request):
        reply = response_of(take_turn(request, WRITE))
        reply["output"][0]["caller"] = {"type": "program", "caller_id": "program_1"}
        program = {
            "type": "program",
            "id": "p",
            "call_id": "program_1",
            "code": "",
            "fingerprint": "",
        }
        return Answer(json=reply | {"output": [program, *reply["output"]]})

    chat, send_email = CHATS["conversation-run"]([]), returning('{"id": 7}')
    if reader == "a schema":
        chat.tools = [function_tool(send_email, output_json_schema=Receipt.model_json_schema())]
    else:
        only_code = function_tool(send_email, allowed_callers=["programmatic"])
        chat.tools = [only_code, ProgrammaticToolCallingTool()]
        provider.queue(ask_from_a_program)
    chat.say("Go.")
    assert json.loads(shown(provider)) == {"id": 7}


# LangChain


def test_a_result_that_is_returned_directly_is_the_tools_own(provider):
    agent = create_agent(langchain_model(provider), [tool(return_direct=True)(returning("sent"))])
    assert agent.invoke(GO)["messages"][-1].content == "sent"


def test_a_result_that_ends_a_graph_is_the_tools_own():
    graph = StateGraph(MessagesState).add_node("act", ToolNode([returning("sent")]))
    graph = graph.add_edge(START, "act").add_edge("act", END).compile()
    asked = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    assert graph.invoke({"messages": [asked]})["messages"][-1].content == "sent"


def test_a_langchain_tool_shows_it_in_a_message_and_not_to_code():
    send_email = tool(returning("sent"))

    @tool
    def batch() -> str:
        """Send them all."""
        return send_email.invoke(CALL).content

    assert COUNT in send_email.invoke(CALL).content
    assert (send_email.invoke(CALL["args"]), batch.invoke({})) == ("sent", "sent")


def test_a_tool_that_updates_the_state_shows_it_in_its_message(provider):
    def send_email(to: str, runtime: ToolRuntime):
        """Send an email."""
        message = ToolMessage("sent", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [message]})

    create_agent(langchain_model(provider), [send_email]).invoke(GO)
    assert COUNT in shown(provider)


# pydantic-ai


async def test_a_tool_return_shows_it_and_keeps_its_metadata(provider):
    tools = [returning(ToolReturn("sent", metadata={"id": 7}))]
    result = await PydanticAgent(pydantic_model(provider), tools=tools).run("Go.")
    assert COUNT in shown(provider)
    assert result.all_messages()[2].parts[0].metadata == {"id": 7}


async def test_a_result_whose_schema_the_model_has_is_the_tools_own(provider):
    tools = [Tool(Shop().send_email, include_return_schema=True)]
    await PydanticAgent(pydantic_model(provider), tools=tools).run("Go.")
    assert shown(provider) == "sent"


@pytest.mark.parametrize("caller", ["batch", "final_result"])
async def test_a_tool_that_pydantic_ai_runs_for_code_gives_its_own_result(provider, caller):
    toolset, got = FunctionToolset([Shop().send_email]), []

    async def batch(ctx: RunContext) -> str:
        manager = ToolManager(toolset, ctx=ctx, tools=await toolset.get_tools(ctx))
        got.append(await manager.handle_call(ToolCallPart(*email(1))))
        return "All sent."

    plan(provider, [[(caller, {})]])
    await PydanticAgent(pydantic_model(provider), tools=[batch], output_type=[batch, str]).run(
        "Go."
    )
    assert (got, b"Tool budget" in provider.requests[-1].raw) == (["sent"], False)
