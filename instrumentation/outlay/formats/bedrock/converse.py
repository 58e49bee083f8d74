"""Bedrock's Converse and ConverseStream, whose shape Nova also takes in InvokeModel."""

from typing import Any

from outlay.billing import Demand, Usage
from outlay.formats.amounts import add_options, by_ttl, set_output_limit, tokens_used
from outlay.formats.anthropic.messages import DEFINED_TOOLSET_TOKENS, lowest_limit
from outlay.formats.base import (
    ESCAPE_MARKER,
    UNLISTED_TOOLS,
    Format,
    Reply,
    Request,
    ToolCall,
    hosted_tool,
)
from outlay.formats.bounds.meter import Meter, data_bytes
from outlay.formats.fields import Json, count, label, limit, listed, obj, objects, pick

COUNTED_FIELDS = ("messages", "system", "toolConfig", "additionalModelRequestFields")
MEDIA = {"image": "image", "audio": "audio", "video": "video", "document": "text"}


class ConverseMeter(Meter):
    preamble_tokens = 128
    tool_prompt_tokens = 1_536
    image_tokens = 16_000  # the models of many vendors are behind this API
    content_fields = ("system",)
    prompted_fields = ("toolConfig", "outputConfig")
    settings = frozenset(
        {"messages", "inferenceConfig", "requestMetadata", "serviceTier", "performanceConfig"}
        | {"additionalModelResponseFieldPaths", "schemaVersion"}
    )

    def head_field(self, name: str, value: Any) -> int:
        weight = super().head_field(name, value)
        if name == "toolConfig":
            for tool in objects(value.get("tools")):
                self.mark_cache(tool)
        elif name == "additionalModelRequestFields":
            self.mark_cache(value)
            defined = len(_defined_tools(self.body))
            weight += self.preamble_tokens + defined * DEFINED_TOOLSET_TOKENS
        return weight

    def block(self, block: Json) -> int:
        if len(block) != 1:
            return self.fields(block)
        ((name, value),) = block.items()
        match name:
            case "toolUse":
                return 32 + self.fields(value, "input")
            case "json":
                return 8 + data_bytes(value)
            case "reasoningContent":
                return self.reasoning(self.weigh(value))
            case "toolAddition":
                return self.head_field("toolConfig", self.body.get("toolConfig", {}))
            case _ if name in MEDIA:
                return self._media(MEDIA[name], value)
        return self.fields(block)

    def _media(self, kind: str, media: Json) -> int:
        source = media["source"]
        if "bytes" in source:
            weight = self.inline(f"{kind}/{label(media.get('format'))}", source["bytes"])
        elif "s3Location" in source:
            weight = self.linked(kind, None)
        else:
            weight = self.weigh(source)
        weight += 64 + self.weigh([media.get("name"), media.get("context")])
        return self.with_citations(media, weight)


class ConverseReply(Reply):
    # These are fields of the payload, since an event's type is not in its JSON.
    markers = (b'"usage"', b"stopReason")
    tool_markers = (b'"name"', ESCAPE_MARKER)

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        calls += _tool_calls(objects(obj(obj(body.get("output")).get("message")).get("content")))
        self._finish(body.get("stopReason"), "max_tokens")
        self._read_usage(body)

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        if start := event.get("contentBlockStart"):
            calls += _tool_calls([obj(start.get("start"))])
        elif stop := event.get("messageStop"):
            self._finish(stop.get("stopReason"), "max_tokens")
        elif metadata := event.get("metadata"):
            self._read_usage(metadata)

    def _read_usage(self, holder: Json) -> None:
        report = holder["usage"]
        read = count(report.get("cacheReadInputTokens") or report.get("cacheReadInputTokenCount"))
        written = report.get("cacheWriteInputTokens") or report.get("cacheWriteInputTokenCount")
        split: dict[str, int] = {}
        for entry in objects(report.get("cacheDetails")):
            ttl = "1h" if entry.get("ttl") == "1h" else "5m"
            split[ttl] = split.get(ttl, 0) + count(entry.get("inputTokens"))
        writes = by_ttl(count(written), split, self.request.cache_ttl or "5m")
        usage = tokens_used(
            count(report["inputTokens"], required=True) + read + sum(writes.values()),
            count(report["outputTokens"], required=True),
            cache_read=read,
            cache_writes=writes,
        )
        _add_price_options(usage, holder)
        router = obj(obj(holder.get("trace")).get("promptRouter"))
        self._identify(None, router.get("invokedModelId"))
        self._bill(usage)


