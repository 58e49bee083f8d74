"""What a stopped graph leaves in its checkpoint, and what the program may then do with it."""

import operator
from functools import partial
from typing import Annotated, TypedDict

import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import after_model, wrap_tool_call
from langchain_core.messages import HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

import outlay
from outlay.hooks.frameworks.stopped import STOPPED
from tests.frameworks import endings
from tests.frameworks.chats import CHATS, Graph, tool_node
from tests.frameworks.endings import gist
from tests.frameworks.stories import Office, ask_a_model, error_of

BOTH = "Write and summarize."


@pytest.fixture(autouse=True)
def ledger(guarded, provider, model):
    provider.script = endings.play
    return guarded(endings.POLICY)


@pytest.fixture
def office():
    return Office()


@pytest.fixture
def chat(office):
    return CHATS["tool_node-invoke"](office.tools)


def stop(function, *args):
    assert error_of(function, *args, max_model_requests=1) == "BudgetExhausted"


def test_a_graph_goes_on_after_a_grant_and_its_write_is_charged_once(guarded, provider, chat):
    ledger = guarded(endings.POLICY, max_model_requests=1)
    for input in ({"messages": [BOTH]}, None):
        with pytest.raises(outlay.BudgetExhausted):
            chat.run(input)
    more = {"id": "g", "run_id": ledger.run_id, "why": "More.", "add": {"max_model_requests": 2}}
    ledger.admin.post("/v1/grants", json=more | {"who": "owner"}).raise_for_status()

    assert (chat.run(None), gist(provider.requests[-1])) == ("Done.", ["sent", "Done."])
    assert ledger.record()["spent"]["writes"] == 1


