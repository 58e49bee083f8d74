import json

import pytest
from mcp import Client

from tests.tools import agents_under_test, mcp_server
from tests.tools.support import (
    FIVE_AT_ONCE,
    FIVE_WRITES_THEN_A_READ,
    MODEL,
    plan,
    refusals,
    rows,
    tool_spend,
)


@pytest.fixture(scope="module")
def _server():
    done = []
    with mcp_server.serving(done) as url:
        yield url, done


@pytest.fixture
def server(_server):
    """Its URL, and the list of what it has done."""
    _server[1].clear()
    return _server


async def bare_client(provider, url):
    async with Client(url) as client, agents_under_test.client(provider) as model:
        tools = [
            {"type": "function", "function": {"name": t.name, "parameters": t.input_schema}}
            for t in (await client.list_tools()).tools
        ]
        messages = [{"role": "user", "content": "Go."}]
        while True:
            reply = await model.chat.completions.create(model=MODEL, messages=messages, tools=tools)
            if not (message := reply.choices[0].message).tool_calls:
                return message.content
            messages.append(message.to_dict())
            for call in message.tool_calls:
                arguments = json.loads(call.function.arguments)
                text = (await client.call_tool(call.function.name, arguments)).content[0].text
                messages.append({"role": "tool", "tool_call_id": call.id, "content": text})


each_client = pytest.mark.parametrize("agent", [bare_client, *agents_under_test.OVER_MCP])


@pytest.mark.parametrize("steps", [FIVE_WRITES_THEN_A_READ, FIVE_AT_ONCE], ids=["serial", "burst"])
@each_client
async def test_of_five_writes_three_reach_the_server(guarded, provider, server, agent, steps):
    handle, (url, done) = guarded(max_writes=3), server
    plan(provider, steps)

    assert await agent(provider, url) == "Done."

    assert [name for name, _ in done] == 3 * ["send_email"] + ["get_order"]
    assert [(each["effect"], each["allowed_next"]) for each in refusals(provider)] == 2 * [
        ("write", ["read tools", "finish"])
    ]
    assert (tool_spend(handle), len(rows(handle, "tool_call"))) == ((3, 0), 3)


@each_client
async def test_a_refund_that_landed_is_retried_under_its_key(guarded, provider, server, agent):
    handle, (url, done) = guarded(max_writes=3), server
    plan(provider, 2 * [[("refund", {"order_id": "42"})]])

    await agent(provider, url)

    [(_, key)] = done
    assert [row["key"] for row in rows(handle, "tool_call")] == [key, key]
    assert tool_spend(handle) == (1, 0)


async def test_a_prefixed_tool_is_charged_once(guarded, provider, server):
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset

    handle, (url, done) = guarded(max_writes=1), server
    toolset = MCPToolset(url, init_timeout=60).prefixed("shop")
    plan(provider, [[("shop_send_email", {"to": "a"})]])

    model = agents_under_test.pydantic_model(provider)
    async with model.client:
        await Agent(model, toolsets=[toolset]).run("Go.")

    assert (done, tool_spend(handle)) == ([("send_email", "a")], (1, 0))


async def test_annotations_count_unlisted_and_yield_to_the_policy(guarded, server):
    guarded("tools: {destructive: [send_email]}", max_writes=5, max_destructive=0)
    url, done = server
    async with Client(url) as client:
        await client.call_tool("get_order", {"order_id": "42"})
        assert (await client.call_tool("purge")).is_error
        assert (await client.call_tool("send_email", {"to": "a"})).is_error
    assert done == [("get_order", "42")]


async def test_a_call_of_several_rounds_spends_one_write(guarded, server):
    handle, (url, done) = guarded(max_writes=1), server
    async with Client(url) as client:
        assert (await client.call_tool("confirm")).content[0].text == "confirmed"
    assert (len(done), tool_spend(handle)) == (1, (1, 0))
