"""Gemini's wire formats, as the stand-in provider speaks them."""

from tests.rig.provider_script import Outcome, count_tokens, take_turn


def generate(request, answer):
    model, _, method = request.path.rpartition("/")[2].partition(":")
    config = request.body.get("generationConfig") or {}
    turn = take_turn(
        request,
        answer,
        model=model,
        limit=config.get("maxOutputTokens"),
        candidates=config.get("candidateCount"),
    )
    calls = [{"functionCall": {"name": name, "args": args}} for _, name, args in turn.tool_calls]
    ending = {"finishReason": "MAX_TOKENS" if turn.cut else "STOP"}

    def chunk(parts, ending, output_tokens):
        candidate = {"content": {"role": "model", "parts": parts}} | ending
        counts = {"promptTokenCount": turn.input_tokens, "candidatesTokenCount": output_tokens}
        return {
            "candidates": [candidate | {"index": index} for index in range(turn.candidates)],
            "modelVersion": model,
            "responseId": turn.id,
        } | turn.usage("usageMetadata", counts | {"totalTokenCount": sum(counts.values())})

    if method == "generateContent":
        return Outcome(turn, chunk(calls or [{"text": turn.text}], ending, turn.output_tokens))
    *early, last = [calls] if calls else [[{"text": piece}] for piece in turn.pieces or [""]]
    events = [*(chunk(parts, {}, 0) for parts in early), chunk(last, ending, turn.output_tokens)]
    framing = "sse" if "alt=sse" in request.query else "json-array"
    return Outcome(turn, events=events, framing=framing)


def embed(request, answer):
    turn = take_turn(request, answer, limit=0)
    return Outcome(turn, {"embeddings": [{"values": [0.25, 0.5]}] * len(request.body["requests"])})


def count(request, answer):
    return Outcome(body={"totalTokens": count_tokens(request.body)})


def interactions(request, answer):
    config = request.body.get("generation_config") or {}
    turn = take_turn(request, answer, limit=config.get("max_output_tokens"))
    counts = {"total_input_tokens": turn.input_tokens, "total_output_tokens": turn.output_tokens}
    begun = {"id": f"int_{turn.id}", "model": turn.model, "status": "in_progress"}
    done = begun | {"status": "incomplete" if turn.cut else "completed"}
    done |= turn.usage("usage", counts | {"total_tokens": sum(counts.values())})
    calls = [
        {"type": "function_call", "id": id, "name": name, "arguments": arguments}
        for id, name, arguments in turn.tool_calls
    ]
    if not request.body.get("stream"):
        step = {"type": "model_output", "content": [{"type": "text", "text": turn.text}]}
        return Outcome(turn, done | {"steps": calls or [step]})
    events = [{"event_type": "interaction.created", "interaction": begun}]
    for index, step in enumerate(calls or [{"type": "model_output"}]):
        deltas = [] if calls else [{"type": "text", "text": piece} for piece in turn.pieces]
        events += [
            {"event_type": "step.start", "index": index, "step": step},
            *({"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas),
            {"event_type": "step.stop", "index": index},
        ]
    events.append({"event_type": "interaction.completed", "interaction": done})
    return Outcome(turn, events=events)


ENDPOINTS = {
    r":(generateContent|streamGenerateContent)$": generate,
    r":batchEmbedContents$": embed,
    r":countTokens$": count,
    r"/interactions$": interactions,
}
