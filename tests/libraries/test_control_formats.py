"""A framework's mark is found in each provider's way of defining a tool."""

import sys

import pytest

from outlay.tools.control import is_control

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


@pytest.fixture(autouse=True)
def _smolagents_is_loaded(monkeypatch):
    monkeypatch.setitem(sys.modules, "smolagents", sys)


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
