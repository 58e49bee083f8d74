"""Bedrock's InvokeModel and its stream. The body is the vendor's, and Bedrock adds its counts."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from outlay.billing import Demand, Usage
from outlay.formats.amounts import add_options, add_units, set_output_limit, tokens_used
from outlay.formats.anthropic.messages import Messages
from outlay.formats.base import MALFORMED, Format, Reply, Request, ToolCall
from outlay.formats.bedrock.converse import BedrockFormat, Converse, ConverseMeter, counter_path
from outlay.formats.bounds.meter import data_bytes
from outlay.formats.fields import Json, count, label, limit, listed, obj, objects, repeats
from outlay.formats.openai.chat import Chat
from outlay.formats.openai.chat_calls import calls_in, listed_tools

PREAMBLE_TOKENS = 256
METRICS = "amazon-bedrock-invocationMetrics"
COUNT_HEADERS = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokenCount": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokenCount": "x-amzn-bedrock-cache-write-input-token-count",
}
# Where each vendor's plain prompt has its output limit, by a part of the model's id.
LIMIT_FIELDS = {
    "amazon.titan": ("textGenerationConfig", "maxTokenCount"),
    "anthropic.": ("max_tokens_to_sample",),
    "meta.": ("max_gen_len",),
    "ai21.j2": ("maxTokens",),
    "cohere.": ("max_tokens",),
    "mistral.": ("max_tokens",),
    "deepseek.": ("max_tokens",),
}
REASON_FIELDS = ("stop_reason", "finish_reason", "completionReason")


class _Claude(BedrockFormat, Messages):
    def _count_request(self, request: Request) -> tuple[str, Json] | None:
        body = base64.b64encode(json.dumps(request.body, default=str).encode()).decode()
        return counter_path(request), {"input": {"invokeModel": {"body": body}}}


class _OpenAIChat(BedrockFormat, Chat):
    """Most other vendors' chat models take OpenAI's shape."""


class _OtherReply(Reply):
    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        calls += calls_in(body)  # of these models, only Cohere's call tools
        self._read_ending(body)

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        calls += self._sightings.see("event", calls_in(event))
        calls += self._sightings.see_all(calls_in(obj(event.get("response"))))
        self._read_ending(event)

    def _read_ending(self, body: Json) -> None:
        lists = ("results", "outputs", "generations", "choices")
        for part in (body, *(item for name in lists for item in objects(body.get(name)))):
            for name in REASON_FIELDS:
                reason = label(part.get(name)).lower()
                self._finish(reason, "max_tokens" if reason == "max_tokens" else "length")
        if images := len(listed(body.get("images") or body.get("artifacts"))):
            self._bill({**tokens_used(0, 0), "units": {"images": images}})


class _Other(BedrockFormat):
    """A request that is not a chat: a plain prompt, texts to embed, or an image to draw."""

    reply_type = _OtherReply

    def _bound(self, request: Request, demand: Demand) -> None:
        body, model = request.body, demand["model"]
        if "embed" in model:
            demand["input_tokens"] = PREAMBLE_TOKENS + data_bytes(body)
            demand["output_limit"] = 0
        elif "taskType" in body or "stability." in model:
            asked = obj(body.get("imageGenerationConfig"))
            add_units(demand, {"images": repeats(asked.get("numberOfImages"))})
            add_options(demand, quality=asked.get("quality"))
            demand["output_limit"] = 0
        elif path := self._limit_path(request):
            tools = ConverseMeter.tool_prompt_tokens if body.get("tools") else 0
            demand["input_tokens"] = PREAMBLE_TOKENS + tools + data_bytes(body)
            demand["candidates"] = repeats(body.get("num_generations") or body.get("numResults"))
            holder = obj(body.get(path[0])) if len(path) > 1 else body
            set_output_limit(demand, limit(holder.get(path[-1])))
        else:
            demand["unbounded"] = f"InvokeModel on {model[-64:]} (use Converse, if it can)"

    def with_output_limit(self, body: Json, tokens: int, request: Request) -> Json:
        name, *inner = self._limit_path(request)
        return {**body, name: {**obj(body.get(name)), inner[0]: tokens} if inner else tokens}

    def offered_tools(self, request: Request) -> list[str]:
        return listed_tools(request.body)

    def _limit_path(self, request: Request) -> tuple[str, ...]:
        model = self.model(request)
        known = [path for vendor, path in LIMIT_FIELDS.items() if vendor in model]
        return known[0] if known and "rerank" not in model else ()


_CLAUDE, _NOVA, _CHAT, _OTHER = _Claude(), Converse(), _OpenAIChat(), _Other()


class InvokeReply(Reply):
    """The vendor's usage has more detail, so Bedrock's counts serve only where it has none."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._vendor = _vendor(request.body).reply(request)
        self._counts: Usage | None = None
        self._headers: Mapping[str, str] = {}

    def read_headers(self, headers: Mapping[str, str]) -> None:
        self._headers = headers
        self._read_counts({name: headers.get(header) for name, header in COUNT_HEADERS.items()})
        self._combine()

    def read(self, body: Any) -> list[ToolCall]:
        calls = self._vendor.read(body)
        self._combine()
        return calls

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        if "chunk" in event:
            event = json.loads(base64.b64decode(event["chunk"]["bytes"]))
        calls += self._vendor.read_event(event)
        if METRICS in event:
            self._read_counts(event[METRICS])
        self._combine()

    def _read_counts(self, report: Json) -> None:
        try:
            read = count(report.get("cacheReadInputTokenCount"))
            written = count(report.get("cacheWriteInputTokenCount"))
            embeds = "embed" in self.request.model
            self._counts = tokens_used(
                count(report["inputTokenCount"], required=True) + read + written,
                0 if embeds else count(report["outputTokenCount"], required=True),
                cache_read=read,
                cache_writes={self.request.cache_ttl or "5m": written},
            )
        except MALFORMED:
            self._counts = None

    def _combine(self) -> None:
        vendor = self._vendor
        self.id, self.model, self.finish_reasons = vendor.id, vendor.model, vendor.finish_reasons
        self.hit_output_limit = vendor.hit_output_limit
        if usage := vendor.usage or self._counts:
            _add_price_options(usage, self._headers)
            self._bill(usage)


