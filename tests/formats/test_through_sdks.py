"""Holds and bills from end to end: real SDKs, the sidecar and Redis."""

import base64

import pytest

import outlay
from outlay.calls import holds
from tests.formats.clients import anthropic_client, google_client, openai_client
from tests.formats.exchanges import assistant, text, user
from tests.rig.provider import Answer
from tests.rig.provider_script import count_tokens

DOLLAR = 10**9
SONNET = "claude-sonnet-4-5"
HI = [user("Hi")]
POLICY = """
models:
  house:
    usd_per_mtok: {input: 3, output: 15, cache_read: 0.30, cache_write: 3.75}
    context_window: 200000
    max_output_tokens: 8192
  windowed: {usd_per_mtok: {input: 3, output: 15}, context_window: 32000}
  stepped:
    usd_per_mtok: {input: 3, output: 15}
    tiers: [{above_input_tokens: 1000, usd_per_mtok: {input: 6, output: 30}}]
    service_tiers: {priority: {usd_per_mtok: {input: 4.5, output: 22.5}}}
"""


@pytest.fixture
def openai(provider):
    with openai_client(provider.url) as client:
        yield client


@pytest.fixture
def anthropic(provider):
    with anthropic_client(provider.url) as client:
        yield client


@pytest.fixture
def held(monkeypatch):
    """The cost of each hold that was granted."""
    costs, reserve = [], holds.reserve

    async def watched_reserve(*arguments, **options):
        hold = await reserve(*arguments, **options)
        costs.append(hold.cost_nanos)
        return hold

    monkeypatch.setattr(holds, "reserve", watched_reserve)
    return costs


def tokens(run):
    spent = run.record()["spent"]
    return spent["input_tokens"], spent["output_tokens"]


def test_a_growing_conversation_with_no_output_limit_spends_nearly_all_of_its_cap(
    guarded, provider, openai
):
    run, messages = guarded(max_cost=4), []
    provider.script = Answer("word " * 32, output_tokens=40)
    with pytest.raises(outlay.BudgetExhausted):
        for turn in range(200):
            messages.append(user(f"Question {turn}: " + "more " * 32))
            reply = openai.chat.completions.create(model="gpt-4o", messages=messages)
            messages.append(assistant(reply.choices[0].message.content))
    billed = provider.input_tokens * 2_500 + provider.output_tokens * 10_000
    print(f"\n{provider.calls} turns spent {billed / (4 * DOLLAR):.2%} of the cap")
    assert run.record()["spent"]["cost_nanos"] == billed
    assert provider.calls > 150
    assert 0.987 * 4 * DOLLAR <= billed <= 4 * DOLLAR


@pytest.mark.parametrize("stream", [False, True])
def test_a_limit_that_costs_more_than_the_cap_is_lowered_and_a_cut_is_raised(
    guarded, provider, anthropic, stream
):
    def ask():
        body = {"model": "claude-opus-4-6", "max_tokens": 64_000, "messages": HI}
        reply = anthropic.messages.create(**body, stream=stream)
        return list(reply) if stream else reply

    run = guarded(max_cost=1)
    ask()
    assert 39_000 < provider.requests[0].body["max_tokens"] < 40_000  # at $25 a million

    provider.script = Answer(output_tokens=64_000)
    with pytest.raises(outlay.BudgetExhausted) as refusal:
        ask()
    assert refusal.value.partial
    assert 0.99 * DOLLAR < run.record()["spent"]["cost_nanos"] <= DOLLAR


@pytest.mark.parametrize(
    ("model", "prompt_tokens", "highest"),
    [("windowed", 4_000, 32_000 - 4_000), ("groq/llama-3.3-70b-versatile", 1, 8_192)],
)
def test_a_limit_that_outlay_adds_is_one_that_the_host_accepts(
    guarded, provider, openai, model, prompt_tokens, highest
):
    guarded(POLICY, max_output_tokens=31_000)
    openai.chat.completions.create(model=model, messages=[user("word" * prompt_tokens)])
    assert highest / 2 < provider.requests[0].body["max_tokens"] <= highest


