from contextlib import closing

import pytest
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
)
from openai import AsyncOpenAI

import outlay
from tests.frameworks.crews import MODEL, search
from tests.frameworks.model import calls
from tests.rig.trees import flatten, requests_in


def agent(name, **options):
    return Agent(name, model=OpenAIChatCompletionsModel(MODEL, AsyncOpenAI()), **options)


def hand_to(name):
    return calls(f"transfer_to_{name}")


async def streamed(*args, **options):
    async for _ in Runner.run_streamed(*args, **options).stream_events():
        pass


@pytest.mark.parametrize("run", [Runner.run, streamed])
async def test_handoff_targets_are_siblings_however_long_the_chain(guarded, provider, run):
    ledger = guarded()
    triage, billing, refunds = agents = [agent(name) for name in ("triage", "billing", "refunds")]
    triage.handoffs = billing.handoffs = refunds.handoffs = agents
    provider.queue(*map(hand_to, ["billing", "refunds"] * 35 + ["triage"]))
    await run(triage, "Go", max_turns=100)
    record = ledger.record()
    assert requests_in(record) == {"triage": 72, "triage/billing": 35, "triage/refunds": 35}
    assert {scope["status"] for scope in flatten(record).values()} == {"ok"}


async def test_a_handoff_target_is_held_by_its_name_and_by_the_runs_clock(guarded, provider):
    policy = "budgets: [{name: b, scope: subagent, match: {name: billing}, max_model_requests: 2}]"
    ledger = guarded(policy, max_wall_ms=600_000)

    @function_tool(name_override="search")
    async def look_at_clock() -> str:
        return str(list(await outlay.aremaining()))

    provider.queue(hand_to("billing"))
    with pytest.raises(outlay.BudgetExhausted, match="billing"):
        await Runner.run(agent("triage", handoffs=[agent("billing", tools=[look_at_clock])]), "Go")
    assert "max_wall_ms" in provider.requests[-1].body["messages"][-1]["content"]
    assert requests_in(ledger.record()) == {"triage": 3, "triage/billing": 2}


async def test_a_run_resumed_after_approval_stays_with_its_handoff_target(guarded, provider):
    ledger = guarded()

    @function_tool(needs_approval=True)
    async def refund() -> str:
        return (await Runner.run(agent("clerk"), "Go")).final_output

    triage = agent("triage", handoffs=[agent("billing", tools=[refund])])
    provider.queue(hand_to("billing"), calls("refund"))
    paused = await Runner.run(triage, "Go")
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    await Runner.run(triage, state)
    assert requests_in(ledger.record()) == {
        "triage": 4,
        "triage/billing": 3,
        "triage/billing/clerk": 1,
    }


async def test_sessions_and_conversations_are_threads(guarded):
    ledger = guarded()
    with closing(SQLiteSession("s" * 300)) as stored:
        await Runner.run(agent("a"), "Go", session=stored)
    await Runner.run(Agent("b", model=MODEL), "Go", conversation_id="conv_1")
    session, conversation = ledger.record()["children"]
    assert (session["kind"], len(session["id"]), conversation["id"]) == ("thread", 256, "conv_1")


async def test_a_programs_own_error_handler_keeps_its_say(guarded):
    guarded("budgets: [{name: b, scope: subagent, max_model_requests: 1}]")
    researcher = agent("researcher", tools=[function_tool(search)])
    tool = researcher.as_tool("research", "", failure_error_function=lambda _, error: error.code)
    result = await Runner.run(agent("boss", tools=[tool]), "Go")
    assert result.final_output == "Heard: budget_exhausted"