class InvokeModel(BedrockFormat):
    reply_type = InvokeReply

    def is_model_call(self, request: Request) -> bool:
        # A model's id has a dot after its vendor's name.
        return "." in self.model(request) or "messages" in request.body

    def _bound(self, request: Request, demand: Demand) -> None:
        demand.update(_vendor(request.body).demand(request))
        _add_price_options(demand, request.headers)

    def with_output_limit(self, body: Json, tokens: int, request: Request) -> Json:
        return _vendor(body).with_output_limit(body, tokens, request)

    def offered_tools(self, request: Request) -> list[str]:
        return _vendor(request.body).offered_tools(request)

    def forced_tool(self, request: Request) -> str | None:
        return _vendor(request.body).forced_tool(request)

    def _count_request(self, request: Request) -> tuple[str, Json] | None:
        return _CLAUDE.count_request(request) if _vendor(request.body) is _CLAUDE else None


def _vendor(body: Any) -> Format:
    """The format of the model's own vendor, known by the shape of the body."""
    messages = listed(obj(body).get("messages"))
    if not messages:
        return _OTHER
    if "anthropic_version" in body:
        return _CLAUDE
    blocks = objects(obj(messages[0]).get("content"))
    return _NOVA if blocks and "type" not in blocks[0] else _CHAT


def _add_price_options(target: Demand | Usage, headers: Mapping[str, str]) -> None:
    add_options(
        target,
        service_tier=headers.get("x-amzn-bedrock-service-tier"),
        latency=headers.get("x-amzn-bedrock-performanceconfig-latency"),
    )
