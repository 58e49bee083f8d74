"""Agents that run on any release of pydantic-ai: `program.py MCP_URL SCENARIO...`."""

import asyncio
import json
import sys
from contextlib import nullcontext

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel

import outlay

url, *names = sys.argv[1:]
MODEL = OpenAIChatModel("gpt-4o")
done = []


def send_email(to: str) -> str:
    done.append(to)
    return "sent"


def get_order(order_id: str) -> str:
    return "shipped"


def pay(order_id: str, idempotency_key: str) -> str:
    if idempotency_key in done:
        outlay.mark_duplicate()
    done.append(idempotency_key)
    return "timed out"


def agent(**options):
    return Agent(MODEL, model_settings={"max_tokens": 100}, **options)


def shop():
    """The server's tools under other names, so that no layer can match a call by its name."""
    from pydantic_ai import mcp

    if hasattr(mcp, "MCPToolset"):
        return mcp.MCPToolset(url, init_timeout=60).prefixed("shop")
    return mcp.MCPServerStreamableHTTP(url, timeout=60).prefixed("shop")


async def with_functions(prompt):
    return (await agent(tools=[send_email, get_order, pay]).run(prompt)).output


async def streamed(prompt):
    """Not by `run_stream`, which in 1.0.0 takes a stream's first, empty text for the answer."""

    async def read(_, events):
        async for _ in events:
            pass

    clerk = agent(tools=[send_email, get_order])
    return (await clerk.run(prompt, event_stream_handler=read)).output


async def over_mcp(prompt):
    return (await agent(toolsets=[shop()]).run(prompt)).output


async def held_for_approval(prompt):
    from pydantic_ai import DeferredToolRequests, DeferredToolResults
    from pydantic_ai.toolsets import FunctionToolset

    tools = FunctionToolset([send_email]).approval_required()
    clerk = agent(toolsets=[tools], output_type=[str, DeferredToolRequests])
    held = await clerk.run(prompt)
    approved = DeferredToolResults(approvals={held.output.approvals[0].tool_call_id: True})
    history = held.all_messages()
    return (await clerk.run(message_history=history, deferred_tool_results=approved)).output


async def runaway(prompt):
    looper = agent(tools=[get_order])  # Each agent is named after its variable.
    return (await looper.run(prompt)).output


async def research(topic: str) -> str:
    researcher = agent(tools=[get_order])
    return (await researcher.run(topic)).output


async def delegating(prompt):
    boss = agent(tools=[research])
    return (await boss.run(prompt)).output


async def handing_off(prompt):
    return (await agent(output_type=research, name="boss").run(prompt)).output


async def conversation(prompt):
    async with outlay.thread("chat", max_model_requests=2):
        pass  # A thread keeps its limit for the runs that name it later.
    for _ in range(3):
        await agent().run(prompt, conversation_id="chat")


# Each scenario's agent, and its cap on writes.
SCENARIOS = {
    "writes": (with_functions, 2),
    "streamed": (streamed, 2),
    "approval": (with_functions, 1),
    "keys": (with_functions, 2),
    "held": (held_for_approval, 1),
    "mcp-writes": (over_mcp, 2),
    "mcp-keys": (over_mcp, 2),
    "runaway": (runaway, None),
    "delegating": (delegating, None),
    "handing-off": (handing_off, None),
    "conversation": (conversation, None),
    "costly": (with_functions, None),
}


async def play(name):
    run_agent, max_writes = SCENARIOS[name]
    done.clear()
    try:
        async with nullcontext() if name == "costly" else outlay.run(name, max_writes=max_writes):
            return {"answer": await run_agent(name), "done": list(done)}
    except outlay.OutlayError as error:
        return {"error": type(error).__name__, "message": str(error), "done": list(done)}


async def main():
    print(json.dumps({name: await play(name) for name in names}))


asyncio.run(main())
