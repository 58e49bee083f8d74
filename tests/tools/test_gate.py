"""Loops on the bare SDKs, and the SDKs' own tool runners."""

import json

import anthropic
import openai
import pytest

import outlay
from outlay.tools import wording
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
    refusals,
    results,
    rows,
    tool_spend,
)

GO = {"role": "user", "content": "Go."}
CLAUDE = {"model": "claude-sonnet-4-6", "max_tokens": 1024}
SCHEMA = {"type": "object", "properties": {}}


def openai_client(provider):
    return openai.OpenAI(base_url=provider.url + "/v1", api_key="test")


def anthropic_client(provider):
    return anthropic.Anthropic(base_url=provider.url, api_key="test")


def chat(provider, functions, streamed=False, dispatch=None):
    completions, by_name = openai_client(provider).chat.completions, named(functions)
    tools = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in by_name]
    request = {"model": MODEL, "messages": [GO], "tools": tools}
    dispatch = dispatch or (lambda name, arguments: by_name[name](**json.loads(arguments)))
    while True:
        if streamed:
            with completions.stream(**request) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = completions.create(**request).choices[0].message
        if not message.tool_calls:
            return request["messages"]
        request["messages"].append(message.to_dict())
        for call in message.tool_calls:
            result = dispatch(call.function.name, call.function.arguments)
            request["messages"].append({"role": "tool", "tool_call_id": call.id, "content": result})


def named(functions):
    return {function.__name__: function for function in functions}


def chat_streamed(provider, functions):
    chat(provider, functions, streamed=True)


def responses_streamed(provider, functions):
    """Acts on each call as soon as it arrives."""
    client, by_name, items = openai_client(provider), named(functions), [GO]
    tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in by_name]
    known = 0
    while known < (known := len(items)):
        for event in client.responses.create(model=MODEL, input=items, tools=tools, stream=True):
            if event.type == "response.output_item.done" and event.item.type == "function_call":
                call = event.item
                output = by_name[call.name](**json.loads(call.arguments))
                result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
                items += [call.to_dict(), result]


def messages(provider, functions, streamed=False):
    client, by_name = anthropic_client(provider), named(functions)
    tools = [{"name": name, "input_schema": SCHEMA} for name in by_name]
    request = CLAUDE | {"messages": [GO], "tools": tools}
    while True:
        if streamed:
            with client.messages.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**request)
        outputs = [
            {"type": "tool_result", "tool_use_id": c.id, "content": by_name[c.name](**c.input)}
            for c in reply.content
            if c.type == "tool_use"
        ]
        if not outputs:
            return
        request["messages"].append({"role": "assistant", "content": reply.content})
        request["messages"].append({"role": "user", "content": outputs})


def messages_streamed(provider, functions):
    messages(provider, functions, streamed=True)


def anthropic_runner(provider, functions):
    tools = [anthropic.beta_tool(function) for function in functions]
    runner = anthropic_client(provider).beta.messages.tool_runner
    runner(**CLAUDE, messages=[GO], tools=tools).until_done()


def openai_runner(provider, functions):
    from openai.lib.responses_tool_runner import RegisteredFunction, ResponsesToolRunner

    registered = [
        RegisteredFunction(
            {"type": "function", "name": name, "parameters": SCHEMA, "strict": False},
            lambda arguments, function=function: function(**arguments),
        )
        for name, function in named(functions).items()
    ]
    runner = ResponsesToolRunner(functions=registered)
    runner.run(openai_client(provider), {"model": MODEL, "input": "Go."})


def gemini_function_calling(provider, functions):
    from google import genai

    with genai.Client(api_key="test", http_options={"base_url": provider.url}) as client:
        config = {"tools": functions}
        client.chats.create(model="gemini-2.5-flash", config=config).send_message("Go.")


LOOPS = [
    chat,
    chat_streamed,
    responses_streamed,
    messages,
    messages_streamed,
    anthropic_runner,
    openai_runner,
    gemini_function_calling,
]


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


def test_a_decorator_that_the_gate_did_not_expect_takes_the_charge_over(guarded, provider):
    handle, shop = guarded(max_writes=1), Shop()
    plan(provider, [[READ], [email(1)]])

    def dispatch(name, arguments):
        effect = "read" if name == "get_order" else "write"
        return outlay.tool(effect=effect)(getattr(shop, name))(**json.loads(arguments))

    chat(provider, shop.tools, dispatch=dispatch)
    assert (len(shop.sent), tool_spend(handle)) == (1, (1, 0))


@pytest.mark.parametrize("loop", [chat, messages, gemini_function_calling])
def test_a_loop_that_goes_round_the_decorator_is_still_stopped(guarded, provider, loop):
    handle, shop = guarded(TOOLS, max_writes=3), Shop()
    _never_called = outlay.tool(effect="write")(shop.send_email)
    plan(provider, FIVE_WRITES_THEN_A_READ)
    with pytest.raises(outlay.BudgetExhausted):
        loop(provider, shop.tools)
    assert (len(shop.sent), tool_spend(handle)) == (3, (3, 0))


def test_a_call_that_the_program_declined_to_make_costs_nothing(guarded, provider):
    handle, shop = guarded(TOOLS, max_writes=3), Shop()
    dispatch = outlay.dispatcher(shop.tools)
    plan(provider, FIVE_WRITES_THEN_A_READ)

    def ask_first(name, arguments):
        return "Declined." if "customer-0" in arguments else dispatch(name, arguments)

    chat(provider, shop.tools, dispatch=ask_first)
    assert (len(shop.sent), len(refusals(provider)), tool_spend(handle)) == (3, 1, (3, 0))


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
    block = wording.block({"write": count, "destructive": count}, {"approvals": True}, None)
    assert len(block.encode()) <= 600
