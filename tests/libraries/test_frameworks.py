"""Frameworks without a hook for their tools: control tools are free, and a refusal is itself."""

import pytest

from tests.libraries.stage import FRAMEWORKS, OLDER, calls, case, play, times_refused, tool_spend
from tests.rig.provider import Answer

ADA = {"name": "Ada"}
EMAIL = "send_email", {"to": "a"}
_HELP = {"context": "None.", "coworker": "helper"}

# The function and its way, the tool that the model calls with its arguments, and the answer.
CONTROLS = [
    ("instructor_asks tools", "Buyer", ADA, "Ada"),
    ("instructor_asks simple", "Response", {"content": "Ada"}, "Ada"),
    ("instructor_asks maybe", "MaybePerson", {"result": ADA}, "Ada"),
    ("instructor_asks iterable", "IterablePerson", {"tasks": [ADA]}, "Ada"),
    ("instructor_asks partial", "PartialGuest", ADA, "Ada"),
    ("instructor_asks parallel", "Courier", ADA, "Ada"),
    ("instructor_asks anthropic", "Owner", ADA, "Ada"),
    ("instructor_awaits", "Tenant", ADA, "Ada"),
    ("litellm_formats", "json_tool_call", ADA, "Ada"),
    ("adk transfer", "transfer_to_agent", {"agent_name": "helper"}, "helper"),
    ("adk loop", "exit_loop", {}, "worker"),
    ("adk schema", "set_model_response", ADA, "front"),
    ("adk task", "finish_task", {"result": "Done."}, "front"),
    ("strands schema", "Author", ADA, "Ada"),
    ("strands older-schema", "Editor", ADA, "Ada"),
    ("strands swarm", "handoff_to_agent", {"agent_name": "helper", "message": "Help."}, "helper"),
    ("crewai delegate", "delegate_work_to_coworker", {"task": "Help."} | _HELP, "Done."),
    ("crewai ask", "ask_question_to_coworker", {"question": "Why?"} | _HELP, "Done."),
    ("crewai schema", "structured_output", ADA, "Ada"),
    ("llama_index handoff", "handoff", {"to_agent": "helper", "reason": "Help."}, "helper"),
    ("llama_index schema", "Reader", ADA, "Ada"),
    ("autogen handoff", "transfer_to_savings", {}, "savings"),
    ("autogen own-words", "ask", {}, "savings"),
]
# A bare request's tool: its name, description and parameters, and whether the model must call it.
LOOK_ALIKES = [
    ("send_email", "Send an email.", ["to"], True),
    ("delete_file", "Delete a file.", ["path"], True),
    ("SendEmail", "Send an email.", ["to"], True),
    ("send_response", "Answer the customer.", ["text"], True),
    ("send_sms", "Send a text.", ["to"], True, "through instructor"),
    ("result", "Publish the result.", ["text"], False),
    ("transfer_funds", "Move money.", ["amount"], False),
    ("transfer_to_agent", "Pay an agent's commission.", ["agent_name", "amount"], False),
    ("handoff", "Page the engineer on call.", ["ticket"], False),
    ("delegate_work_to_coworker", "File a ticket.", ["ticket"], False),
]
# Each of these lets the model send an email.
AGENTS = ["adk plain", "autogen plain", "crewai plain", "llama_index plain", "strands plain"]
AGENTS += ["autogen team"]
ASKERS = [*AGENTS, "instructor_asks tools", "instructor_asks retrying", "instructor_awaits"]
ASKERS += ["instructor_asks iterable", "instructor_asks partial", "llama_index schema"]


def _case(way, *replies, **limits):
    function, *arguments = way.split()
    return case(function, *replies, arguments=arguments, **limits)


def _id(*words):
    return "-".join(words).replace(" ", "-")


@pytest.fixture(scope="module")
def played(redis_server, tmp_path_factory):
    cases = {}
    for way, name, arguments, _ in CONTROLS:
        cases[_id(way)] = _case(way, calls((name, arguments)), max_writes=0)
    # These come after every framework has been imported, and has made its own tools.
    for tool in [*LOOK_ALIKES, ("final_result", "The result.", ["text"], True)]:
        cases[tool[0]] = case("bare", calls((tool[0], {})), arguments=tool, max_writes=0)
    cases["money"] = _case("autogen money", calls(("transfer_to_savings", {})), max_writes=0)
    for way in ASKERS:
        cases[_id("unsent", way)] = _case(way, max_cost=0)
        cases[_id("cut", way)] = _case(way, *3 * [Answer(output_tokens=4000)], max_cost=2)
    for way in AGENTS:
        cases[_id("withheld", way)] = _case(way, *3 * [calls(EMAIL)], max_writes=0)
    cases["later"] = _case("strands plain", calls(EMAIL), max_model_requests=1)
    home = tmp_path_factory.mktemp("home")
    return play(
        FRAMEWORKS, "frameworks_program.py", cases, redis_server, home, GOOGLE_API_KEY="test"
    )


@pytest.mark.parametrize(("way", "answer"), [(way, answer) for way, *_, answer in CONTROLS])
def test_a_control_tool_is_free(played, way, answer):
    each = played[_id(way)]
    assert each.outcome == {"answer": answer, "acted": []}
    assert (each.replies, tool_spend(each), times_refused(each)) == ([], (0, 0), 0)


def test_a_forced_tool_whose_name_says_only_that_it_is_output_is_free(played):
    assert played["final_result"].outcome["answer"] == "delivered"


@pytest.mark.parametrize("name", ["money", *(tool[0] for tool in LOOK_ALIKES)])
def test_a_tool_that_only_looks_like_one_is_charged(played, name):
    outcome = played[name].outcome
    assert (outcome.get("error"), outcome["acted"]) == ("BudgetExhausted", [])


@pytest.mark.parametrize(
    ("kind", "way"),
    [(kind, way) for kind in ("unsent", "cut") for way in ASKERS]
    + [("withheld", way) for way in AGENTS],
)
def test_a_refusal_arrives_as_itself_the_first_time(played, kind, way):
    each = played[_id(kind, way)]
    assert each.outcome.get("error") == "BudgetExhausted", each.outcome
    assert len(each.requests) == (kind != "unsent")
    assert kind == "cut" or times_refused(each) == 1


def test_strands_does_not_wrap_a_refusal_that_comes_after_a_tool(played):
    outcome = played["later"].outcome
    assert (outcome["error"], outcome["acted"]) == ("BudgetExhausted", ["a"])


def test_an_older_instructor_which_retries_every_error(redis_server, tmp_path):
    cases = {
        "free": _case("instructor_asks tools", calls(("Buyer", ADA)), max_writes=0),
        "spent": _case("instructor_asks tools", max_cost=0),
    }

    free, spent = play(OLDER, "frameworks_program.py", cases, redis_server, tmp_path).values()

    assert free.outcome["answer"] == "Ada"
    assert (spent.outcome["error"], times_refused(spent)) == ("BudgetExhausted", 1)
