"""Gemini's generateContent and its stream, and what Google's other formats share with them.

The Gemini API and Vertex AI take each field in camel case or in snake case.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from outlay.billing import ANY_SHARE, Demand, Usage
from outlay.formats.amounts import add_options, add_units, set_output_limit, tokens_used
from outlay.formats.base import UNLISTED_TOOLS, Format, Reply, Request, ToolCall, hosted_tool
from outlay.formats.bounds.meter import UNKNOWN, Meter, data_bytes
from outlay.formats.fields import Json, count, label, limit, listed, obj, objects, repeats

MODALITIES = ("audio", "image", "video")
COMPUTER_TOOL_TOKENS = 6_000  # Google supplies the definitions of its actions
CLIENT_TOOLS = ("function_declarations", "computer_use")
VERTEX_COUNTED_FIELDS = ("contents", "system_instruction", "tools", "generation_config")
VERTEX_TIERS = {"ON_DEMAND": "standard", "ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}


@lru_cache(maxsize=256)
def snake(name: str) -> str:
    return re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def get(holder: Any, name: str) -> Any:
    """The field with this camel-case name, however it is spelled."""
    fields = obj(holder)
    found = fields.get(name)
    return fields.get(snake(name)) if found is None else found


def spelling(holder: Json, name: str) -> str:
    """The name under which to write a field, so that the body does not have it in both cases."""
    return snake(name) if snake(name) in holder else name


class GoogleFormat(Format):
    def model(self, request: Request) -> str:
        return request.path.rpartition(":")[0].rpartition("/")[2]


class GoogleMeter(Meter):
    preamble_tokens = 64
    tool_prompt_tokens = 512
    image_tokens = 8_000  # 258 for each tile of an image that is at most 3,072 pixels a side
    prompted_fields = ("tools",)

    def head_field(self, name: str, value: Any) -> int:
        if snake(name) in ("cached_content", "continuation_token"):
            return self.stored("video")  # a cache can hold any kind of media
        weight = super().head_field(name, value)
        if name != "tools":
            return weight
        computer = any(
            get(tool, "computerUse") is not None or tool.get("type") == "computer_use"
            for tool in objects(value)
        )
        return weight + computer * COMPUTER_TOOL_TOKENS

    def remote(self, media_type: str, uri: Any) -> int:
        kind = media_type.partition("/")[0] or "video"
        # A file that was uploaded to the API cannot change.
        return self.stored(kind) if "/v1beta/files/" in label(uri) else self.linked(kind, uri)


def bound_output_modalities(demand: Demand, asked: Any) -> None:
    """If the request asks for no modality, the model's name shows what it will make."""
    wanted = " ".join(map(label, listed(asked))).lower() or demand["model"].replace("tts", "audio")
    for kind in MODALITIES:
        if kind in wanted:
            add_units(demand, {f"output_{kind}_tokens": ANY_SHARE})


class UsageFields(NamedTuple):
    """What one of Google's APIs calls each count, and the list that splits it by modality."""

    prompt: tuple[str, str]
    tool_prompt: tuple[str, str]
    cached: tuple[str, str]
    answer: tuple[str, str]
    thoughts: str  # this count has no such list
    split_count: str  # the count in each entry of a list

    def read(self, report: Json) -> Usage:
        thoughts = count(report.get(self.thoughts))
        usage = tokens_used(
            count(report[self.prompt[0]], required=True) + count(report.get(self.tool_prompt[0])),
            count(report.get(self.answer[0])) + thoughts,
            reasoning=thoughts,
            cache_read=count(report.get(self.cached[0])),
        )
        for _, split in (self.prompt, self.tool_prompt):
            add_modalities(usage, "input_{}_tokens", report.get(split), self.split_count)
        add_modalities(usage, "cache_{}_read_tokens", report.get(self.cached[1]), self.split_count)
        add_modalities(usage, "output_{}_tokens", report.get(self.answer[1]), self.split_count)
        return usage


def add_modalities(usage: Usage, unit: str, details: Any, count_field: str) -> None:
    """`unit` has a place for the modality, as in `input_{}_tokens`."""
    for entry in objects(details):
        if (kind := label(entry.get("modality")).lower()) in MODALITIES:
            add_units(usage, {unit.format(kind): count(entry.get(count_field))})


USAGE = UsageFields(
    prompt=("promptTokenCount", "promptTokensDetails"),
    tool_prompt=("toolUsePromptTokenCount", "toolUsePromptTokensDetails"),
    cached=("cachedContentTokenCount", "cacheTokensDetails"),
    answer=("candidatesTokenCount", "candidatesTokensDetails"),
    thoughts="thoughtsTokenCount",
    split_count="tokenCount",
)


class ContentMeter(GoogleMeter):
    content_fields = ("systemInstruction", "system_instruction")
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
                call = obj(get(part, "functionCall"))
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
        if self.request.model.startswith(("gemini-1", "gemini-2")):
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
        contents, resolution = listed(body.get("contents")), label(get(config, "mediaResolution"))
        prompt = request.start_prompt(ContentMeter(body), contents, variant=resolution)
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
        tools = listed(request.body.get("tools"))
        functions = [each for tool in tools for each in listed(get(tool, "functionDeclarations"))]
        # Google supplies the actions of its computer tool, so the request does not name them.
        has_computer = any(get(tool, "computerUse") is not None for tool in tools)
        return [label(get(each, "name")) for each in functions] + [UNLISTED_TOOLS] * has_computer

    def _forced_choices(self, request: Request) -> list[Any]:
        config = get(get(request.body, "toolConfig"), "functionCallingConfig")
        if label(get(config, "mode")).upper() != "ANY":
            return []
        return listed(get(config, "allowedFunctionNames")) or self.offered_tools(request)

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
