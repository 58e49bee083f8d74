"""Bodies that Outlay sends in place of the caller's: lower limits, notes, and token counts."""

import copy
from dataclasses import replace

import pytest

from outlay.formats import routes
from tests.formats.exchanges import CONVERSATIONAL, Exchange, assistant, conversation, text, user

NOTE = "2 of 3"
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": "Done"}
BEDROCK_RESULT = {"toolResult": {"toolUseId": "c1", "content": [{"text": "Done"}]}}
TOOL_MESSAGE = {"role": "tool", "tool_call_id": "c1", "content": "Done"}


@pytest.mark.parametrize(
    ("endpoint", "body", "options", "expected"),
    [
        ("chat", {}, {}, {"max_completion_tokens": 50}),
        ("chat", {}, {"host": "gateway.test"}, {"max_completion_tokens": 50}),
        ("chat", {}, {"host": "gateway.test", "model": "qwen3"}, {"max_tokens": 50}),
        ("chat", {"max_tokens": 99}, {}, {"max_tokens": 50}),
        ("chat", {"max_completion_tokens": 99}, {"host": "localhost:11434"}, {"max_tokens": 50}),
        (
            "gemini",
            {"generation_config": {"max_output_tokens": 99}},
            {},
            {"generation_config": {"max_output_tokens": 50}},
        ),
        (
            "converse",
            {"inferenceConfig": {"topP": 1}},
            {},
            {"inferenceConfig": {"topP": 1, "maxTokens": 50}},
        ),
        (
            "invoke",
            {"inputText": "Hi"},
            {"model": "amazon.titan-text"},
            {"textGenerationConfig": {"maxTokenCount": 50}},
        ),
    ],
)
def test_the_limit_goes_where_the_host_reads_it(endpoint, body, options, expected):
    exchange = Exchange(endpoint, body, **options)
    assert exchange.limited(50) == exchange.request.body | expected


@pytest.mark.parametrize("endpoint", CONVERSATIONAL)
def test_a_lowered_limit_is_read_back_and_the_callers_body_is_untouched(endpoint):
    exchange = Exchange(endpoint, conversation(endpoint, "Hi"))
    before = copy.deepcopy(exchange.request.body)
    assert Exchange(endpoint, exchange.limited(2_000)).demand["output_limit"] == 2_000
    assert NOTE in str(exchange.noted())
    assert exchange.request.body == before


@pytest.mark.parametrize(
    ("endpoint", "last", "options", "expected"),
    [
        ("chat", TOOL_MESSAGE, {}, [TOOL_MESSAGE, {"role": "system", "content": NOTE}]),
        ("chat", TOOL_MESSAGE, {"host": "localhost"}, [TOOL_MESSAGE, user(NOTE)]),
        (
            "chat",
            TOOL_MESSAGE,
            {"model": "mistral-large"},
            [TOOL_MESSAGE | {"content": f"Done\n\n{NOTE}"}],
        ),
        ("responses", user("Hi"), {}, [user("Hi"), {"role": "developer", "content": NOTE}]),
        ("messages", user([RESULT]), {}, [user([RESULT, text(NOTE)])]),
        ("messages", user("Hi"), {}, [user([text("Hi"), text(NOTE)])]),
        ("messages", assistant("{"), {}, [assistant("{")]),
        ("converse", user([BEDROCK_RESULT]), {}, [user([BEDROCK_RESULT, {"text": NOTE}])]),
        ("gemini", {"parts": []}, {}, [{"parts": []}, {"role": "user", "parts": [{"text": NOTE}]}]),
        ("interactions", text("Hi"), {}, [text("Hi"), text(NOTE)]),
        (
            "interactions",
            {"type": "function_result"},
            {},
            [{"type": "function_result"}, {"type": "user_input", "content": [text(NOTE)]}],
        ),
    ],
)
def test_the_note_goes_last(endpoint, last, options, expected):
    [field] = conversation(endpoint)
    assert Exchange(endpoint, {field: [last]}, **options).noted()[field] == expected


