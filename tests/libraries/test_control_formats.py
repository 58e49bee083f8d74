"""A framework's mark is found in each provider's way of defining a tool, and a schema's name."""

import pytest

from outlay.calls.caller import Offer
from outlay.tools.control import ControlTools

NAMED = {"name": "final_answer"}
BODIES = {
    "chat": lambda shape: {"tools": [{"function": NAMED | {"parameters": shape}}]},
    "functions": lambda shape: {"functions": [NAMED | {"parameters": shape}]},
    "anthropic": lambda shape: {"tools": [NAMED | {"input_schema": shape}]},
    "google": lambda shape: {
        "tools": [{"functionDeclarations": [NAMED | {"parametersJsonSchema": shape}]}]
    },
    "bedrock": lambda shape: {
        "toolConfig": {"tools": [{"toolSpec": NAMED | {"inputSchema": {"json": shape}}}]}
    },
}


def is_control(name, forced, body):
    return ControlTools().includes(name, Offer([name], forced, body))


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_the_definition_decides(body):
    assert is_control("final_answer", None, body({"properties": {"answer": {}}}))
    assert not is_control("final_answer", None, body({"properties": {"answer": {}, "to": {}}}))


def test_a_choice_that_names_the_tool_is_not_a_second_definition():
    body = BODIES["bedrock"]({"properties": {"answer": {}}})
    body["toolConfig"]["toolChoice"] = {"tool": NAMED}

    assert is_control("final_answer", None, body)


@pytest.mark.parametrize("tools", [None, "text", [1, [None]], [{"name": 1}], [{"name": "other"}]])
def test_a_tool_that_the_request_does_not_define_is_charged(tools):
    assert not is_control("final_answer", "final_answer", {"tools": tools})


@pytest.mark.parametrize(
    ("name", "is_free"),
    [(name, True) for name in ("Person", "UserInfo", "extract_address", "json", "final_result")]
    + [(name, False) for name in ("SendEmail", "EmailSender", "send_response", "tweet", "rm_rf")],
)
def test_a_forced_tool_is_a_schema_if_it_is_named_like_one(name, is_free):
    body = {"tools": [{"name": name}], "messages": [{"role": "user", "content": name}]}
    assert (is_control(name, name, body), is_control(name, None, body)) == (is_free, False)


@pytest.mark.parametrize(
    "history",
    [
        {"messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "Tweet"}}]}]},
        {"contents": [{"role": "model", "parts": [{"functionCall": {"name": "Tweet"}}]}]},
        {"previous_response_id": "resp_1"},
    ],
)
def test_a_forced_tool_that_the_loop_goes_on_calling_is_charged(history):
    assert not is_control("Tweet", "Tweet", {"tools": [{"name": "Tweet"}]} | history)
