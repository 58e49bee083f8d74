"""Where only a tool's name says whether a decorator or an adapter will see its calls."""

import json

import pytest

import outlay
from tests.tools.agents_under_test import langchain_model
from tests.tools.loops import chat, gemini_function_calling, messages
from tests.tools.support import (
    FIVE_AT_ONCE,
    FIVE_WRITES_THEN_A_READ,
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


def test_a_call_that_the_program_declined_to_make_costs_nothing(guarded, provider):
    handle, shop = guarded(TOOLS, max_writes=3), Shop()
    dispatch = outlay.dispatcher(shop.tools)
    plan(provider, FIVE_WRITES_THEN_A_READ)

    def ask_first(name, arguments):
        return "Declined." if "customer-0" in arguments else dispatch(name, arguments)

    chat(provider, shop.tools, dispatch=ask_first)
    assert (len(shop.sent), len(refusals(provider)), tool_spend(handle)) == (3, 1, (3, 0))


def test_a_call_that_went_round_the_decorator_is_counted_and_teaches_later_runs(guarded, provider):
    handle, shop = guarded(TOOLS), Shop()
    _never_called = outlay.tool(effect="write")(shop.send_email)
    plan(provider, [[email(1)]])
    chat(provider, shop.tools)
    assert tool_spend(handle) == (1, 0)

    plan(provider, FIVE_AT_ONCE)
    assert outlay.run(max_writes=3).call(chat, provider, shop.tools).status == "budget_exhausted"
    assert len(shop.sent) == 1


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
