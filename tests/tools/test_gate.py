"""Loops on the bare SDKs, and the SDKs' own tool runners."""

import json

import openai
import pytest

import outlay
from outlay.tools import notices
from tests.tools.loops import GO, LOOPS, SCHEMA, chat, messages_streamed, responses_streamed
from tests.tools.support import (
    APPROVALS,
    FIVE_AT_ONCE,
    FIVE_WRITES_THEN_A_READ,
    MODEL,
    READ,
    TOOLS,
    Shop,
    ask_for,
    email,
    plan,
    results,
    rows,
    tool_spend,
)


@pytest.mark.parametrize("loop", LOOPS)
def test_an_unchanged_loop_performs_no_fourth_write(guarded, provider, loop):
    handle, shop = guarded(TOOLS, max_writes=3), Shop()
    plan(provider, [[READ], *FIVE_WRITES_THEN_A_READ])

    with pytest.raises(outlay.BudgetExhausted) as refused:
        loop(provider, shop.tools)

    assert (refused.value.limit, refused.value.observed) == ("max_writes", 4)
    assert (len(shop.sent), shop.read, tool_spend(handle)) == (3, ["42"], (3, 0))
    assert handle.record()["spent"]["model_requests"] == provider.calls == 5
    assert max(request.raw.count(b"Tool budget") for request in provider.requests) == 1
    assert b"write calls remaining: 1 of 3" in provider.requests[3].raw


@pytest.mark.parametrize("loop", LOOPS)
def test_decorated_tools_get_typed_refusals_in_any_loop(guarded, provider, loop):
    handle, shop = guarded(max_writes=3), Shop()
    tools = [
        outlay.tool(effect="write")(shop.send_email),
        outlay.tool(effect="read")(shop.get_order),
    ]
    plan(provider, FIVE_AT_ONCE)

    loop(provider, tools)

    assert (len(shop.sent), shop.read, len(rows(handle, "tool_call"))) == (3, ["42"], 3)
    assert provider.requests[1].raw.count(b"allowed_next") == 2


@pytest.mark.parametrize("loop", [chat, messages_streamed])
def test_without_a_cap_writes_are_only_recorded(guarded, provider, loop):
    handle, shop = guarded(TOOLS), Shop()
    plan(provider, FIVE_AT_ONCE)
    loop(provider, shop.tools)
    assert (len(shop.sent), tool_spend(handle)) == (5, (5, 0))
    assert b"Tool budget" not in provider.requests[-1].raw


async def test_openais_async_runner_raises_the_refusal_itself(guarded, provider):
    from openai.lib.responses_tool_runner import AsyncRegisteredFunction, AsyncResponsesToolRunner

    guarded(TOOLS, max_writes=0)
    plan(provider, [[email(1)]])
    tool = {"type": "function", "name": "send_email", "parameters": SCHEMA, "strict": False}
    runner = AsyncResponsesToolRunner(functions=[AsyncRegisteredFunction(tool, pytest.fail)])
    async with openai.AsyncOpenAI(base_url=provider.url + "/v1", api_key="test") as client:
        with pytest.raises(outlay.BudgetExhausted):
            await runner.run(client, {"model": MODEL, "input": "Go."}, stream=True)


def test_a_reply_that_is_withheld_spends_no_write(guarded, provider):
    handle, shop = guarded(TOOLS, max_writes=3), Shop()
    plan(provider, FIVE_AT_ONCE)
    with pytest.raises(outlay.BudgetExhausted):
        chat(provider, shop.tools)
    assert (shop.sent, tool_spend(handle)) == ([], (0, 0))


def test_a_stream_stops_at_the_call_past_the_cap(guarded, provider):
    handle, shop = guarded(TOOLS, max_writes=3), Shop()
    plan(provider, FIVE_AT_ONCE)
    with pytest.raises(outlay.BudgetExhausted):
        responses_streamed(provider, shop.tools)
    assert (len(shop.sent), tool_spend(handle)) == (3, (3, 0))


def test_a_name_that_was_not_offered_is_charged_but_not_stored(guarded, provider):
    handle = guarded(TOOLS, max_writes=0)
    plan(provider, [[("a_secret_of_the_prompt", {})]])
    with pytest.raises(outlay.BudgetExhausted):
        chat(provider, [Shop().get_order])
    assert "a_secret" not in json.dumps(handle.record())


def test_a_hand_written_loop_can_request_budget(guarded, provider):
    handle = guarded(TOOLS + "approvals: {auto_approve_up_to: {max_writes: 1}}", max_writes=0)
    shop = Shop()
    plan(provider, [[email(1)], [ask_for(1)], [email(1)]])

    chat(provider, [*shop.tools, outlay.request_budget], dispatch=outlay.dispatcher(shop.tools))

    refusal, verdict, sent = results(provider)
    assert refusal["allowed_next"] == ["read tools", "finish", "request_budget"]
    assert (verdict["status"], sent, tool_spend(handle)) == ("approved", "sent", (1, 0))


def test_the_block_comes_last_and_is_not_kept(guarded, provider):
    guarded(APPROVALS, max_writes=3, max_destructive=1)
    plan(provider, [[email(1)]])

    kept = chat(provider, Shop().tools)

    *sent, last = provider.requests[-1].body["messages"]
    assert sent == kept
    assert last["content"] == outlay.budget_block()
    assert "write calls remaining: 2 of 3\n- destructive calls remaining: 1 of 1" in last["content"]
    assert "request_budget" not in last["content"]  # this loop does not offer it


def test_the_policy_can_turn_the_block_off(guarded, provider):
    guarded("show_tool_budget: false", max_writes=3)
    chat(provider, Shop().tools)
    assert provider.requests[0].body["messages"] == [GO]
    assert "3 of 3" in outlay.budget_block()


def test_the_longest_block_fits_the_room_that_a_hold_keeps_for_it():
    count = {"cap": 2 * 10**15, "used": 0, "remaining": 2 * 10**15}
    block = notices.budget_text({"write": count, "destructive": count}, {"approvals": True}, None)
    assert len(block.encode()) <= 600
