"""Which of the client's tools a request offers the model, and which one it forces."""

import pytest

from tests.formats.exchanges import Exchange, user


@pytest.mark.parametrize(
    ("endpoint", "body"),
    [
        ("chat", {"tools": [{"function": {"name": "a"}}], "functions": [{"name": "b"}]}),
        (
            "responses",
            {
                "tools": [
                    {"type": "namespace", "tools": [{"name": "a"}, {"name": "b"}]},
                    {"type": "web_search"},
                ]
            },
        ),
        (
            "messages",
            {"tools": [{"name": "a"}, {"type": "bash_1", "name": "b"}, {"type": "web_fetch_1"}]},
        ),
        ("gemini", {"tools": [{"function_declarations": [{"name": "a"}, {"name": "b"}]}]}),
        ("interactions", {"tools": [{"type": "function", "name": name} for name in "ab"]}),
        ("converse", {"toolConfig": {"tools": [{"toolSpec": {"name": name}} for name in "ab"]}}),
    ],
)
def test_the_tools_on_offer_are_those_that_the_client_runs(endpoint, body):
    assert Exchange(endpoint, body).offered_tools == ["a", "b"]


def thread_turn(previous, **body):
    thread = (
        {"type": "continue", "previous_message_id": previous} if previous else {"type": "create"}
    )
    return Exchange("messages", {"messages": [user("Hi")], "thread": thread, **body})


def test_a_thread_keeps_the_tools_of_its_first_request():
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}
    thread_turn(None, tools=[{"name": "pay"}, search]).billed(10, id="msg_1")
    thread_turn("msg_1").billed(20, id="msg_2")
    third = thread_turn("msg_2")
    assert third.offered_tools == ["pay"]
    assert third.demand["units"] == {"web_searches": 2}


@pytest.mark.parametrize(
    ("endpoint", "body"),
    [
        ("messages", {"thread": {"type": "continue", "previous_message_id": "unseen"}}),
        ("responses", {"prompt": {"id": "pmpt_1"}}),
        ("messages", {"tools": [{"type": "browser_toolset_20260801"}]}),
        ("chat", {"preset": "support"}),
        ("responses", {"previous_response_id": "r1"}),
        ("responses", {"conversation": "c1"}),
        ("responses", {"agent_reference": {"name": "support"}}),
        ("interactions", {"tools": [{"type": "computer_use"}]}),
        ("interactions", {"previous_interaction_id": "r1"}),
        ("gemini", {"tools": [{"computerUse": {}}]}),
        ("gemini", {"cachedContent": "cachedContents/1"}),
        ("converse", {"promptVariables": {}}),
    ],
)
def test_the_provider_may_keep_tools_that_the_request_does_not_list(endpoint, body):
    assert Exchange(endpoint, body).offered_tools == ["*"]


def test_a_tool_that_a_message_defines_is_on_offer():
    added = {"type": "tool_addition", "tool": {"definition": {"name": "pay"}}}
    beta = {"anthropic-beta": "other,inline-tools-2026-09-15"}
    exchange = Exchange("messages", {"messages": [user([added])]}, headers=beta)
    assert exchange.offered_tools == ["pay"]


def test_claudes_own_tools_are_on_offer_through_converse():
    extra = {"tools": [{"type": "bash_20250124", "name": "bash"}]}
    body = {"messages": [], "additionalModelRequestFields": extra}
    assert Exchange("converse", body).offered_tools == ["bash"]


def function(name):
    return {"type": "function", "function": {"name": name}}


def offering(endpoint, names, choice):
    """A body that offers these tools, with a choice among them in the endpoint's own words."""
    named = [{"name": name} for name in names]
    functions = [{"type": "function"} | tool for tool in named]
    match endpoint:
        case "chat":
            return {"tools": list(map(function, names)), "tool_choice": choice}
        case "responses":
            return {"tools": functions, "tool_choice": choice}
        case "messages" | "invoke":
            body = {"anthropic_version": "1", "messages": [user("Hi")]}
            return body | {"tools": named, "tool_choice": choice}
        case "gemini":
            config = {"function_calling_config": choice}
            return {"tools": [{"functionDeclarations": named}], "toolConfig": config}
        case "interactions":
            return {"tools": functions, "generation_config": {"tool_choice": choice}}
    tools = [*({"toolSpec": tool} for tool in named), {"cachePoint": {}}]
    return {"toolConfig": {"tools": tools, "toolChoice": choice}}


# The choices that name the tool `a`, that require some tool, and that leave the model free.
CHOICES = {
    "chat": (function("a"), "required", {"allowed_tools": {"tools": [function("a")]}}),
    "responses": ({"type": "function", "name": "a"}, "required", "auto"),
    "messages": ({"type": "tool", "name": "a"}, {"type": "any"}, {"type": "auto"}),
    "invoke": ({"type": "tool", "name": "a"}, {"type": "any"}, None),
    "gemini": (
        {"mode": "ANY", "allowedFunctionNames": ["a"]},
        {"mode": "any"},
        {"mode": "VALIDATED", "allowedFunctionNames": ["a"]},
    ),
    "interactions": ({"allowed_tools": {"mode": "any", "tools": ["a"]}}, "any", "auto"),
    "converse": ({"tool": {"name": "a"}}, {"any": {}}, {"auto": {}}),
}


@pytest.mark.parametrize("endpoint", CHOICES)
def test_a_tool_is_forced_only_if_the_model_has_no_other_choice(endpoint):
    def forced(names, choice):
        return Exchange(endpoint, offering(endpoint, names, choice)).forced_tool

    named, required, free = CHOICES[endpoint]
    assert (forced("ab", named), forced("a", required)) == ("a", "a")
    assert (forced("ab", required), forced("a", free), forced("b", named)) == (None, None, None)


def test_the_older_function_call_forces_a_tool_too():
    body = {"functions": [{"name": "a"}, {"name": "b"}], "function_call": {"name": "b"}}
    assert Exchange("chat", body).forced_tool == "b"


def test_a_hosted_tool_is_another_choice_and_is_never_the_forced_one():
    search = {"type": "web_search_1", "name": "web_search"}
    for tools in ([search], [search, {"name": "a"}]):
        body = {"tools": tools, "tool_choice": {"type": "any"}}
        assert Exchange("messages", body).forced_tool is None
