"""Anthropic's wire format, as the stand-in provider speaks it."""

import json

from tests.rig.provider_prefixes import signature, starts_of
from tests.rig.provider_script import Outcome, count_tokens, take_turn


def messages(request, answer, *, model=None, stream=False):
    turn = take_turn(request, answer, model=model, limit=request.body.get("max_tokens"))
    stop = "max_tokens" if turn.cut else "tool_use" if turn.tool_calls else "end_turn"
    blocks = [
        {"type": "tool_use", "id": id, "name": name, "input": arguments}
        for id, name, arguments in turn.tool_calls
    ] or [{"type": "text", "text": turn.text}]
    if answer.thinking:
        signed = signature(starts_of(request.body)[-1], answer.thinking)
        blocks.insert(0, {"type": "thinking", "thinking": answer.thinking, "signature": signed})
    head = {"id": f"msg_{turn.id}", "type": "message", "role": "assistant", "model": turn.model}
    ending = {"stop_reason": stop, "stop_sequence": None}
    counts = {"input_tokens": turn.input_tokens, "output_tokens": turn.output_tokens}
    if not (stream or request.body.get("stream")):
        return Outcome(turn, head | {"content": blocks} | ending | turn.usage("usage", counts))
    begun = head | {"content": [], "stop_reason": None, "stop_sequence": None}
    begun |= turn.usage("usage", counts | {"output_tokens": 1})
    events = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(blocks):
        events += [event | {"index": index} for event in _block_events(turn, block)]
    final = turn.usage("usage", {"output_tokens": turn.output_tokens})
    events += [{"type": "message_delta", "delta": ending} | final, {"type": "message_stop"}]
    return Outcome(turn, events=events, framing="named-sse")


def _block_events(turn, block):
    if block["type"] == "text":
        empty = block | {"text": ""}
        deltas = [{"type": "text_delta", "text": piece} for piece in turn.pieces]
    elif block["type"] == "thinking":
        empty = block | {"thinking": "", "signature": ""}
        deltas = [
            {"type": f"{part}_delta", part: block[part]} for part in ("thinking", "signature")
        ]
    else:
        empty = block | {"input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    return [
        {"type": "content_block_start", "content_block": empty},
        *({"type": "content_block_delta", "delta": delta} for delta in deltas),
        {"type": "content_block_stop"},
    ]


def on_vertex(request, answer):
    return messages(request, answer, model=request.path.rpartition("/")[2].partition(":")[0])


def count(request, answer):
    return Outcome(body={"input_tokens": count_tokens(request.body)})


ENDPOINTS = {
    r"/messages/count_tokens$|/count-tokens:rawPredict$": count,
    r"/v1/messages$": messages,
    r"/publishers/anthropic/models/[^/]+:(rawPredict|streamRawPredict)$": on_vertex,
}
