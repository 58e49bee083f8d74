"""Gemini's generateContent and its stream, on the Gemini API and on Vertex AI."""

from typing import Any

from outlay.billing import Demand
from outlay.formats.base import (
    UNLISTED_TOOLS,
    Reply,
    Request,
    ToolCall,
    hosted_tool,
    set_output_limit,
)
from outlay.formats.bounds.meter import UNKNOWN, data_bytes
from outlay.formats.fields import (
    Json,
    add_options,
    add_units,
    label,
    limit,
    listed,
    obj,
    objects,
    repeats,
)
from outlay.formats.google.common import (
    GoogleFormat,
    GoogleMeter,
    UsageFields,
    bound_output_modalities,
    get,
    model_of,
    snake,
    spelling,
)

CLIENT_TOOLS = ("function_declarations", "computer_use")
VERTEX_COUNTED_FIELDS = ("contents", "system_instruction", "tools", "generation_config")
VERTEX_TIERS = {"ON_DEMAND": "standard", "ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}
USAGE = UsageFields(
    prompt="promptTokenCount",
    tool_prompt="toolUsePromptTokenCount",
    cached="cachedContentTokenCount",
    answer="candidatesTokenCount",
    thoughts="thoughtsTokenCount",
    splits=(
        "promptTokensDetails",
        "toolUsePromptTokensDetails",
        "cacheTokensDetails",
        "candidatesTokensDetails",
    ),
    split_count="tokenCount",
)


class ContentMeter(GoogleMeter):
    content_fields = frozenset({"systemInstruction", "system_instruction"})
    settings = frozenset(
        {"model", "contents", "labels", "store", "safetySettings", "safety_settings"}
        | {"serviceTier", "service_tier"}
    )

    def block(self, block: Json) -> int:
        if "parts" in block and "role" in block:
            return self.fields(block)
        total = 8
        for name, value in block.items():
            total += 0 if value is None else self._part_field(snake(name), value)
        return total

    def _part_field(self, name: str, value: Any) -> int:
        match name:
            case "inline_data":
                return self.inline(label(get(value, "mimeType")), value.get("data", ""))
            case "file_data":
                return self.remote(label(get(value, "mimeType")), get(value, "fileUri"))
            case "thought_signature":  # it holds the whole of the thinking, encrypted
                return self.reasoning(len(value))
            case "function_call":
                return 16 + self.fields(value, "args")
            case "function_response":
                return 16 + self.fields(value, "response")
            case "tool_call" | "tool_response":  # the provider restores what its tool found
                return self.reasoning(UNKNOWN)
            case "text" | "parts":
                return self.weigh(value)
        return len(name) + data_bytes(value)


class ContentReply(Reply):
    """Every chunk is parsed, since each has running totals and the last may leave some out."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._queries: set[str] = set()
        self._used_maps = False
        self._totals: Json = {}

    def read(self, body: Any) -> list[ToolCall]:
        if isinstance(body, list):  # a stream that was not asked for as events
            return [call for chunk in body for call in self.read_event(chunk)]
        return super().read(body)

    def has_text(self, event: Json) -> bool:
        candidates = objects(event.get("candidates"))
        return any(part.get("text") for candidate in candidates for part in _parts(candidate))

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        self._read_candidates(body, calls)
        self._read_usage(body["usageMetadata"])

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        self._read_candidates(event, calls)
        wanted = repeats(get(get(self.request.body, "generationConfig"), "candidateCount"))
        blocked = obj(event.get("promptFeedback")).get("blockReason")
        if report := event.get("usageMetadata"):
            self._totals |= report
            if blocked or len(self.finish_reasons) >= wanted:
                self._read_usage(self._totals)

    def _read_candidates(self, body: Json, calls: list[ToolCall]) -> None:
        self._identify(body.get("responseId"), label(body.get("modelVersion")).rpartition("/")[2])
        for candidate in objects(body.get("candidates")):
            self._finish(candidate.get("finishReason"), "MAX_TOKENS")
            for part in _parts(candidate):
                call = obj(part.get("functionCall"))
                if name := label(call.get("name")):
                    calls.append(ToolCall(label(call.get("id")), name))
            if grounding := obj(candidate.get("groundingMetadata")):
                for field in ("webSearchQueries", "imageSearchQueries"):
                    self._queries.update(filter(None, map(label, listed(grounding.get(field)))))
                chunks = objects(grounding.get("groundingChunks"))
                self._used_maps |= any("maps" in chunk for chunk in chunks)

    def _read_usage(self, report: Json) -> None:
        usage = USAGE.read(report)
        searches = len(self._queries)
        if model_of(self.request).startswith(("gemini-1", "gemini-2")):
            searches = min(searches, 1)  # these bill the grounded prompt, not its queries
        add_units(usage, {"web_searches": searches, "maps_searches": int(self._used_maps)})
        tier = report.get("serviceTier") or VERTEX_TIERS.get(label(report.get("trafficType")))
        add_options(usage, service_tier=tier)
        self._bill(usage)


class GenerateContent(GoogleFormat):
    operation = "generate_content"
    reply_type = ContentReply
    count_field = "totalTokens"

    def _bound(self, request: Request, demand: Demand) -> None:
        body = request.body
        config = get(body, "generationConfig")
        model_key = ("gemini", request.host, demand["model"], label(get(config, "mediaResolution")))
        prompt = request.start_prompt(ContentMeter(body), model_key, listed(body.get("contents")))
        for tool in objects(listed(body.get("tools"))):
            for name, value in tool.items():
                if value is not None and snake(name) not in CLIENT_TOOLS:
                    demand["unbounded"] = hosted_tool(name)
                    prompt.is_exact = False
        prompt.fill(demand)
        set_output_limit(demand, limit(get(config, "maxOutputTokens")))  # it covers thinking
        if (candidates := repeats(get(config, "candidateCount"))) > 1:
            demand["candidates"] = candidates
        bound_output_modalities(demand, get(config, "responseModalities"))
        on_vertex = request.headers.get("x-vertex-ai-llm-shared-request-type")
        add_options(demand, service_tier=get(body, "serviceTier") or on_vertex)

    def with_output_limit(self, body: Json, tokens: int, request: Request) -> Json:
        field = spelling(body, "generationConfig")
        config = obj(body.get(field))
        return {**body, field: {**config, spelling(config, "maxOutputTokens"): tokens}}

    def offered_tools(self, request: Request) -> list[str]:
        if get(request.body, "cachedContent"):
            return [UNLISTED_TOOLS]
        return [
            label(function.get("name"))
            for tool in listed(request.body.get("tools"))
            for function in objects(get(tool, "functionDeclarations"))
        ]

    def _with_note(self, body: Json, note: str, request: Request) -> Json:
        contents = listed(body["contents"])
        if contents[-1].get("role") == "model":
            return body
        # The note is a turn of its own, since a turn of function responses must hold nothing else.
        return {**body, "contents": [*contents, {"role": "user", "parts": [{"text": note}]}]}

    def _count_request(self, request: Request) -> tuple[str, Json] | None:
        body, path = request.body, f"{request.path.rpartition(':')[0]}:countTokens"
        if get(body, "continuationToken"):
            return None
        if "/publishers/" not in path and "/endpoints/" not in path:
            model = f"models/{self.model(request)}"
            return path, {"generateContentRequest": {**body, "model": model}}
        if get(body, "cachedContent"):
            return None
        return path, {name: body[name] for name in body if snake(name) in VERTEX_COUNTED_FIELDS}

    def _read_count(self, body: Json, request: Request) -> int | None:
        tokens = super()._read_count(body, request)
        # The counter is not documented to count the thinking behind signatures.
        unbilled = request.prompt.unbilled if request.prompt else 0
        return tokens + unbilled if tokens and unbilled < UNKNOWN else None


def _parts(candidate: Json) -> list[Json]:
    return objects(obj(candidate.get("content")).get("parts"))