def test_a_limit_is_not_lowered_into_the_thinking_budget(guarded, provider, anthropic):
    guarded(max_cost=0.10)
    thinking = {"type": "enabled", "budget_tokens": 10_000}
    with pytest.raises(outlay.BudgetExhausted):
        anthropic.messages.create(model=SONNET, max_tokens=20_000, messages=HI, thinking=thinking)
    assert provider.calls == 0


def test_the_providers_counter_lets_through_what_the_bytes_alone_would_not(
    guarded, provider, anthropic
):
    guarded(max_cost=0.10)
    anthropic.messages.create(model=SONNET, max_tokens=10, messages=[user("word" * 25_000)])
    paths = [request.path for request in provider.requests]
    assert paths == ["/v1/messages/count_tokens", "/v1/messages"]


LONG_CONTEXT = 200_001  # past this the rate doubles


@pytest.mark.parametrize("ttl", [None, "5m", "1h"])
def test_a_hold_covers_the_long_context_rate_and_cache_writes(
    guarded, provider, anthropic, held, ttl
):
    run, block = guarded(max_cost=100), text("x" * LONG_CONTEXT)
    provider.script = Answer(input_tokens=LONG_CONTEXT, output_tokens=10)
    if ttl:
        block["cache_control"] = {"type": "ephemeral", "ttl": ttl}
        usage = {"cache_creation_input_tokens": LONG_CONTEXT}
        provider.script = Answer(input_tokens=0, output_tokens=10, usage=usage)
    anthropic.messages.create(model=SONNET, max_tokens=10, messages=[user([block])])
    rate = {None: 6_000, "5m": 7_500, "1h": 12_000}[ttl]
    assert run.record()["spent"]["cost_nanos"] == LONG_CONTEXT * rate + 10 * 22_500 <= held[0]


@pytest.mark.parametrize(
    ("way", "rate"), [("plain", 6_000), ("cached", 7_500), ("priority", 9_000)]
)
def test_a_hold_covers_one_token_past_a_policys_step(
    guarded, provider, anthropic, openai, held, way, rate
):
    run, block = guarded(POLICY, max_cost=1), text("x" * 1_001)
    body = {"model": "stepped", "max_tokens": 10, "messages": [user([block])]}
    provider.script = Answer(input_tokens=1_001, output_tokens=10)
    if way == "cached":
        block["cache_control"] = {"type": "ephemeral"}
        usage = {"cache_creation_input_tokens": 1_001}
        provider.script = Answer(input_tokens=0, output_tokens=10, usage=usage)
    if way == "priority":
        openai.chat.completions.create(**body, service_tier="priority")
    else:
        anthropic.messages.create(**body)
    output_rate = 45_000 if way == "priority" else 30_000
    assert run.record()["spent"]["cost_nanos"] == 1_001 * rate + 10 * output_rate <= held[0]


def test_a_hold_covers_the_priority_rate(guarded, provider, openai, held):
    run = guarded(max_cost=1)
    provider.script = Answer(input_tokens=1_001, output_tokens=10)
    openai.chat.completions.create(
        model="gpt-4o", messages=[user("x" * 1_001)], max_tokens=10, service_tier="priority"
    )
    assert 1_001 * 2_500 + 10 * 10_000 < run.record()["spent"]["cost_nanos"] <= held[0]


