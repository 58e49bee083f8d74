"""Bounds on input: sound from the request alone, and tight once something has been billed."""

import base64
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from outlay.billing import ANY_SHARE
from tests.formats.exchanges import (
    CONVERSATIONAL,
    MEMORY,
    Exchange,
    assistant,
    conversation,
    text,
    user,
)

LONG = "All work and no play. " * 2_000
MARKER = {"type": "ephemeral"}
TOOL = {"name": "look", "description": LONG, "input_schema": {"type": "object"}}
THINKING = {"type": "thinking", "thinking": "", "signature": "s" * 9_000}
DATA = base64.b64encode(b"tiny").decode()


def claude(*messages, **body):
    return Exchange("messages", {"messages": list(messages), "max_tokens": 10, **body})


@pytest.mark.parametrize("endpoint", CONVERSATIONAL)
@pytest.mark.parametrize("piece", ["a", "预算", "👩‍👩‍👧", "QUJDRA==", "\ud83d"], ids=ascii)
def test_text_is_bounded_even_at_a_token_for_each_byte(endpoint, piece):
    size = len(piece.encode(errors="surrogatepass")) * 5_000
    assert size < Exchange(endpoint, conversation(endpoint, piece * 5_000)).bound < size + 256


@pytest.mark.parametrize(
    ("endpoint", "part", "at_least"),
    [
        (
            "chat",
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}},
            1445,
        ),
        ("responses", {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}"}, 1445),
        ("messages", {"type": "image", "source": {"type": "base64", "data": DATA}}, 4784),
        ("converse", {"image": {"format": "png", "source": {"bytes": DATA}}}, 4784),
        ("gemini", {"inline_data": {"mime_type": "image/png", "data": DATA}}, 4128),
        ("interactions", {"type": "image", "data": DATA}, 4128),
    ],
)
def test_a_few_bytes_can_be_a_large_image(endpoint, part, at_least):
    assert with_part(endpoint, part).bound > at_least


def with_part(endpoint, part, **options):
    if endpoint == "gemini":
        return Exchange(endpoint, {"contents": [{"role": "user", "parts": [part]}]}, **options)
    [field] = conversation(endpoint)
    return Exchange(endpoint, {field: [user([part])]}, **options)


def test_an_image_is_not_weighed_by_its_bytes():
    part = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 5_000_000}}
    assert with_part("chat", part).bound < 5_000
    assert 48_169 < with_part("chat", part, model="gpt-4o-mini").bound < 51_000


