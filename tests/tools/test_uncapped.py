"""With no tool cap, or only one in shadow, a write is recorded and nothing else changes."""

import pytest
from mcp import Client
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

from tests.tools.agents_under_test import FRAMEWORKS
from tests.tools.loops import chat
from tests.tools.support import plan, rows, tool_spend

WRITES = "tools: {write: [refund]}\n"
SHADOW = WRITES + "budgets: [{name: trial, scope: run, max_writes: 1, mode: shadow}]"
every_policy = pytest.mark.parametrize(
    ("policy", "would_refuse"), [(WRITES, 0), (SHADOW, 2)], ids=["no_cap", "shadow"]
)


async def bare_loop(provider, functions):
    chat(provider, functions)


@every_policy
@pytest.mark.parametrize("agent", [*FRAMEWORKS, bare_loop])
async def test_the_model_and_the_tool_see_what_they_would_without_outlay(
    guarded, provider, agent, policy, would_refuse
):
    keys = []

    def refund(idempotency_key: str) -> str:
        """Refund an order."""
        keys.append(idempotency_key)
        return "Refunded."

    plan(provider, [])
    await agent(provider, [refund])
    handle = guarded(policy)
    plan(provider, [[("refund", {"idempotency_key": key})] for key in "abc"])
    await agent(provider, [refund])

    unguarded, first = (request.body for request in provider.requests[:2])
    assert (first["messages"], first["tools"]) == (unguarded["messages"], unguarded["tools"])
    assert (keys, tool_spend(handle)) == (list("abc"), (3, 0))
    assert len(rows(handle, "would_refuse")) == would_refuse


@every_policy
async def test_an_mcp_server_gets_no_key(guarded, policy, would_refuse):
    handle, server, metas = guarded(policy), MCPServer("shop"), []

    @server.tool()
    def refund(context: Context) -> str:
        metas.append(context.request_context.meta or {})
        return "Refunded."

    async with Client(server) as client:
        for _ in range(3):
            await client.call_tool("refund")
    assert ["idempotency_key" in meta for meta in metas] == 3 * [False]
    assert (tool_spend(handle), len(rows(handle, "would_refuse"))) == ((3, 0), would_refuse)