@pytest.mark.parametrize(
    "words",
    ["预算是硬的。" * 500, "👩‍👩‍👧🇳🇱" * 500, base64.b64encode(bytes(range(256)) * 20).decode()],
    ids=["chinese", "emoji", "base64"],
)
def test_dense_text_stays_within_its_hold(guarded, provider, openai, held, words):
    run, messages = guarded(max_cost=1), []
    # The densest that a tokenizer can be: a token for each byte.
    provider.script = lambda request: Answer(
        input_tokens=4 * count_tokens(request.body["messages"]), output_tokens=10
    )
    spent = 0
    for _ in range(3):
        messages.append(user(words))
        openai.chat.completions.create(model="gpt-4o", messages=messages, max_tokens=10)
        before, spent = spent, run.record()["spent"]["cost_nanos"]
        assert 0 < spent - before <= held[-1]


def test_running_totals_are_not_added_up(guarded, provider, anthropic):
    run = guarded(max_cost=1)
    usage = {"input_tokens": 25, "output_tokens": 1}
    message = {"id": "m", "role": "assistant", "model": SONNET, "content": [], "usage": usage}
    ending = {"delta": {"stop_reason": "end_turn"}, "usage": usage | {"output_tokens": 27}}
    events = [
        {"type": "message_start", "message": message},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 15}},
        {"type": "message_delta"} | ending,
        {"type": "message_stop"},
    ]
    provider.queue(Answer(events=events))
    list(anthropic.messages.create(model=SONNET, max_tokens=100, messages=HI, stream=True))
    assert tokens(run) == (25, 27)


def test_cache_writes_are_charged_once(guarded, provider, anthropic):
    run = guarded(POLICY, max_cost=1)
    usage = {"cache_creation_input_tokens": 12_304}
    provider.queue(Answer(input_tokens=3, output_tokens=550, usage=usage))
    block = text("word " * 12_304, cache_control={"type": "ephemeral"})
    anthropic.messages.create(model="house", max_tokens=1_000, messages=[user([block])])
    assert run.record()["spent"]["cost_nanos"] == 54_399_000


def test_reasoning_is_counted_once(guarded, provider, openai):
    run = guarded(max_cost=5)
    provider.queue(Answer(input_tokens=5, output_tokens=1, usage={"thoughtsTokenCount": 98}))
    with google_client(provider.url) as google:
        google.models.generate_content(model="gemini-2.5-flash", contents="Hi")
    assert tokens(run) == (5, 99)

    details = {"completion_tokens_details": {"reasoning_tokens": 98}}
    provider.queue(Answer(input_tokens=5, output_tokens=99, usage=details))
    openai.chat.completions.create(model="gpt-5", messages=HI)
    assert tokens(run) == (10, 198)


@pytest.mark.parametrize(
    ("iteration", "rates"),
    [
        ({"type": "compaction"}, (3_000, 15_000)),
        ({"type": "advisor_message", "model": "claude-opus-4-6"}, (5_000, 25_000)),
    ],
)
def test_work_outside_the_top_level_usage_is_charged(
    guarded, provider, anthropic, iteration, rates
):
    run = guarded(max_cost=5)
    iterations = [
        iteration | {"input_tokens": 55_196, "output_tokens": 125},
        {"type": "message", "input_tokens": 220, "output_tokens": 8},
    ]
    provider.queue(Answer(input_tokens=220, output_tokens=8, usage={"iterations": iterations}))
    anthropic.beta.messages.create(model=SONNET, max_tokens=1_000, messages=HI)
    assert tokens(run) == (55_416, 133)
    expected = 220 * 3_000 + 8 * 15_000 + 55_196 * rates[0] + 125 * rates[1]
    assert run.record()["spent"]["cost_nanos"] == expected


def test_a_call_with_no_worst_case_names_both_ways_to_mend_it(guarded, provider, anthropic):
    def search(**limit):
        tool = {"type": "web_search_20250305", "name": "web_search", **limit}
        anthropic.messages.create(
            model="claude-haiku-4-5", max_tokens=100, messages=HI, tools=[tool]
        )

    guarded(max_cost=5)
    with pytest.raises(outlay.BudgetUnenforceable, match=r"web_search.*max_uses.*unbounded_hold"):
        search()
    search(max_uses=1)
    assert provider.calls == 1
