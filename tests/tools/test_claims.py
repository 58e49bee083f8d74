"""Calls that are charged at the reply, and that a decorator or dispatcher may or may not claim."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import outlay
from outlay.runtime import runtime
from tests.rig.provider import Answer
from tests.telemetry.agents import Page
from tests.tools.agents_under_test import FRAMEWORKS, langchain_model
from tests.tools.loops import SCHEMA, chat, gemini_function_calling, messages, openai_client
from tests.tools.support import (
    FIVE_AT_ONCE,
    FIVE_WRITES_THEN_A_READ,
    MODEL,
    READ,
    TOOLS,
    Shop,
    email,
    plan,
    refusals,
    results,
    tool_spend,
)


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


def loop_with_no_ids(provider, act, turns=40):
    """It tells the model in its own words what was done."""
    completions = openai_client(provider).chat.completions
    tools = [{"type": "function", "function": {"name": "send_email", "parameters": SCHEMA}}]
    for turn in range(turns):
        messages = [{"role": "user", "content": f"{turn} replies were acted on. Go on."}]
        reply = completions.create(model=MODEL, messages=messages, tools=tools)
        for call in reply.choices[0].message.tool_calls:
            act(**json.loads(call.function.arguments))


def test_a_loop_that_returns_no_ids_passes_the_cap_by_one_reply_once(guarded, provider):
    handle, shop = guarded(TOOLS, max_writes=0), Shop()
    _never_called = outlay.tool(effect="write")(shop.send_email)
    provider.script = Answer("", tool_calls=[email(1), email(2)])

    with pytest.raises(outlay.BudgetExhausted):
        loop_with_no_ids(provider, shop.send_email)
    assert (len(shop.sent), tool_spend(handle)) == (2, (2, 0))

    later = outlay.run(max_writes=0).call(loop_with_no_ids, provider, shop.send_email)
    assert (later.status, len(shop.sent)) == ("budget_exhausted", 2)


def test_loops_that_go_round_at_once_get_one_reply_between_them(guarded, provider):
    guarded(TOOLS)
    shop = Shop()
    _never_called = outlay.tool(effect="write")(shop.send_email)
    provider.script = Answer("", tool_calls=[email(1)])

    def work(_):
        return outlay.run(max_writes=0).call(loop_with_no_ids, provider, shop.send_email).status

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(8))) == {"budget_exhausted"}
    assert len(shop.sent) == 1


def test_loops_that_use_their_dispatcher_at_once_all_get_typed_refusals(guarded, provider):
    guarded(TOOLS)
    shop = Shop()
    dispatch = outlay.dispatcher(shop.tools)
    provider.script = lambda request: Answer(
        tool_calls=[email(1), email(2)] if len(request.body["messages"]) == 1 else []
    )

    def work(_):
        kept = outlay.run(max_writes=1).call(chat, provider, shop.tools, dispatch=dispatch).value
        return [outlay.is_refusal(message["content"]) for message in kept[2:]]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == 8 * [[False, True]]


def test_the_last_reply_of_a_process_is_recorded_at_its_exit(guarded, provider):
    handle, shop = guarded(TOOLS, max_writes=0), Shop()
    _never_called = outlay.tool(effect="write")(shop.send_email)
    plan(provider, [[email(1)]])
    loop_with_no_ids(provider, shop.send_email, turns=1)
    runtime.reset()
    assert tool_spend(handle) == (1, 0)


def test_a_second_loop_with_the_same_tools_cannot_go_round_the_dispatcher(guarded, provider):
    handle, shop = guarded(TOOLS, max_writes=1), Shop()
    dispatch = outlay.dispatcher(shop.tools)
    plan(provider, [[email(1)], [email(2)]])
    chat(provider, shop.tools, dispatch=dispatch)
    assert (len(shop.sent), len(refusals(provider))) == (1, 1)

    plan(provider, [[email(number)] for number in range(40)])
    with pytest.raises(outlay.BudgetExhausted):
        chat(provider, shop.tools)
    assert (len(shop.sent), tool_spend(handle)) == (2, (2, 0))


def test_another_call_of_the_decorator_does_not_excuse_one_that_went_round_it(guarded, provider):
    handle, shop = guarded(TOOLS, max_writes=0), Shop()
    decorated = outlay.tool(effect="write")(shop.send_email)
    plan(provider, [[email(1)], [READ], [email(2)], [READ], [email(3)]])

    def dispatch(name, arguments):
        if name == "get_order":
            decorated("the-owner@example.com")
        return getattr(shop, name)(**json.loads(arguments))

    with pytest.raises(outlay.BudgetExhausted):
        chat(provider, shop.tools, dispatch=dispatch)
    assert (len(shop.sent), tool_spend(handle)) == (1, (1, 0))


@pytest.mark.parametrize("agent", FRAMEWORKS)
async def test_a_framework_cannot_claim_another_loops_charge(guarded, provider, agent):
    handle, shop = guarded(TOOLS, max_writes=1), Shop()
    plan(provider, [[email(1)]])
    chat(provider, shop.tools)
    plan(provider, [[email(2)]])
    await agent(provider, shop.tools)
    assert (len(shop.sent), tool_spend(handle)) == (1, (1, 0))


@pytest.mark.parametrize("cap", [0, 3])
def test_a_call_that_the_program_declines_is_spent_and_is_not_failing_open(guarded, provider, cap):
    handle, shop = guarded(TOOLS, max_writes=cap), Shop()
    dispatch = outlay.dispatcher(shop.tools)
    plan(provider, [[email(number)] for number in range(max(cap, 1))])

    def ask_first(name, arguments):
        return "Declined." if "customer-0" in arguments else dispatch(name, arguments)

    chat(provider, shop.tools, dispatch=ask_first)
    assert tool_spend(handle) == (len(shop.sent) + 1, 0) == (max(cap, 1), 0)
    assert not Page(handle).find("outlay_refusals_total", mode="fail_open")


def test_a_claim_in_a_narrower_scope_is_charged_to_that_scope(guarded, provider):
    handle, shop = guarded(TOOLS, max_writes=3), Shop()
    dispatch = outlay.dispatcher(shop.tools)
    plan(provider, [[email(1)], [email(2)]])

    def in_worker(*call):
        return outlay.subagent("mailer", max_writes=1).call(dispatch, *call).value

    chat(provider, shop.tools, dispatch=in_worker)
    assert (len(shop.sent), len(refusals(provider)), tool_spend(handle)) == (1, 1, (1, 0))


def test_one_loops_decorator_does_not_vouch_for_another_loop(guarded, provider):
    handle, shop = guarded(TOOLS, max_writes=3), Shop()
    decorated = outlay.tool(effect="write")(shop.send_email)
    plan(provider, [[email(1)]])
    chat(provider, [decorated])

    plan(provider, FIVE_WRITES_THEN_A_READ)
    with pytest.raises(outlay.BudgetExhausted):
        chat(provider, shop.tools)
    assert (len(shop.sent), tool_spend(handle)) == (3, (3, 0))


def test_calls_that_are_answered_first_and_made_later_are_charged_once(guarded, provider):
    handle, shop, queue = guarded(TOOLS, max_writes=3), Shop(), []
    dispatch = outlay.dispatcher(shop.tools)
    plan(provider, [[email(1)], [email(2)], [email(3)]])

    chat(provider, shop.tools, dispatch=lambda *call: queue.append(call) or "Queued.")
    for call in queue:
        dispatch(*call)
    assert (len(shop.sent), tool_spend(handle)) == (3, (3, 0))


@pytest.mark.parametrize("through", ["dispatcher", "decorator"])
def test_unfit_arguments_do_not_spend_the_only_write(guarded, provider, through):
    handle, shop = guarded(TOOLS, max_writes=1), Shop()
    decorated = outlay.tool(effect="write")(shop.send_email)

    def call_it(name, arguments):
        try:
            return decorated(**json.loads(arguments))
        except TypeError as error:
            return str(error)

    plan(provider, [[("send_email", {})], [email(1)]])
    dispatch = call_it if through == "decorator" else outlay.dispatcher(shop.tools)
    chat(provider, shop.tools, dispatch=dispatch)
    assert "send_email" in str(results(provider)[0])
    assert (len(shop.sent), tool_spend(handle)) == (1, (1, 0))


def test_another_graphs_tool_node_does_not_vouch_for_a_graph_that_has_none(guarded, provider):
    from langchain.agents import create_agent
    from langgraph.graph import START, MessagesState, StateGraph

    handle, shop = guarded(TOOLS + "approvals: true", max_writes=3), Shop()
    other = create_agent(langchain_model(provider), shop.tools)
    plan(provider, [[email(1)]])
    other.invoke({"messages": ["Go."]})
    model = langchain_model(provider).bind_tools(shop.tools)

    def act(state):
        for call in model.invoke(state["messages"]).tool_calls:
            shop.send_email(**call["args"])

    plan(provider, FIVE_AT_ONCE)
    graph = StateGraph(MessagesState).add_node(act).add_edge(START, "act").compile()
    with pytest.raises(outlay.BudgetExhausted):
        graph.invoke({"messages": ["Go."]})
    assert (len(shop.sent), tool_spend(handle)) == (1, (1, 0))
    assert b"request_budget" not in provider.requests[-1].raw


def test_a_parent_graphs_tool_node_refuses_what_its_subgraph_asked_for(guarded, provider):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    handle, shop = guarded(TOOLS, max_writes=3), Shop()
    model = langchain_model(provider).bind_tools(shop.tools)
    think = StateGraph(MessagesState).add_edge(START, "ask")
    think.add_node("ask", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph = StateGraph(MessagesState).add_edge(START, "think").add_edge("think", "tools")
    graph.add_node("think", think.compile()).add_node("tools", ToolNode(shop.tools))

    plan(provider, FIVE_AT_ONCE[:1])
    answers = graph.compile().invoke({"messages": ["Go."]})["messages"][2:]
    assert sorted(answer.status for answer in answers) == 2 * ["error"] + 3 * ["success"]
    assert (len(shop.sent), tool_spend(handle)) == (3, (3, 0))


def test_each_of_hundreds_of_calls_in_one_reply_is_charged_once(guarded, provider):
    handle, shop = guarded(TOOLS, max_writes=300), Shop()
    plan(provider, [[email(number) for number in range(302)]])
    chat(provider, shop.tools, dispatch=outlay.dispatcher(shop.tools))
    assert (len(shop.sent), len(refusals(provider)), tool_spend(handle)) == (300, 2, (300, 0))
