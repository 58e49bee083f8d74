"""Tool caps under smolagents, on the lowest release that they support and on the newest."""

import json

import pytest

from tests.libraries.stage import FRAMEWORKS, OLDER, calls, case, play, times_refused, tool_spend
from tests.rig.provider import Answer
from tests.tools import mcp_server
from tests.versions.ranges import RANGES

POLICY = "tools: {write: [send_email, refund]}\n"
RELEASES = {"lowest": OLDER, "newest": FRAMEWORKS}
CODE, CALLING = "CodeAgent", "ToolCallingAgent"
KINDS = pytest.mark.parametrize("kind", [CODE, CALLING])


def code(*lines):
    return "<code>\n" + "\n".join(lines) + "\n</code>"


def does(kind, name, **arguments):
    given = ", ".join(f"{parameter}={value!r}" for parameter, value in arguments.items())
    return code(f"{name}({given})") if kind == CODE else calls((name, arguments))


def done(kind):
    return does(kind, "final_answer", answer="Done.")


def told(played):
    """What the model has been shown since its task."""
    return json.dumps(played.requests[-1].body["messages"][2:])


def cases():
    loop = code("for n in range(14):", "    print('got', [send_email(to=str(n))])")
    five = [("send_email", {"to": str(n)}) for n in range(5)]
    streamed = [CALLING, {"stream_outputs": True}]
    refunds = [does(CODE, "refund", order_id="7", idempotency_key=key) for key in "ab"]
    found = {
        "loop": case("run", loop, done(CODE), arguments=[CODE], max_writes=3),
        "uncapped": case("run", loop, done(CODE), arguments=[CODE]),
        "in-turn": case("run", *map(calls, five), done(CALLING), arguments=[CALLING], max_writes=3),
        "at-once": case("run", calls(*five), done(CALLING), arguments=[CALLING], max_writes=3),
        "streamed": case("run", calls(*five), done(CALLING), arguments=streamed, max_writes=3),
        "keys": case("run", *refunds, done(CODE), arguments=[CODE], max_writes=3),
        "built-in": case("built_in", max_writes=0),
        "remote": case("remote", done(CODE), arguments=[True], max_writes=3),
        "remote-no-tools": case("remote", done(CODE), arguments=[False], max_writes=0),
        "remote-no-cap": case("remote", done(CODE), arguments=[True], max_cost=9),
        "remote-other-cap": case("remote", done(CODE), arguments=[True], max_destructive=0),
        "between": case("between_events", done(CALLING), calls(five[0]), max_writes=0),
        "out-of-steps": case(
            "run", code("1"), arguments=[CODE, {"max_steps": 1}], max_model_requests=1
        ),
    }
    for kind in (CODE, CALLING):
        posts = [does(kind, "post", text=text) for text in "abc"]
        own = [does(kind, name) for name in ("purge", "wipe", "purge")]
        helped = does(kind, "helper", task=f"<case managed-{kind}>", additional_args={})
        managed = helped, calls(five[0]), calls(five[1]), done(CALLING), done(kind)
        found |= {
            f"final-{kind}": case("run", done(kind), arguments=[kind], max_writes=0),
            f"decorated-{kind}": case("run", *posts, done(kind), arguments=[kind], max_writes=2),
            f"own-call-{kind}": case("run", *own, done(kind), arguments=[kind], max_writes=2),
            f"managed-{kind}": case("manage", *managed, arguments=[kind], max_writes=1),
            # smolagents takes an error with 429 in its text for a rate limit.
            f"spent-429-{kind}": case("run", arguments=[kind], max_cost=0),
            f"cut-{kind}": case("run", Answer(output_tokens=4000), arguments=[kind], max_cost=2),
        }
    return found


@pytest.fixture(scope="module")
def run(redis_server, tmp_path_factory):
    def run(requirements, cases, **variables):
        home = tmp_path_factory.mktemp("home")
        program = "smolagents_program.py"
        return play(requirements, program, cases, redis_server, home, POLICY, **variables)

    return run


@pytest.fixture(scope="module", params=RELEASES)
def played(request, run):
    return run(RELEASES[request.param], cases())


def test_tools_that_code_calls_stop_at_the_cap(played):
    loop = played["loop"]
    assert loop.outcome == {"answer": "Done.", "acted": ["0", "1", "2"]}
    assert tool_spend(loop) == (3, 0)
    # The code got each result as it was, and then an error in place of a fourth.
    assert told(loop).count("got ['sent']") == 3
    assert "Code execution failed" in told(loop)
    assert "send_email did not run" in told(loop)


def test_with_no_cap_they_are_recorded(played):
    assert len(played["uncapped"].outcome["acted"]) == 14
    assert tool_spend(played["uncapped"]) == (14, 0)