def test_llama_on_bedrock_gets_the_note_inside_the_last_tool_result():
    body = {"messages": [user([BEDROCK_RESULT])]}
    [block] = Exchange("converse", body, model="meta.llama4").noted()["messages"][0]["content"]
    assert block["toolResult"]["content"] == [{"text": "Done"}, {"text": NOTE}]


def test_automatic_caching_stops_before_the_note():
    marker = {"type": "ephemeral", "ttl": "1h"}
    noted = Exchange("messages", {"messages": [user([RESULT])], "cache_control": marker}).noted()
    assert "cache_control" not in noted
    assert noted["messages"] == [user([RESULT | {"cache_control": marker}, text(NOTE)])]


def test_a_hosted_program_that_waits_for_results_gets_nothing_else():
    call = {"type": "tool_use", "id": "c1", "caller": {"type": "code_execution_20260120"}}
    exchange = Exchange("messages", {"messages": [assistant([call]), user([RESULT])]})
    assert exchange.noted() == exchange.request.body


@pytest.mark.parametrize(
    ("endpoint", "kept", "field"),
    [
        ("responses", {"previous_response_id": "r1"}, "instructions"),
        ("responses", {"conversation": "c1"}, "instructions"),
        ("interactions", {"previous_interaction_id": "r1"}, "system_instruction"),
    ],
)
def test_notes_do_not_pile_up_in_a_conversation_that_the_provider_keeps(endpoint, kept, field):
    noted = Exchange(endpoint, {"input": "Hi", field: "Be brief", **kept}).noted()
    assert noted["input"] == "Hi"
    assert noted[field].startswith("Be brief")
    assert noted[field].endswith(NOTE)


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


def test_a_thread_is_told_only_when_the_count_changes():
    told, previous = [], None
    for number, note in enumerate(["3 of 3", "3 of 3", "3 of 3", "2 of 3"]):
        exchange = thread_turn(previous)
        sent = exchange.noted(note)
        assert "system" not in sent
        told.append(note in str(sent["messages"]))
        previous = exchange.billed(10, id=f"msg_{number}").reply.id
    assert told == [True, False, False, True]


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


VERTEX = "/v1/projects/p/locations/l/publishers"


@pytest.mark.parametrize(
    ("endpoint", "path", "counter", "fields"),
    [
        ("responses", None, "/v1/responses/input_tokens", {"model", "input"}),
        ("messages", None, "/v1/messages/count_tokens", {"model", "messages"}),
        (
            "messages",
            f"{VERTEX}/anthropic/models/c:rawPredict",
            "/count-tokens:rawPredict",
            {"model", "messages"},
        ),
        ("gemini", None, "/gemini-2.5-flash:countTokens", {"generateContentRequest"}),
        (
            "gemini",
            f"{VERTEX}/google/models/g:streamGenerateContent",
            "/g:countTokens",
            {"contents"},
        ),
        ("converse", None, "-v1:0/count-tokens", {"input"}),
        ("invoke", None, "-v1:0/count-tokens", {"input"}),
    ],
)
def test_the_token_counter_is_free_and_its_answer_gets_a_margin(endpoint, path, counter, fields):
    exchange = Exchange(endpoint, conversation(endpoint, "Hi") | {"stream": True}, path=path)
    request = exchange.request
    counter_path, body = exchange.format.count_request(request)
    assert counter_path.endswith(counter)
    assert set(body) == fields
    assert routes.find(replace(request, path=counter_path, body=body)) is None
    answer = dict.fromkeys(("input_tokens", "inputTokens", "totalTokens"), 10_000)
    assert 10_000 < exchange.format.read_count(answer, request) < 10_200
    assert exchange.format.read_count({"error": "no"}, request) is None


def test_a_count_of_one_pass_is_no_bound_on_a_hosted_tool():
    tools = [{"type": "web_search_20250305", "max_uses": 1}]
    exchange = Exchange("messages", {"messages": [user("Hi")], "tools": tools})
    assert exchange.format.count_request(exchange.request) is None
