import pytest
from openai import AsyncOpenAI
from pydantic_ai import Agent, FunctionToolset, RunContext, ToolCallPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.tool_manager import ToolManager

import outlay
from tests.frameworks.crews import MODEL
from tests.rig.trees import aask, requests_in
from tests.tools.support import Shop, email, plan, refusals, tool_spend


@pytest.fixture
async def helper(provider):
    async with AsyncOpenAI(base_url=provider.url + "/v1", api_key="test") as client:
        yield Agent(
            OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client)), name="helper"
        )


async def test_a_history_carries_its_thread_from_the_first_request(guarded, helper, provider):
    guarded("budgets: [{name: chats, scope: thread, max_model_requests: 2}]")
    first = await helper.run("One")
    second = await helper.run("Two", message_history=first.all_messages())
    with pytest.raises(outlay.BudgetExhausted, match="chats"):
        await helper.run("Three", message_history=second.all_messages())
    await helper.run("Another conversation")
    assert provider.calls == 3


async def test_invented_conversation_ids_make_no_threads_unless_one_is_capped(guarded, helper):
    ledger = guarded()
    await helper.run("One"), await helper.run("Two")
    assert requests_in(ledger.record()) == {"helper": 2}


async def test_a_stream_in_a_generator_keeps_its_agent_from_the_consumer(guarded, helper, provider):
    async def words():
        async with helper.run_stream("Say several words") as result:
            async for text in result.stream_text(debounce_by=None):
                yield text

    ledger = guarded()
    async for _ in words():
        await aask(provider.url)
    assert provider.calls > 2
    assert requests_in(ledger.record()) == {"helper": 1}


async def test_tools_that_a_tool_runs_with_its_own_manager_are_charged(guarded, helper, provider):
    ledger, shop = guarded("tools: {read: [batch], write: [send_email]}", max_writes=2), Shop()
    toolset = FunctionToolset([shop.send_email])

    @helper.tool
    async def batch(ctx: RunContext) -> str:
        manager = ToolManager(toolset, ctx=ctx, tools=await toolset.get_tools(ctx))
        for number in range(3):
            await manager.handle_call(ToolCallPart(*email(number)), wrap_validation_errors=False)
        return "All sent."

    plan(provider, [[("batch", {})]])
    await helper.run("Go.")

    assert (len(shop.sent), tool_spend(ledger), len(refusals(provider))) == (2, (2, 0), 1)
