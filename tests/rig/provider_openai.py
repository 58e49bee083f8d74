"""OpenAI's wire formats, as the stand-in provider speaks them."""

import json

from tests.rig.provider_script import Outcome, count_tokens, take_turn


def chat(request, answer):
    body = request.body
    limit = body.get("max_completion_tokens") or body.get("max_tokens")
    turn = take_turn(request, answer, limit=limit, candidates=body.get("n"))
    finish = "length" if turn.cut else "tool_calls" if turn.tool_calls else "stop"
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for id, name, args in turn.tool_calls
    ]
    if not body.get("stream"):
        message = {"role": "assistant", "content": None if calls else turn.text}
        message |= {"tool_calls": calls} if calls else {}
        return _whole(turn, "chat.completion", {"message": message, "finish_reason": finish})
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [] if calls else [{"content": piece} for piece in turn.pieces]
    for index, call in enumerate(calls):
        opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        rest = {"index": index, "function": {"arguments": call["function"]["arguments"]}}
        deltas += [{"tool_calls": [opening]}, {"tool_calls": [rest]}]
    steps = [{"delta": delta, "finish_reason": None} for delta in deltas]
    steps.append({"delta": {}, "finish_reason": finish})
    return _streamed(request, turn, "chat.completion.chunk", steps)


def completions(request, answer):
    body = request.body
    turn = take_turn(request, answer, limit=body.get("max_tokens", 16), candidates=body.get("n"))
    finish = "length" if turn.cut else "stop"
    if not body.get("stream"):
        return _whole(turn, "text_completion", {"text": turn.text, "finish_reason": finish})
    steps = [{"text": piece, "finish_reason": None} for piece in turn.pieces]
    steps.append({"text": "", "finish_reason": finish})
    return _streamed(request, turn, "text_completion", steps)


def _head(turn, kind):
    return {"id": f"chatcmpl-{turn.id}", "object": kind, "created": 1, "model": turn.model}


def _usage(turn):
    counts = {"prompt_tokens": turn.input_tokens, "completion_tokens": turn.output_tokens}
    return turn.usage("usage", counts | {"total_tokens": sum(counts.values())})


def _whole(turn, kind, choice):
    choices = [choice | {"index": index} for index in range(turn.candidates)]
    return Outcome(turn, _head(turn, kind) | {"choices": choices} | _usage(turn))


def _streamed(request, turn, kind, steps):
    head = _head(turn, kind)
    with_usage = (request.body.get("stream_options") or {}).get("include_usage")
    events = [
        head | {"choices": [step | {"index": index}]} | ({"usage": None} if with_usage else {})
        for step in steps
        for index in range(turn.candidates)
    ]
    if with_usage and turn.answer.report_usage:
        events.append(head | {"choices": []} | _usage(turn))
    return Outcome(turn, events=[*events, "[DONE]"])


def responses(request, answer):
    turn = take_turn(request, answer, limit=request.body.get("max_output_tokens"))
    if request.body.get("stream"):
        return Outcome(turn, events=events_of(turn), framing="named-sse")
    queued = _begun(turn) | {"status": "queued", "background": True}
    return Outcome(turn, queued if request.body.get("background") else response_of(turn))


def _begun(turn):
    unfinished = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    return response_of(turn) | unfinished


def events_of(turn):
    done = response_of(turn)
    events = [{"type": "response.created", "response": _begun(turn)}]
    for index, item in enumerate(done["output"]):
        events += _item_events(turn, index, item)
    events.append({"type": f"response.{done['status']}", "response": done})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def response_of(turn):
    text = {"type": "output_text", "text": turn.text, "annotations": []}
    message = {"type": "message", "id": f"msg_{turn.id}", "role": "assistant", "content": [text]}
    calls = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        | {"arguments": json.dumps(arguments)}
        for id, name, arguments in turn.tool_calls
    ]
    counts = {
        "input_tokens": turn.input_tokens,
        "output_tokens": turn.output_tokens,
        "total_tokens": turn.input_tokens + turn.output_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {
        "id": f"resp_{turn.id}",
        "object": "response",
        "created_at": 1,
        "model": turn.model,
        "status": "incomplete" if turn.cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if turn.cut else None,
        "output": [item | {"status": "completed"} for item in calls or [message]],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    } | turn.usage("usage", counts)


def _item_events(turn, index, item):
    at = {"output_index": index, "item_id": item["id"]}
    if item["type"] == "message":
        at["content_index"] = 0
        empty, part = item | {"content": []}, item["content"][0]
        delta = at | {"type": "response.output_text.delta", "logprobs": []}
        inner = [
            at | {"type": "response.content_part.added", "part": part | {"text": ""}},
            *(delta | {"delta": piece} for piece in turn.pieces),
            at | {"type": "response.output_text.done", "text": turn.text, "logprobs": []},
            at | {"type": "response.content_part.done", "part": part},
        ]
    else:
        empty, arguments = item | {"arguments": ""}, item["arguments"]
        inner = [
            at | {"type": "response.function_call_arguments.delta", "delta": arguments},
            at | {"type": "response.function_call_arguments.done", "arguments": arguments},
        ]
    return [
        {"type": "response.output_item.added", "output_index": index, "item": empty},
        *inner,
        {"type": "response.output_item.done", "output_index": index, "item": item},
    ]


def input_tokens(request, answer):
    count = count_tokens(request.body)
    return Outcome(body={"object": "response.input_tokens", "input_tokens": count})


def embeddings(request, answer):
    turn = take_turn(request, answer, limit=0)
    given = request.body["input"]
    vectors = [
        {"object": "embedding", "index": index, "embedding": [0.25, 0.5]}
        for index in range(len(given) if isinstance(given, list) else 1)
    ]
    counts = {"prompt_tokens": turn.input_tokens, "total_tokens": turn.input_tokens}
    body = {"object": "list", "model": turn.model, "data": vectors}
    return Outcome(turn, body | turn.usage("usage", counts))


def _media_usage(turn):
    counts = {"input_tokens": turn.input_tokens, "output_tokens": turn.output_tokens}
    return turn.usage("usage", counts | {"type": "tokens", "total_tokens": sum(counts.values())})


def images(request, answer):
    turn = take_turn(request, answer, candidates=int(request.body.get("n") or 1))
    pictures = [{"b64_json": "aW1hZ2U="}] * turn.candidates
    return Outcome(turn, {"created": 1, "data": pictures} | _media_usage(turn))


def transcriptions(request, answer):
    turn = take_turn(request, answer)
    if request.body.get("response_format") == "text":
        return Outcome(turn, turn.text.encode(), headers={"content-type": "text/plain"})
    return Outcome(turn, {"text": turn.text} | _media_usage(turn))


def speech(request, answer):
    turn = take_turn(request, answer, limit=0)
    return Outcome(turn, b"\xff\xfbsound" * 64, headers={"content-type": "audio/mpeg"})


ENDPOINTS = {
    r"/chat/completions$": chat,
    r"/completions$": completions,
    r"/responses(/compact)?$": responses,
    r"/responses/input_tokens$": input_tokens,
    r"/embeddings$": embeddings,
    r"/images/\w+$": images,
    r"/audio/(transcriptions|translations)$": transcriptions,
    r"/audio/speech$": speech,
}
