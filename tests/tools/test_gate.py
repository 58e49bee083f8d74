"""Loops on the bare SDKs, and the SDKs' own tool runners."""

import json

import openai
import pytest

import outlay
from tests.rig.provider import Answer
from tests.tools.agents_under_test import langchain_model
from tests.tools.loops import LOOPS, SCHEMA, chat, messages_streamed, responses_streamed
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
    assert not any(b"Tool budget" in request.raw for request in provider.requests)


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


def test_a_dispatcher_puts_the_count_in_the_result_of_each_write(guarded, provider):
    guarded(APPROVALS, max_writes=3, max_destructive=1)
    shop = Shop()
    plan(provider, [[email(1)], [READ, email(2)]])

    kept = chat(provider, shop.tools, dispatch=outlay.dispatcher(shop.tools))

    assert provider.requests[-1].body["messages"] == kept
    first, read, second = [message["content"] for message in kept if message["role"] == "tool"]
    assert "write calls remaining: 2 of 3\n- destructive calls remaining: 1 of 1" in first
    assert (read, second) == ("shipped", f"sent\n\n{outlay.budget_block()}")
    assert "request_budget" not in second  # this loop does not offer it


@pytest.mark.parametrize("result", ['{"id": 7}', "7", {"id": 7}, None])
def test_a_result_that_code_may_read_gets_no_count(guarded, provider, result):
    guarded(TOOLS, max_writes=3)
    dispatch, got = outlay.dispatcher({"send_email": lambda to: result}), []
    plan(provider, [[email(1)]])
    chat(provider, Shop().tools, dispatch=lambda *call: got.append(dispatch(*call)) or "Done.")
    assert got == [result]


def test_a_call_that_no_model_asked_for_and_a_decorated_function_get_no_count(guarded, provider):
    guarded(TOOLS, max_writes=3)
    shop = Shop()
    assert outlay.dispatcher(shop.tools)(*email(1)) == "sent"
    plan(provider, [[email(2)]])
    assert chat(provider, [outlay.tool(effect="write")(shop.send_email)])[-1]["content"] == "sent"


def test_the_policy_can_turn_the_count_off(guarded, provider):
    guarded(TOOLS + "show_tool_budget: false", max_writes=3)
    shop = Shop()
    plan(provider, [[email(1)]])
    kept = chat(provider, shop.tools, dispatch=outlay.dispatcher(shop.tools))
    assert kept[-1]["content"] == "sent"
    assert "2 of 3" in outlay.budget_block()


@pytest.mark.parametrize("loop", [chat, messages_streamed])
@pytest.mark.parametrize("cap", [0, 3])
def test_a_request_whose_reply_was_withheld_is_not_billed_again(guarded, provider, loop, cap):
    handle, shop = guarded(TOOLS, max_writes=cap), Shop()
    provider.script = Answer("", tool_calls=FIVE_AT_ONCE[0])
    for _ in range(4):
        with pytest.raises(outlay.BudgetExhausted, match="max_writes"):
            loop(provider, shop.tools)
    assert (provider.calls, shop.sent, len(rows(handle, "refused"))) == (1, [], 4)
    assert not rows(handle, "refund")


def test_a_frameworks_retries_of_a_withheld_reply_are_not_billed(guarded, provider):
    guarded(TOOLS, max_writes=0)
    provider.script = Answer("", tool_calls=[email(1)])
    model = langchain_model(provider).bind_tools(Shop().tools)
    with pytest.raises(outlay.BudgetExhausted):
        model.with_retry(stop_after_attempt=3, wait_exponential_jitter=False).invoke("Go.")
    assert provider.calls == 1


def test_a_withheld_request_is_sent_again_once_the_cap_is_raised(guarded, provider):
    handle, shop = guarded(TOOLS, max_writes=0), Shop()
    plan(provider, [[email(1)], [email(1)]])
    with pytest.raises(outlay.BudgetExhausted):
        chat(provider, shop.tools)

    grant = {"id": "one", "run_id": handle.run_id, "add": {"max_writes": 1}, "who": "me", "why": ""}
    handle.admin.post("/v1/grants", json=grant).raise_for_status()
    chat(provider, shop.tools)
    assert (len(shop.sent), tool_spend(handle)) == (1, (1, 0))