@pytest.mark.parametrize(
    ("endpoint", "part"),
    [
        ("chat", {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{DATA}"}}),
        ("chat", {"type": "file", "file": {"file_id": "file_1"}}),
        ("chat", {"type": "image_url", "image_url": {"url": "https://example.test/a.png"}}),
        ("chat", {"type": "video_url", "video_url": {"url": "https://example.test/a.mp4"}}),
        ("responses", {"type": "input_file", "file_url": "https://example.test/a.pdf"}),
        ("messages", {"type": "document", "source": {"type": "base64", "data": DATA}}),
        ("converse", {"document": {"format": "docx", "source": {"bytes": DATA}}}),
        ("converse", {"video": {"source": {"s3Location": {"uri": "s3://a/b"}}}}),
        ("gemini", {"inlineData": {"mimeType": "audio/flac", "data": DATA}}),
        ("gemini", {"fileData": {"fileUri": "https://youtu.be/x"}}),
    ],
)
def test_content_of_unknown_size_is_left_to_the_context_window(endpoint, part):
    assert with_part(endpoint, part).bound is None


def test_audio_is_bounded_by_its_length_and_held_at_its_own_rate():
    ten_minutes = base64.b64encode(bytes(600 * 1_000)).decode()  # at MP3's lowest bit rate
    exchange = with_part("gemini", {"inlineData": {"mimeType": "audio/mp3", "data": ten_minutes}})
    assert exchange.bound > 600 * 32
    assert exchange.demand["units"] == {"input_audio_tokens": ANY_SHARE}


def test_a_tools_arguments_are_text_whatever_they_look_like():
    arguments = {"type": "image", "source": {"type": "base64", "data": LONG}, "cache_control": {}}
    exchange = claude(assistant([{"type": "tool_use", "id": "1", "name": "a", "input": arguments}]))
    assert exchange.bound > len(LONG)
    assert "options" not in exchange.demand


def test_a_field_that_only_one_host_knows_is_weighed():
    assert Exchange("chat", {"messages": [], "documents": [{"text": LONG}]}).bound > len(LONG)


@pytest.mark.parametrize("endpoint", CONVERSATIONAL)
def test_a_request_that_extends_another_is_bounded_by_its_bill(endpoint):
    Exchange(endpoint, conversation(endpoint, LONG)).billed(9_000)
    longer = conversation(endpoint, LONG, "a" * 500, "b" * 500)
    assert 10_000 < Exchange(endpoint, longer).bound < 10_150
    assert Exchange(endpoint, longer, model="other").bound > len(LONG)
    assert Exchange(endpoint, longer, host="other.test").bound > len(LONG)


def test_a_message_edited_in_place_is_weighed_again():
    messages = [user("Hi"), assistant("Hello"), user("More"), assistant("Yes"), user("Go on")]
    exchange = claude(*messages)
    messages[0]["content"] = LONG  # while the reply is on its way
    exchange.billed(30)
    assert claude(*messages, assistant("Ok"), user("Next")).bound > len(LONG)


def test_a_moving_cache_marker_costs_nothing_and_leaves_nothing_behind():
    claude(user([text(LONG, cache_control=MARKER | {"ttl": "1h"})])).billed(9_000)
    moved = claude(user(LONG), assistant("Ok"), user([text("Next", cache_control=MARKER)]))
    assert moved.bound < 9_200
    assert moved.demand["options"] == {"cache_ttl": "5m"}


def test_a_moving_cache_point_on_bedrock_costs_nothing():
    body = conversation("converse", LONG)
    body["messages"][0]["content"].append({"cachePoint": {"type": "default", "ttl": "1h"}})
    assert Exchange("converse", body).billed(9_000).demand["options"] == {"cache_ttl": "1h"}
    assert Exchange("converse", conversation("converse", LONG, "Ok", "Next")).bound < 9_200


@pytest.mark.parametrize("change", [{"system": LONG}, {"tools": [TOOL]}])
def test_a_changed_system_prompt_or_tool_list_is_added_to_the_bill(change):
    claude(user(LONG * 2), system="Be brief").billed(18_000)
    later = claude(user(LONG * 2), assistant("Ok"), user("Next"), **change)
    assert 18_000 + len(LONG) < later.bound < 21_000 + len(LONG)


def test_a_new_conversation_is_bounded_by_how_another_began():
    claude(user("First"), tools=[TOOL]).billed(9_000)
    assert 9_500 < claude(user("x" * 500), tools=[TOOL]).bound < 9_600


@pytest.mark.parametrize("endpoint", CONVERSATIONAL)
def test_a_servers_own_prompt_is_allowed_for_once_a_bill_has_shown_it(endpoint):
    def asked(*turns):
        return Exchange(endpoint, conversation(endpoint, *turns))

    assert asked("word " * 400).billed(5_400).bound < 5_000
    assert 5_402 < asked("word " * 400, "Ok", "Next").bound < 5_600
    assert asked("Hi").billed(5_001).bound > 5_001
    assert 5_001 + 9_000 < asked("x" * 9_000).bound < 5_400 + 9_000


def test_one_large_overrun_does_not_lock_small_requests_out():
    claude(user("x" * 150_000)).billed(150_500)
    assert claude(user("Hi")).bound < 5_000


def test_a_deferred_tool_is_weighed_when_it_is_loaded():
    tools = [TOOL | {"defer_loading": True}]
    claude(user("Hi"), tools=tools).billed(600)
    found = {"type": "tool_result", "content": [{"type": "tool_reference", "tool_name": "look"}]}
    assert claude(user("Hi"), assistant("Ok"), user([found]), tools=tools).bound > len(LONG)


THOUGHT = [user(LONG), assistant([THINKING, text("Ok")]), user("Go on")]
NEXT = [assistant("Yes"), user("Next")]


def test_reasoning_that_was_left_out_of_a_bill_may_come_back():
    claude(*THOUGHT).billed(9_000)
    assert claude(*THOUGHT, *NEXT).bound < 9_200
    assert claude(*THOUGHT, *NEXT, thinking={"type": "adaptive"}).bound > 18_000


def test_what_a_summary_hid_comes_back_without_it():
    summary = assistant([{"type": "compaction", "content": "Work, mostly."}])
    claude(user(LONG), summary, user("Go on"), *NEXT).billed(50)
    assert claude(user(LONG), assistant("Ok"), user("Go on"), *NEXT).bound > len(LONG)


def test_a_bill_after_context_editing_says_nothing_of_the_next():
    editing = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    claude(user(LONG), context_management=editing).billed(50)
    assert claude(user(LONG), *NEXT, context_management=editing).bound > len(LONG)


def test_a_stored_file_is_known_once_billed_but_a_link_may_change():
    for source, bounded in ({"type": "file", "file_id": "f"}, True), ({"type": "url"}, False):
        first = user([{"type": "document", "source": source}])
        claude(first).billed(20_000)
        assert (claude(first, *NEXT).bound is not None) == bounded


def test_a_higher_media_resolution_is_not_bounded_by_a_lower():
    contents = [
        {"role": "user", "parts": [{"inlineData": {"mimeType": "video/mp4", "data": DATA}}]}
    ]
    for resolution in ("MEDIA_RESOLUTION_LOW", "MEDIA_RESOLUTION_HIGH"):
        body = {"contents": contents, "generationConfig": {"mediaResolution": resolution}}
        assert Exchange("gemini", body).billed(1_000).bound is None


@pytest.mark.parametrize(
    ("endpoint", "first", "then"),
    [
        ("responses", {}, {"previous_response_id": "r1"}),
        ("interactions", {}, {"previous_interaction_id": "r1"}),
        ("messages", {"thread": {"type": "create"}}, {"thread": {"previous_message_id": "r1"}}),
    ],
)
def test_a_conversation_kept_by_the_provider_is_bounded_by_its_last_reply(endpoint, first, then):
    following = conversation(endpoint, "x" * 500) | then
    assert Exchange(endpoint, following).bound is None
    Exchange(endpoint, conversation(endpoint, LONG) | first).billed(9_000, 1_000, id="r1")
    assert 10_500 < Exchange(endpoint, following).bound < 10_600


def test_a_kept_conversations_reasoning_may_come_back():
    Exchange("responses", {"input": "Hi"}).billed(10, 5_000, id="r1")
    Exchange("responses", {"input": "More", "previous_response_id": "r1"}).billed(30, 10, id="r2")
    body = {"input": "Again", "previous_response_id": "r2"}
    assert Exchange("responses", body).bound < 200
    assert Exchange("responses", body | {"reasoning": {"context": "all_turns"}}).bound > 5_040


def test_reasoning_sent_by_id_is_bounded_by_the_reply_that_made_it():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    later = {"input": [user("Hi"), reasoning, user("More")]}
    assert Exchange("responses", later).bound is None
    first = Exchange("responses", {"input": "Hi"})
    first.answer({"output": [reasoning], "usage": {"input_tokens": 10, "output_tokens": 5_000}})
    assert 5_010 < Exchange("responses", later).bound < 5_200


def edit_at_random(seed):
    """An agent that edits its conversation at random, and a provider that bills what it likes."""
    chance = random.Random(seed)

    def words():
        return chance.choice(["the ", "预", "🙂", "Zq"]) * chance.randrange(1, 300)

    def tokens(said):
        return len(said.encode()) // (4 if said.startswith("the") else 1) + 4

    turns, system, thinking = [], words(), False
    for _ in range(60):
        turns += [[words(), words()] for _ in range(chance.randrange(3))] or [[words(), ""]]
        match chance.randrange(10):
            case 0:
                system = words()
            case 1:
                thinking = not thinking
            case 2:
                chance.choice(turns)[0] = words()
            case 3 if len(turns) > 1:
                del turns[chance.randrange(len(turns))]
        messages = [
            user([THINKING | {"signature": thought}, text(said)] if thought else [text(said)])
            for said, thought in turns
        ]
        chance.choice(messages)["content"][-1]["cache_control"] = MARKER
        exchange = claude(*messages, system=system, thinking={"on": thinking})
        bill = tokens(system) + sum(tokens(said) for said, _ in turns)
        bill += sum(tokens(thought) for _, thought in turns if thought and thinking)
        assert bill <= exchange.bound
        exchange.billed(bill)


def test_no_edit_takes_a_bill_past_its_bound_with_many_threads_at_once():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(edit_at_random, range(24)))


def test_one_conversation_keeps_only_its_last_turns():
    turns = [LONG]
    for turn in range(100):
        Exchange("chat", conversation("chat", *turns)).billed(9_000 + turn)
        turns += [f"answer {turn}", f"question {turn}"]
    assert MEMORY.billed_prompts.used_bytes < 10 * len(LONG)
