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
        ("gemini", {"cachedContent": "cachedContents/1"}),
        ("converse", {"promptVariables": {}}),
    ],
)
def test_the_provider_may_keep_tools_that_the_request_does_not_list(endpoint, body):
    assert Exchange(endpoint, body).offered_tools == ["*"]
