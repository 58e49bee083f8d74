"""What a stopped run of openai-agents leaves at OpenAI, in its state, and in its result."""

import asyncio

import pytest
from agents import Runner, RunState, function_tool, tool_input_guardrail

import outlay
from outlay.hooks.frameworks.stopped import STOPPED
from tests.frameworks import endings, stories
from tests.frameworks.chats import AT_OPENAI, CHATS, OPENAI_AGENTS, OpenAIAgents
from tests.frameworks.endings import gist
from tests.frameworks.stored import StoringProvider
from tests.frameworks.stories import Office, ask_a_model, error_of


@pytest.fixture
def provider():
    with StoringProvider() as started:
        yield started


@pytest.fixture(autouse=True)
def ledger(guarded, provider, model):
    provider.script = endings.play
    return guarded(endings.POLICY)


@pytest.mark.parametrize("story", [stories.in_a_tool, stories.after_the_tools])
@pytest.mark.parametrize("way", AT_OPENAI)
def test_a_conversation_at_openai_gets_the_results_that_were_never_sent(provider, way, story):
    endings.check(f"{way}.{story.__name__}", story(CHATS[way]), provider.requests)


def test_results_that_openai_has_already_are_not_added_again(provider):
    chat = CHATS["conversation-run"](Office().tools)
    provider.queue(endings.play, endings.Answer(output_tokens=3000))

    assert error_of(chat.say, "Write.", max_output_tokens=2000) == "BudgetExhausted"
    assert (chat.say("Hello."), gist(provider.requests[-1])) == ("Done.", ["sent"])


def test_the_refusal_arrives_even_if_openai_will_not_take_the_results(provider, caplog):
    chat, provider.takes_items = CHATS["conversation-run"](Office().tools), False

    assert error_of(chat.say, "Write.", max_model_requests=1) == "BudgetExhausted"
    assert "could not answer the open tool calls of the conversation 'conv_1'" in caplog.text


def test_a_chain_of_responses_goes_on_from_the_last_run_that_ended(provider):
    chat = OpenAIAgents("run", Office().tools, auto_previous_response_id=True)
    chat.options = {"previous_response_id": chat.run(chat.build(), "Hello.").last_response_id}

    assert error_of(chat.say, "Write and summarize.", max_model_requests=1) == "BudgetExhausted"
    assert chat.say("Hello.") == "Done."


@pytest.mark.parametrize("way", ["openai_agents-run", "openai_agents-streamed", "conversation-run"])
def test_a_run_that_is_stopped_after_an_approval_keeps_what_it_did_before(provider, way):
    chat = CHATS[way]((office := Office()).tools)
    chat.tools[1].needs_approval = True
    agent = chat.build()
    paused = chat.run(agent, "Write and summarize.")
    state = asyncio.run(RunState.from_string(agent, paused.to_state().to_string()))
    state.approve(paused.interruptions[0])

    assert error_of(chat.run, agent, state, max_model_requests=0) == "BudgetExhausted"
    assert (chat.say("Hello."), gist(provider.requests[-1])) == ("Done.", ["sent", STOPPED])
    assert office.sent == ["a"]


def test_a_state_that_was_refused_can_be_resumed_without_writing_again(provider):
    chat = CHATS["openai_agents-run"]((office := Office()).tools)
    chat.tools[0].needs_approval = True
    agent = chat.build()
    paused = chat.run(agent, "Write.")
    (state := paused.to_state()).approve(paused.interruptions[0])

    assert error_of(chat.run, agent, state, max_model_requests=0) == "BudgetExhausted"
    assert chat.run(agent, state).final_output == "Done."
    assert (gist(provider.requests[-1]), office.sent) == (["sent"], ["a"])


async def test_a_stopped_streams_items_are_fit_to_be_the_next_input(provider):
    agent = CHATS["openai_agents-run"](Office().tools).build()
    with pytest.raises(outlay.BudgetExhausted), outlay.run(max_model_requests=1):
        result = Runner.run_streamed(agent, "Write and summarize.")
        async for _ in result.stream_events():
            pass

    await Runner.run(agent, [*result.to_input_list(), {"role": "user", "content": "Hello."}])
    assert gist(provider.requests[-1]) == ["sent", STOPPED]


@pytest.mark.parametrize(
    ("agent_options", "run_options"),
    [({"tool_use_behavior": "stop_on_first_tool"}, {}), ({}, {"max_turns": 1})],
    ids=["a tool's result is the answer", "no turn is left"],
)
@pytest.mark.parametrize("way", OPENAI_AGENTS)
def test_a_refusal_in_a_runs_last_turn_is_still_raised(provider, way, agent_options, run_options):
    chat = CHATS[way](Office().tools)
    chat.options |= run_options
    start = chat.build(**agent_options), "Write and summarize."

    assert error_of(chat.run, *start, max_model_requests=1) == "BudgetExhausted"
    assert (chat.say("Hello."), gist(provider.requests[-1])) == ("Done.", ["sent", STOPPED])


@pytest.mark.parametrize("way", [*OPENAI_AGENTS, "conversation-run"])
def test_a_refusal_beside_a_call_that_needs_approval_leaves_no_open_call(provider, way):
    chat = CHATS[way](Office().tools)
    chat.tools[0].needs_approval = True

    assert error_of(chat.say, "Write and summarize.", max_model_requests=1) == "BudgetExhausted"
    assert chat.say("Hello.") == "Done."
    assert way in AT_OPENAI or gist(provider.requests[-1]) == []


@pytest.mark.parametrize("way", ["openai_agents-run", "openai_agents-streamed", "conversation-run"])
def test_a_refusal_in_a_tools_guardrail_arrives_as_itself(way):
    chat = CHATS[way](Office().tools)
    chat.tools[0].tool_input_guardrails = [tool_input_guardrail(lambda _: ask_a_model())]

    assert error_of(chat.say, "Write.", max_model_requests=1) == "BudgetExhausted"
    assert chat.say("Hello.") == "Done."


def test_a_tool_that_reports_its_errors_tells_the_model_no_id(provider):
    def fail():
        raise outlay.BudgetUnenforceable("In the run secret-id.")

    chat = CHATS["openai_agents-run"]([])
    chat.tools = list(map(function_tool, Office(fail).tools))

    assert chat.say("Write and summarize.") == "Done."
    assert gist(provider.requests[-1]) == ["sent", STOPPED]