@pytest.mark.parametrize("name", ["in-turn", "at-once", "streamed"])
def test_a_models_tool_calls_are_charged_once_and_it_sees_the_count(played, name):
    each = played[name]
    assert (each.outcome["answer"], len(each.outcome["acted"])) == ("Done.", 3)
    assert tool_spend(each) == (3, 0)
    assert told(each).count("send_email did not run") == 2
    assert "write calls remaining: 0 of 3" in told(each)


@KINDS
def test_the_final_answer_is_free(played, kind):
    assert played[f"final-{kind}"].outcome == {"answer": "Done.", "acted": []}


@KINDS
def test_a_decorated_function_is_charged_once_as_its_decorator_says(played, kind):
    each = played[f"decorated-{kind}"]
    assert (each.outcome["acted"], tool_spend(each)) == (["a", "b"], (2, 0))
    assert ("Code execution failed" in told(each)) == (kind == CODE)


@KINDS
def test_a_tool_with_a_call_method_of_its_own_is_charged_once(played, kind):
    each = played[f"own-call-{kind}"]
    assert (each.outcome["acted"], tool_spend(each)) == (["purge", "wipe"], (0, 2))


@KINDS
def test_a_managed_agent_is_free_and_its_tools_are_not(played, kind):
    each = played[f"managed-{kind}"]
    assert (each.outcome, tool_spend(each)) == ({"answer": "Done.", "acted": ["0"]}, (1, 0))


def test_the_same_action_gets_the_same_key(played):
    first, second = played["keys"].outcome["acted"]
    assert (first, len(first)) == (second, 32)


def test_built_in_tools_are_reads_unless_they_may_import_more(played):
    outcome = played["built-in"].outcome
    assert outcome["acted"] == ["Stdout:\n\nOutput: 2", "visited"]
    assert "python_interpreter did not run" in outcome["trace"]


def test_a_remote_executor_is_refused_only_where_a_cap_applies_to_its_tools(played):
    refused = played["remote"]
    assert (refused.outcome["error"], refused.requests) == ("BudgetUnenforceable", [])
    for name in ("remote-no-tools", "remote-no-cap", "remote-other-cap"):
        assert played[name].outcome == {"answer": "Done.", "acted": ["remote"]}


def test_the_programs_own_requests_are_still_charged_while_an_agent_streams(played):
    assert played["between"].outcome["error"] == "BudgetExhausted"


@KINDS
def test_a_refused_model_call_arrives_as_itself(played, kind):
    spent, cut = played[f"spent-429-{kind}"], played[f"cut-{kind}"]
    assert (spent.outcome["error"], times_refused(spent)) == ("BudgetExhausted", 1)
    assert "429" in spent.outcome["trace"].splitlines()[-1]
    assert (cut.outcome["error"], len(cut.requests)) == ("BudgetExhausted", 1)


def test_a_refusal_is_not_given_as_the_answer_of_an_agent_out_of_steps(played):
    assert played["out-of-steps"].outcome["error"] == "BudgetExhausted"


def test_tools_from_mcp_and_langchain_are_charged_once(run):
    emails = {kind: [does(kind, "send_email", to=to) for to in "abc"] for kind in (CODE, CALLING)}
    cases = {"langchain": case("from_langchain", *emails[CODE], done(CODE), max_writes=2)}
    for kind in emails:
        replies = *emails[kind], does(kind, "get_order", order_id="42"), done(kind)
        cases[kind] = case("over_mcp", *replies, arguments=[kind], max_writes=2)

    with mcp_server.serving(served := [], "/sse") as url:
        run(FRAMEWORKS, cases, MCP_URL=url)

    assert served == 2 * [("send_email", "a"), ("send_email", "b"), ("get_order", "42")]
    assert cases["langchain"].outcome["acted"] == ["a", "b"]
    for name, each in cases.items():
        assert (each.outcome["answer"], tool_spend(each)) == ("Done.", (2, 0))
        assert ("Code execution failed" in told(each)) == (name != CALLING)


def test_below_the_range_a_tool_cap_is_refused_and_other_work_goes_on(run):
    email = code("final_answer(send_email('a'))")
    cases = {
        "capped": case("run", email, arguments=[CODE], max_writes=3),
        "costed": case("run", email, arguments=[CODE], max_cost=9),
    }

    run(("smolagents==1.19.0", "openai"), cases)

    assert cases["capped"].outcome["error"] == "BudgetUnenforceable"
    assert f"smolagents{RANGES['smolagents']}" in cases["capped"].outcome["trace"]
    assert cases["costed"].outcome == {"answer": "sent", "acted": ["a"]}