class BedrockFormat(Format):
    operation = "chat"
    count_field = "inputTokens"

    def model(self, request: Request) -> str:
        """The model may be an ARN, with slashes of its own."""
        return request.path.partition("/model/")[2].rpartition("/")[0]


class Converse(BedrockFormat):
    reply_type = ConverseReply

    def _bound(self, request: Request, demand: Demand) -> None:
        body, model = request.body, demand["model"]
        prompt = request.start_prompt(ConverseMeter(body), listed(body.get("messages")))
        extra = obj(body.get("additionalModelRequestFields"))
        for tool in objects(obj(body.get("toolConfig")).get("tools")):
            if hosted := tool.get("systemTool"):
                demand["unbounded"] = hosted_tool(hosted.get("name"))
        managed = ":prompt/" in model  # Bedrock keeps a managed prompt's text and output limit
        routed = "prompt-router" in model
        edited = extra.get("context_management")
        prompt.is_exact = not ("unbounded" in demand or managed or routed or edited)
        prompt.fill(demand)
        if managed:
            demand["hidden_input"] = True
        if edited:
            demand["passes"] = 2  # the conversation may be summarised first
        config = obj(body.get("inferenceConfig"))
        # Nova's deepest reasoning takes no limit, and a vendor's own field would override ours.
        deep = obj(extra.get("reasoningConfig")).get("maxReasoningEffort") == "high"
        fixed = managed or deep or "max_tokens" in extra
        asked = limit(extra.get("max_tokens") or config.get(_limit_field(config)))
        thinking = {"thinking": extra.get("thinking") or extra.get("reasoning_config")}
        set_output_limit(demand, asked, None if fixed else lowest_limit(thinking))
        _add_price_options(demand, body)

    def with_output_limit(self, body: Json, tokens: int, request: Request) -> Json:
        config = obj(body.get("inferenceConfig"))
        return {**body, "inferenceConfig": {**config, _limit_field(config): tokens}}

    def offered_tools(self, request: Request) -> list[str]:
        body = request.body
        is_managed = ":prompt/" in request.model or "promptVariables" in body
        if is_managed or body.keys().isdisjoint({"messages", "toolConfig"}):
            return [UNLISTED_TOOLS]  # Bedrock keeps a managed prompt's tools
        specs = [tool.get("toolSpec") for tool in objects(obj(body.get("toolConfig")).get("tools"))]
        tools = objects(specs) + _defined_tools(body)
        return [label(tool.get("name")) or UNLISTED_TOOLS for tool in tools]

    def _forced_choices(self, request: Request) -> list[Any]:
        config = request.body["toolConfig"]
        match config.get("toolChoice"):
            case {"tool": {"name": name}}:
                return [name]
            case {"any": _} if not _defined_tools(request.body):
                tools = [tool for tool in config["tools"] if "cachePoint" not in tool]
                return [obj(tool.get("toolSpec")).get("name") for tool in tools]
        return []

    def _count_request(self, request: Request) -> tuple[str, Json] | None:
        if request.body.get("outputConfig"):
            return None  # the counter does not take it
        return counter_path(request), {"input": {"converse": pick(request.body, COUNTED_FIELDS)}}


def counter_path(request: Request) -> str:
    return f"{request.path.rpartition('/')[0]}/count-tokens"


def _defined_tools(body: Json) -> list[Json]:
    """The tools that Anthropic defines for the client to run."""
    return objects(obj(body.get("additionalModelRequestFields")).get("tools"))


def _limit_field(config: Json) -> str:
    return "max_new_tokens" if "max_new_tokens" in config else "maxTokens"


def _add_price_options(target: Demand | Usage, holder: Json) -> None:
    add_options(
        target,
        service_tier=obj(holder.get("serviceTier")).get("type"),
        latency=obj(holder.get("performanceConfig")).get("latency"),
    )


def _tool_calls(blocks: list[Json]) -> list[ToolCall]:
    uses = objects([block.get("toolUse") for block in blocks])
    return [
        ToolCall(label(use.get("toolUseId")), label(use.get("name")))
        for use in uses
        if use.get("type") != "server_tool_use"
    ]
