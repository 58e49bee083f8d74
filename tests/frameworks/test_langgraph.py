import asyncio
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import outlay
from tests.frameworks.crews import MODEL, search
from tests.rig.trees import ask, flatten, refusal_of, requests_in, run_away

POLICY = "budgets: [{name: workers, scope: subagent, max_model_requests: 2}]"
GO = {"messages": ["Go"]}


class Count(TypedDict):
    count: int


@pytest.fixture
def llm():
    return ChatOpenAI(model=MODEL, use_responses_api=False)


def chain(state, name=None, checkpointer=None, **nodes):
    graph = StateGraph(state).add_sequence(nodes.items()).add_edge(START, next(iter(nodes)))
    return graph.compile(checkpointer, name=name)


async def last_event(graph):
    return [event async for event in graph.astream_events(GO)][-1]["data"]["output"]


@pytest.mark.parametrize(
    "run",
    [
        lambda graph: graph.invoke(GO),
        lambda graph: asyncio.run(graph.ainvoke(GO)),
        lambda graph: asyncio.run(last_event(graph)),
    ],
    ids=["invoke", "ainvoke", "events"],
)
def test_a_subgraph_that_runs_out_leaves_its_work_and_a_message(guarded, llm, run):
    ledger = guarded(POLICY)
    team = chain(
        MessagesState,
        "team",
        digger=create_agent(llm, [search]),
        report=lambda state: {"messages": llm.invoke(state["messages"])},
    )
    messages = run(team)["messages"]
    assert [message.type for message in messages] == ["human", *["ai", "tool"] * 2, "ai", "ai"]
    assert "Heard: budget_exhausted: The subagent 'digger' ran out" in messages[-1].text
    assert requests_in(ledger.record()) == {"team": 3, "team/digger": 2}


def test_a_subgraph_with_no_messages_raises(guarded, provider):
    guarded(POLICY)
    team = chain(Count, digger=chain(Count, dig=lambda _: run_away(provider.url)))
    assert refusal_of(team.invoke, {"count": 0}).budget == "workers"


def test_an_ancestors_refusal_is_not_passed_off_as_a_subgraphs_answer(guarded, llm):
    guarded(max_model_requests=2)
    team = chain(MessagesState, digger=create_agent(llm, [search]))
    assert refusal_of(team.invoke, GO).scope == "ancestor"


def test_an_unnamed_agent_takes_its_tools_name(guarded, llm):
    ledger = guarded(POLICY)

    @tool
    def research(input: str) -> str:
        """Research a topic."""
        return create_agent(llm, [search]).invoke(GO)

    create_agent(llm, [research]).invoke(GO)
    assert requests_in(ledger.record()) == {"LangGraph": 4, "LangGraph/research": 2}


def test_a_subagent_that_code_opens_in_a_tool_is_explained_too(guarded, provider, llm):
    guarded()

    @tool
    def research(input: str) -> str:
        """Research a topic."""
        with outlay.subagent("digger", max_model_requests=1):
            return run_away(provider.url)

    assert "'digger' ran out" in create_agent(llm, [research]).invoke(GO)["messages"][-1].text
    assert refusal_of(research.invoke, "owls").limit_value == 1


def test_a_stream_stays_where_it_was_made_and_its_consumer_stays_out(guarded, provider, llm):
    ledger = guarded()
    with outlay.thread("ticket"):
        stream = create_agent(llm, [search], name="digger").stream(GO)
    for _ in range(3):
        next(stream)
        ask(provider.url)
    stream.close()
    record = ledger.record()
    assert requests_in(record) == {"ticket": 2, "ticket/digger": 2}
    assert flatten(record)["ticket/digger"]["status"] == "ok"


def test_an_interrupt_is_no_failure(guarded, provider):
    ledger = guarded()
    inner = chain(Count, work=lambda _: ask(provider.url) and {"count": interrupt("How many?")})
    team, config = chain(Count, "team", InMemorySaver(), inner=inner), {"thread_id": 7}
    team.invoke({"count": 0}, config)
    assert flatten(ledger.record())["7/team/inner"]["status"] == "ok"
    assert team.invoke(Command(resume=3), config) == {"count": 3}
