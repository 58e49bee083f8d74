"""The same two agents in each framework. `boss` delegates to `researcher`, who never stops.

Each way of running them is a function of the conversation's id that returns the boss's answer.
Nothing here knows of Outlay. As a program: python -m tests.frameworks.crews WAY
"""

import asyncio
import sys
from functools import partial

MODEL = "gpt-4o"


def search() -> str:
    """Search the web."""
    return "Nothing yet."


def own_loop():
    """A blocking run uses the thread's event loop, and would leave open one that it had to make."""
    return asyncio.Runner()


def openai_agents(how, conversation=None):
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
    from openai import AsyncOpenAI

    model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI())
    researcher = Agent("researcher", model=model, tools=[function_tool(search)])
    on_stream = (lambda event: None) if how == "streamed" else None
    tool = researcher.as_tool("research", "Research a topic.", on_stream=on_stream)
    boss = Agent("boss", model=model, tools=[tool])
    config = RunConfig(group_id=conversation)

    async def streamed():
        result = Runner.run_streamed(boss, "Go", run_config=config)
        async for _ in result.stream_events():
            pass
        return result

    if how == "sync":
        with own_loop():
            return Runner.run_sync(boss, "Go", run_config=config).final_output
    work = streamed() if how == "streamed" else Runner.run(boss, "Go", run_config=config)
    return asyncio.run(work).final_output


def langchain(how, conversation=None):
    from langchain.agents import create_agent
    from langchain_core.tools import StructuredTool
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=MODEL, use_responses_api=False)
    researcher = create_agent(model, [search], name="researcher")

    def research(input: str) -> str:
        """Research a topic."""
        return researcher.invoke({"messages": [input]})["messages"][-1].text

    async def aresearch(input: str) -> str:
        return (await researcher.ainvoke({"messages": [input]}))["messages"][-1].text

    boss = create_agent(model, [StructuredTool.from_function(research, aresearch)], name="boss")
    start = {"messages": ["Go"]}, {"configurable": {"thread_id": conversation}}

    async def last(stream):
        return [item async for item in stream][-1]

    ways = {
        "invoke": lambda: boss.invoke(*start),
        "ainvoke": lambda: asyncio.run(boss.ainvoke(*start)),
        "stream": lambda: list(boss.stream(*start, stream_mode="values"))[-1],
        "astream": lambda: asyncio.run(last(boss.astream(*start, stream_mode="values"))),
        "events": lambda: asyncio.run(last(boss.astream_events(*start)))["data"]["output"],
    }
    return ways[how]()["messages"][-1].text


def pydantic_ai(how, conversation=None):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=AsyncOpenAI()))
    researcher = Agent(model, tools=[search])  # named after their variables
    boss = Agent(model)

    @boss.tool_plain
    async def research(input: str) -> str:
        """Research a topic."""
        return (await researcher.run(input)).output

    async def run():
        if how == "stream":
            async with boss.run_stream("Go", conversation_id=conversation) as result:
                return await result.get_output()
        if how == "iter":
            async with boss.iter("Go", conversation_id=conversation) as steps:
                async for _ in steps:
                    pass
            return steps.result.output
        return (await boss.run("Go", conversation_id=conversation)).output

    if how == "sync":
        with own_loop():
            return boss.run_sync("Go", conversation_id=conversation).output
    if how == "stream-sync":
        with own_loop(), boss.run_stream_sync("Go", conversation_id=conversation) as result:
            return result.get_output()
    return asyncio.run(run())


WAYS = {
    f"{framework.__name__}-{how}": partial(framework, how)
    for framework, hows in {
        openai_agents: ["run", "sync", "streamed"],
        langchain: ["invoke", "ainvoke", "stream", "astream", "events"],
        pydantic_ai: ["run", "sync", "stream", "stream-sync", "iter"],
    }.items()
    for how in hows
}

if __name__ == "__main__":
    print(WAYS[sys.argv[1]]())
