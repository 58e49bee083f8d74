"""The same unchanged agent in each framework. It takes plain functions, or an MCP server's URL."""

import asyncio
import warnings

from tests.tools.support import MODEL, client_options


def client(provider):
    import openai

    return openai.AsyncOpenAI(**client_options(provider))


def agents_model(provider):
    from agents import OpenAIChatCompletionsModel

    return OpenAIChatCompletionsModel(MODEL, client(provider))


def langchain_model(provider):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=MODEL, **client_options(provider))


def pydantic_model(provider):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client(provider)))


def _agents_agent(provider, functions, **options):
    from agents import Agent, function_tool

    tools = [function_tool(function) for function in functions]
    return Agent("support", model=agents_model(provider), tools=tools, **options)


async def openai_agents(provider, functions):
    from agents import Runner

    return (await Runner.run(_agents_agent(provider, functions), "Go.", max_turns=20)).final_output


async def openai_agents_streamed(provider, functions):
    from agents import Runner

    result = Runner.run_streamed(_agents_agent(provider, functions), "Go.", max_turns=20)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def langchain(provider, functions):
    from langchain.agents import create_agent

    agent = create_agent(langchain_model(provider), functions)
    return (await agent.ainvoke({"messages": ["Go."]}))["messages"][-1].content


async def langgraph(provider, functions):
    """A graph built by hand, run blocking, whose model is streamed."""
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = langchain_model(provider).bind_tools(functions)

    def think(state):
        first, *rest = model.stream(state["messages"])
        return {"messages": [sum(rest, first)]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(functions))
    graph.add_edge(START, "think").add_edge("tools", "think")
    graph.add_conditional_edges("think", tools_condition)
    state = await asyncio.to_thread(graph.compile().invoke, {"messages": ["Go."]})
    return state["messages"][-1].content


async def pydantic_ai(provider, functions):
    from pydantic_ai import Agent

    return (await Agent(pydantic_model(provider), tools=functions).run("Go.")).output


async def pydantic_ai_streamed(provider, functions):
    from pydantic_ai import Agent

    async with Agent(pydantic_model(provider), tools=functions).run_stream("Go.") as result:
        return await result.get_output()


async def openai_agents_over_mcp(provider, url):
    from agents import Runner
    from agents.mcp import MCPServerStreamableHttp

    async with MCPServerStreamableHttp({"url": url}, client_session_timeout_seconds=60) as server:
        agent = _agents_agent(provider, [], mcp_servers=[server])
        return (await Runner.run(agent, "Go.", max_turns=20)).final_output


async def langchain_over_mcp(provider, url):
    with warnings.catch_warnings(action="ignore"):  # it is in beta
        from langchain.mcp import MCPAdapter

    async with MCPAdapter(url) as adapter:
        return await langchain(provider, await adapter.list_tools())


async def pydantic_ai_over_mcp(provider, url):
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset

    agent = Agent(pydantic_model(provider), toolsets=[MCPToolset(url, init_timeout=60)])
    return (await agent.run("Go.")).output


FRAMEWORKS = [openai_agents, langchain, langgraph, pydantic_ai]
STREAMED = [openai_agents_streamed, pydantic_ai_streamed]
OVER_MCP = [openai_agents_over_mcp, langchain_over_mcp, pydantic_ai_over_mcp]