def test_a_later_call_like_the_finished_one_runs(chat, office):
    stop(chat.say, BOTH)
    chat.run(None)
    chat.say("Write.")
    assert office.sent == ["a", "a"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("way", ["tool_node-invoke", "create_agent-astream"])
def test_the_results_are_kept_whenever_the_checkpoint_is_written(provider, office, way, durability):
    chat = CHATS[way](office.tools)
    stop(partial(chat.run, durability=durability), {"messages": [BOTH]})
    chat.run({"messages": ["Hello."]}, durability=durability)
    chat.say("Hello.")
    assert gist(provider.requests[-1]) == ["sent", STOPPED]


def extend(messages, writes):
    return [*messages, *(message for write in writes for message in write)]


@pytest.mark.parametrize("reducer", [operator.add, DeltaChannel(extend)])
def test_the_answers_are_added_once_by_any_reducer(provider, chat, reducer):
    chat.build = partial(chat.build, TypedDict("State", {"messages": Annotated[list, reducer]}))
    stop(chat.say, BOTH)
    chat.say("Hello.")
    chat.say("Hello.")
    assert gist(provider.requests[-1]) == ["sent", STOPPED]


def test_a_conversation_with_no_reducer_and_not_in_the_input_is_answered_too(provider, chat):
    model = chat.model().bind_tools(chat.tools)

    def think(state):
        history = [*state.get("history", ()), HumanMessage(state["question"])]
        return {"history": [*history, model.invoke(history)]}

    def act(state):
        results = tool_node(chat.tools).invoke(state["history"])
        return {"history": state["history"] + results}

    graph = StateGraph(TypedDict("State", {"question": str, "history": list}))
    graph = graph.add_sequence([think, act]).add_edge(START, "think").compile(chat.saver)
    stop(graph.invoke, {"question": BOTH}, chat.config)
    graph.invoke({"question": "Hello."}, chat.config)
    assert gist(provider.requests[-1]) == ["sent", STOPPED]


def test_a_program_that_answers_a_call_itself_keeps_its_answer(provider, chat):
    stop(chat.say, BOTH)
    asked = chat.build().get_state(chat.config).values["messages"][-1]
    chat.run({"messages": [ToolMessage("Mine.", tool_call_id=asked.tool_calls[1]["id"]), "Hello."]})
    assert gist(provider.requests[-1]) == ["sent", "Mine."]


def test_a_program_that_removes_the_calls_gets_no_answers_to_them(provider, chat):
    stop(chat.say, BOTH)
    asked = chat.build().get_state(chat.config).values["messages"][-1]
    chat.run({"messages": [RemoveMessage(asked.id), "Hello."]})
    assert gist(provider.requests[-1]) == []


def test_calls_that_another_error_left_open_are_the_programs_own_affair():
    chat = CHATS["tool_node-invoke"](Office(lambda: 1 / 0).tools)
    assert error_of(chat.say, BOTH) == "ZeroDivisionError"
    with pytest.raises(openai.BadRequestError, match="no answer"):
        chat.say("Hello.")


def test_a_result_is_kept_as_middleware_left_it(provider, chat):
    @wrap_tool_call
    def redact(request, handler):
        return handler(request).model_copy(update={"content": "Redacted."})

    agent = create_agent(chat.model(), chat.tools, middleware=[redact], checkpointer=chat.saver)
    stop(agent.invoke, {"messages": [BOTH]}, chat.config)
    agent.invoke({"messages": ["Hello."]}, chat.config)
    assert gist(provider.requests[-1]) == ["Redacted.", STOPPED]


def test_a_task_that_ran_a_plain_function_keeps_its_answer(provider, chat, office):
    model = chat.model().bind_tools(chat.tools)
    functions = {function.__name__: function for function in office.tools}

    def act(call):
        result = functions[call["name"]](**call["args"])
        return {"messages": [ToolMessage(result, tool_call_id=call["id"])]}

    def one_task_each(state):
        return [Send("act", call) for call in state["messages"][-1].tool_calls]

    graph = StateGraph(MessagesState).add_node(act).add_edge(START, "think")
    graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    chat.build = lambda: graph.compile(chat.saver)
    graph.add_conditional_edges("think", one_task_each)
    stop(chat.say, BOTH)
    chat.say("Hello.")
    assert gist(provider.requests[-1]) == ["sent", STOPPED]


def test_a_refusal_between_the_model_and_its_tools_leaves_no_open_call(provider, chat, office):
    review = after_model(lambda state, runtime: ask_a_model() and None, name="review")
    agent = create_agent(chat.model(), chat.tools, middleware=[review], checkpointer=chat.saver)
    stop(agent.invoke, {"messages": ["Write."]}, chat.config)
    agent.invoke({"messages": ["Hello."]}, chat.config)
    assert (gist(provider.requests[-2]), office.sent) == ([STOPPED], [])


@pytest.mark.parametrize("then", [None, {"messages": ["Hello."]}], ids=["resumed", "new turn"])
@pytest.mark.parametrize("memory", [None, True], ids=["for one call", "of its own"])
def test_a_subgraph_that_was_stopped_in_a_tool_goes_on(provider, chat, office, then, memory):
    inner = Graph("invoke", office.tools, tool_node)
    inner.saver = memory
    team = StateGraph(MessagesState).add_node("clerk", inner.build()).add_edge(START, "clerk")
    team = team.compile(chat.saver)
    stop(team.invoke, {"messages": [BOTH]}, chat.config)

    assert (team.invoke(then, chat.config)["messages"][-1].text, office.sent) == ("Done.", ["a"])
    kept = ["sent", "Done."] if then is None else ["sent", STOPPED] if memory else []
    assert gist(provider.requests[-1]) == kept


def test_a_result_that_no_checkpoint_can_hold_is_kept_as_text(provider, office):
    class Receipt:
        def __str__(self):
            return "Receipt 7"

    def send_email(to: str):
        """Send an email."""
        return Receipt()

    chat = CHATS["tutorial_node-invoke"]([send_email, office.tools[1]])
    stop(chat.say, BOTH)
    chat.say("Hello.")
    assert gist(provider.requests[-1]) == ["Receipt 7", STOPPED]


def test_a_node_that_handles_errors_tells_the_model_no_id(provider):
    def fail():
        raise outlay.BudgetUnenforceable("In the run secret-id.")

    chat = Graph("invoke", Office(fail).tools, partial(tool_node, handle_tool_errors=True))
    assert (chat.say(BOTH), gist(provider.requests[-1])) == ("Done.", ["sent", STOPPED])
