"""Bedrock's wire formats, as the stand-in provider speaks them."""

import base64
import json
import struct
import zlib

from tests.rig import provider_anthropic
from tests.rig.provider_script import Outcome, count_tokens, take_turn


def _model(request):
    return request.path.partition("/model/")[2].rpartition("/")[0]


def converse(request, answer):
    limit = (request.body.get("inferenceConfig") or {}).get("maxTokens")
    turn = take_turn(request, answer, model=_model(request), limit=limit)
    stop = {
        "stopReason": "max_tokens" if turn.cut else "tool_use" if turn.tool_calls else "end_turn"
    }
    counts = {"inputTokens": turn.input_tokens, "outputTokens": turn.output_tokens}
    metadata = turn.usage("usage", counts | {"totalTokens": sum(counts.values())})
    metadata["metrics"] = {"latencyMs": 1}
    if request.path.endswith("/converse"):
        content = [
            {"toolUse": {"toolUseId": id, "name": name, "input": arguments}}
            for id, name, arguments in turn.tool_calls
        ] or [{"text": turn.text}]
        message = {"role": "assistant", "content": content}
        return Outcome(turn, {"output": {"message": message}} | stop | metadata)
    events = [{"messageStart": {"role": "assistant"}}]
    for index, (id, name, arguments) in enumerate(turn.tool_calls):
        at = {"contentBlockIndex": index}
        events += [
            {"contentBlockStart": at | {"start": {"toolUse": {"toolUseId": id, "name": name}}}},
            {"contentBlockDelta": at | {"delta": {"toolUse": {"input": json.dumps(arguments)}}}},
            {"contentBlockStop": at},
        ]
    if not turn.tool_calls:
        at = {"contentBlockIndex": 0}
        events += [{"contentBlockDelta": at | {"delta": {"text": text}}} for text in turn.pieces]
        events.append({"contentBlockStop": at})
    events += [{"messageStop": stop}, {"metadata": metadata}]
    return Outcome(turn, events=events, framing="aws")


def invoke(request, answer):
    """Anthropic's models, in their own format."""
    stream = request.path.endswith("-stream")
    outcome = provider_anthropic.messages(request, answer, model=_model(request), stream=stream)
    turn = outcome.turn
    if stream:
        metrics = {"inputTokenCount": turn.input_tokens, "outputTokenCount": turn.output_tokens}
        if answer.report_usage:
            outcome.events[-1]["amazon-bedrock-invocationMetrics"] = metrics
        encoded = [base64.b64encode(json.dumps(event).encode()) for event in outcome.events]
        outcome.events = [{"chunk": {"bytes": event.decode()}} for event in encoded]
        outcome.framing = "aws"
    elif answer.report_usage:
        outcome.headers = {
            "x-amzn-bedrock-input-token-count": str(turn.input_tokens),
            "x-amzn-bedrock-output-token-count": str(turn.output_tokens),
        }
    return outcome


def count(request, answer):
    given = request.body["input"]
    if "invokeModel" in given:
        given = json.loads(base64.b64decode(given["invokeModel"]["body"]))
    return Outcome(body={"inputTokens": count_tokens(given)})


def frame(event):
    """One message of AWS's binary event stream, from `{event type: payload}`."""
    [(kind, payload)] = event.items()
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


ENDPOINTS = {
    r"/model/.+/converse(-stream)?$": converse,
    r"/model/.+/invoke(-with-response-stream)?$": invoke,
    r"/model/.+/count-tokens$": count,
}
