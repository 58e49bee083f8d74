import pytest
from pydantic_ai import Agent

import outlay
from tests.frameworks.crews import MODEL
from tests.rig.trees import aask, requests_in


@pytest.fixture
def helper():
    return Agent(f"openai-chat:{MODEL}", name="helper")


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
