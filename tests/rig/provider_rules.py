"""The requests that real providers reject, which the stand-in answers with a 400 too.

Each rule yields what is wrong with a request's body.
"""

from itertools import groupby, takewhile

from tests.rig.provider_prefixes import SIGNED_HERE, signature, starts_of


def chat(body, billed):
    if body.get("data_sources") and "stream_options" in body:
        yield "stream_options cannot be used with data_sources."
    limit = body.get("max_completion_tokens") or body.get("max_tokens")
    yield from _room_to_answer(limit, (body.get("reasoning") or {}).get("max_tokens"))
    yield from _room_to_answer(limit, (body.get("thinking") or {}).get("budget_tokens"))
    waiting = set()
    for message in _objects(body.get("messages")):
        if message.get("role") == "tool":
            waiting.discard(message.get("tool_call_id"))
        elif waiting:
            break
        else:
            waiting = {call.get("id") for call in _objects(message.get("tool_calls"))}
    yield from _unanswered(waiting)


def responses(body, billed):
    budget = (body.get("reasoning") or {}).get("max_tokens")
    yield from _room_to_answer(body.get("max_output_tokens"), budget)
    waiting = set()
    if previous := body.get("previous_response_id"):
        kept = next((turn for turn in reversed(billed) if f"resp_{turn.id}" == previous), None)
        waiting = {call_id for call_id, _, _ in kept.tool_calls} if kept else set()
    for item in _objects(body.get("input")):
        if item.get("type") == "function_call":
            waiting.add(item.get("call_id"))
        elif item.get("type") == "function_call_output":
            waiting.discard(item.get("call_id"))
    yield from _unanswered(waiting)


def messages(body, billed):
    budget = (body.get("thinking") or {}).get("budget_tokens")
    yield from _room_to_answer(body.get("max_tokens"), budget)
    turns, waiting = _objects(body.get("messages")), set()
    # The API joins a role's consecutive messages, and wants results before anything else.
    for _, joined in groupby(turns, lambda message: message.get("role")):
        blocks = [block for message in joined for block in _blocks(message)]
        results = takewhile(lambda block: block.get("type") == "tool_result", blocks)
        yield from _unanswered(waiting - {block.get("tool_use_id") for block in results})
        waiting = {block.get("id") for block in blocks if block.get("type") == "tool_use"}
    yield from _unanswered(waiting)
    signed = [
        (number, block)
        for number, message in enumerate(turns)
        for block in _blocks(message)
        if SIGNED_HERE in block.get("signature", "")
    ]
    starts = starts_of(body) if signed else []
    for number, block in signed:
        if block["signature"] != signature(starts[number], block.get("thinking")):
            yield f"messages.{number}: what comes before this thinking block has changed."


def converse(body, billed):
    thinking = (body.get("additionalModelRequestFields") or {}).get("thinking") or {}
    limit = (body.get("inferenceConfig") or {}).get("maxTokens")
    yield from _room_to_answer(limit, thinking.get("budget_tokens"))


def _room_to_answer(limit, budget):
    if limit and budget and limit <= budget:
        yield f"The output limit, {limit}, must be greater than the reasoning budget, {budget}."


def _unanswered(call_ids):
    if call_ids:
        yield f"These tool calls have no answer: {', '.join(sorted(map(str, call_ids)))}."


def _blocks(message):
    content = message.get("content")
    return [{"type": "text"}] if isinstance(content, str) else _objects(content)


def _objects(value):
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
