"""After a refusal, the conversation that a framework has stored is fit for the next turn."""

import pytest

import outlay
from outlay.hooks.frameworks.stopped import STOPPED
from tests.frameworks import endings, stories
from tests.frameworks.chats import CHATS, CREATE_AGENT, LANGGRAPH, OPENAI_AGENTS, PYDANTIC_AI
from tests.frameworks.endings import gist
from tests.frameworks.stories import Office, error_of

every_way = pytest.mark.parametrize(
    "way", [*CREATE_AGENT, *LANGGRAPH, *OPENAI_AGENTS, *PYDANTIC_AI]
)
every_framework = pytest.mark.parametrize(
    "way", ["create_agent-astream", "openai_agents-run", "pydantic_ai-run"]
)


@pytest.fixture(autouse=True)
def ledger(guarded, provider, model):
    provider.script = endings.play
    return guarded(endings.POLICY)


@pytest.fixture
def check(provider, way):
    def check(story):
        endings.check(f"{way}.{story.__name__}", story(CHATS[way]), provider.requests)

    return check


@every_way
def test_a_call_refused_in_a_tool_is_answered_and_the_write_beside_it_is_kept(check):
    check(stories.in_a_tool)


@every_way
def test_results_whose_request_was_refused_are_kept(check):
    check(stories.after_the_tools)


@every_way
def test_a_reply_that_was_cut_in_a_call_leaves_no_open_call(check):
    check(stories.cut)


@pytest.mark.parametrize("way", CREATE_AGENT | LANGGRAPH)
def test_a_resumed_graph_runs_the_refused_call_again_and_not_the_finished_one(check):
    check(stories.resumed)


@every_framework
@pytest.mark.parametrize(
    "kind", [outlay.BudgetUnenforceable, outlay.SidecarUnavailable, outlay.ConfigError]
)
def test_each_kind_of_error_leaves_a_tool_as_itself(provider, way, kind):
    error = kind("In the run secret-id.")

    def fail():
        raise error

    chat = CHATS[way](Office(fail).tools)
    with pytest.raises(kind) as raised:
        chat.say("Write and summarize.")

    assert raised.value is error
    assert (chat.say("Hello."), gist(provider.requests[-1])) == ("Done.", ["sent", STOPPED])


@every_framework
def test_a_call_that_could_not_be_charged_is_answered(guarded, provider, monkeypatch, way):
    monkeypatch.setenv("OUTLAY_TIMEOUT", "2")
    ledger = guarded(endings.POLICY)

    def stop_the_sidecar(request):
        ledger.stop()
        return endings.play(request)

    chat = CHATS[way]((office := Office()).tools)
    provider.queue(stop_the_sidecar)
    with pytest.raises(outlay.SidecarUnavailable):
        chat.say("Write.")
    guarded(endings.POLICY)

    assert (chat.say("Hello."), gist(provider.requests[-1]), office.sent) == (
        "Done.",
        [STOPPED],
        [],
    )


@every_framework
def test_turns_refused_at_their_start_do_not_undo_the_mending(guarded, provider, way):
    chat = CHATS[way](Office().tools)
    assert error_of(chat.say, "Write and summarize.", max_model_requests=1) == "BudgetExhausted"
    guarded("budgets: [{name: chats, scope: thread, max_turns: 0}]")
    assert error_of(chat.say, "Well?") == "BudgetExhausted"
    guarded()
    assert error_of(chat.say, "Well?", max_model_requests=0) == "BudgetExhausted"

    assert (chat.say("Hello."), gist(provider.requests[-1])) == ("Done.", ["sent", STOPPED])


@every_framework
def test_a_subagent_that_cannot_be_explained_away_is_answered_in_its_parent(provider, way):
    def fail():
        raise outlay.BudgetUnenforceable("No price.")

    inner = CHATS[way](Office(fail).tools)
    chat = CHATS[way](Office(lambda: inner.say("Write and summarize.")).tools)

    assert error_of(chat.say, "Write and summarize.") == "BudgetUnenforceable"
    assert (chat.say("Hello."), gist(provider.requests[-1])) == ("Done.", ["sent", STOPPED])


@pytest.mark.parametrize("stopped_in", ["the output function", "a tool beside the output"])
def test_a_refusal_in_pydantic_ais_last_step_is_raised_and_answered(provider, stopped_in):
    def finish() -> str:
        return stories.ask_a_model() if stopped_in == "the output function" else "Finished."

    chat = CHATS["pydantic_ai-run"](Office().tools)
    chat.options = {"output_type": [finish, str], "end_strategy": "exhaustive"}
    beside = endings.EMAIL if stopped_in == "the output function" else endings.SUMMARY
    provider.queue(endings.Answer("", tool_calls=[beside, ("final_result", {})]))

    assert error_of(chat.say, "Go.", max_model_requests=1) == "BudgetExhausted"
    assert (chat.say("Hello."), gist(provider.requests[-1]).count(STOPPED)) == ("Done.", 1)
