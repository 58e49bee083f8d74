"""A hand-written loop over any release of the MCP client: `program.py MCP_URL SCENARIO...`."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager, nullcontext

import mcp
from openai import AsyncOpenAI

import outlay

url, *names = sys.argv[1:]


@asynccontextmanager
async def connected():
    if url.endswith("/mcp"):
        async with mcp.Client(url) as client:
            yield client
        return
    from mcp.client.sse import sse_client

    async with sse_client(url) as streams, mcp.ClientSession(*streams) as session:
        await session.initialize()
        yield session


async def loop(server, prompt):
    listing = (await server.list_tools()).model_dump(by_alias=True)
    tools = [
        {"type": "function", "function": {"name": tool["name"], "parameters": tool["inputSchema"]}}
        for tool in listing["tools"]
    ]
    messages = [{"role": "user", "content": prompt}]
    async with AsyncOpenAI() as model:
        while True:
            reply = await model.chat.completions.create(
                model="gpt-4o", messages=messages, tools=tools, max_tokens=100
            )
            if not (message := reply.choices[0].message).tool_calls:
                return message.content
            messages.append(message.to_dict())
            for call in message.tool_calls:
                arguments = json.loads(call.function.arguments)
                text = (await server.call_tool(call.function.name, arguments)).content[0].text
                messages.append({"role": "tool", "tool_call_id": call.id, "content": text})


async def unlisted(server, prompt):
    """Calls tools without listing them, and says which calls were errors."""
    calls = {"get_order": {"order_id": "42"}, "send_email": {"to": "a"}, "purge": {}}
    results = [await server.call_tool(name, arguments) for name, arguments in calls.items()]
    return [result.model_dump(by_alias=True)["isError"] for result in results]


async def as_a_task(server, prompt):
    await server.experimental.call_tool_as_task("purge", {})


async def play(name):
    run_agent = {"unlisted": unlisted, "task": as_a_task}.get(name, loop)
    limits = {"max_writes": 2, "max_destructive": 0}
    async with connected() as server:
        try:
            async with nullcontext() if name == "costly" else outlay.run(name, **limits):
                return {"answer": await run_agent(server, name)}
        except outlay.OutlayError as error:
            return {"error": type(error).__name__, "message": str(error)}


async def main():
    print(json.dumps({name: await play(name) for name in names}))


asyncio.run(main())
