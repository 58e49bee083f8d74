"""Anthropic's Messages API, direct or through Vertex AI and Bedrock."""

from typing import Any

from outlay.billing import Demand, Usage
from outlay.formats.amounts import add_options, add_units, by_ttl, set_output_limit, tokens_used
from outlay.formats.base import (
    ESCAPE_MARKER,
    UNLISTED_TOOLS,
    Format,
    Reply,
    Request,
    ToolCall,
    hosted_tool,
)
from outlay.formats.bounds.meter import UNKNOWN, Meter, data_bytes
from outlay.formats.bounds.prompts import Prompt, snapshot
from outlay.formats.fields import Json, count, label, limit, listed, obj, objects, pick, repeats

# Tools by the start of their type: those that the client runs, and hosted ones with `max_uses`.
CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_", "wait_")
LIMITABLE_TOOLS = ("web_search_", "web_fetch_", "advisor_")
HOSTED_TOOLS = (*LIMITABLE_TOOLS, "code_execution_", "tool_search_", "mcp_")
DEFINED_TOOL_TOKENS = 2_500  # a tool whose definition Anthropic supplies
DEFINED_TOOLSET_TOKENS = 12_000
SUMMARY_PROMPT_TOKENS = 1_024
DEFAULT_COMPACTION_TRIGGER = 150_000
MAX_FALLBACKS = 7
MAX_ITERATIONS = 1024
COUNTED_FIELDS = (
    *("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config"),
    *("output_format", "resumption"),
)
# These fields of a tool are enough to bound it, and to know who runs it.
_KEPT_FIELDS = ("type", "name", "max_uses", "model", "max_tokens", "caching")


class MessagesMeter(Meter):
    preamble_tokens = 64
    tool_prompt_tokens = 1_024
    image_tokens = 6_000
    content_fields = ("system",)
    prompted_fields = ("tools", "output_config", "output_format", "compaction")
    settings = frozenset(
        {"model", "messages", "max_tokens", "stream", "temperature", "top_p", "top_k", "thread"}
        | {"metadata", "stop_sequences", "service_tier", "inference_geo", "anthropic_version"}
    )

    def head_field(self, name: str, value: Any) -> int:
        weight = super().head_field(name, value)
        if name == "tools":
            return weight + sum(map(_definition_tokens, objects(value)))
        return weight + 64 * (name == "thinking")

    def block(self, block: Json) -> int:
        match block.get("type"):
            case None | "text" | "tool_result":
                return self.fields(block)
            case "tool_use" | "server_tool_use" | "mcp_tool_use":
                return self.fields(block, "input")
            case "thinking" | "redacted_thinking":
                # The signature is the whole of the thinking, encrypted.
                return self.reasoning(self.fields(block))
            case "image" | "document" | "search_result" as kind:
                rest = {name: value for name, value in block.items() if name != "source"}
                weight = self.fields(rest) + self._source(kind, block.get("source"))
                return self.with_citations(block, weight)
            case "tool_reference":
                name = block.get("tool_name", block.get("name"))
                return self.fields(block) + self._tool_reference(name)
            case "compaction":
                return self.summary(block)
            case "container_upload":
                return self.stored()
        return self.fields(block)

    def _source(self, kind: str, source: Any) -> int:
        match obj(source).get("type"):
            case "base64":
                media_type = "image/" if kind == "image" else label(source.get("media_type"))
                return self.inline(media_type, source.get("data", ""))
            case "url":
                return self.linked(kind, source.get("url"))
            case "file":
                return self.stored(kind)
        return self.weigh(source)

    def _tool_reference(self, name: Any) -> int:
        """A reference loads a tool's definition. If that was deferred, no bill has included it."""
        tools = [tool for tool in objects(self.body.get("tools")) if tool.get("name") == name]
        weight = sum(data_bytes(tool) + _definition_tokens(tool) for tool in tools)
        return self.reasoning(weight + 128) if tools else UNKNOWN


class MessagesReply(Reply):
    markers = (b"message_start", b"message_delta", b"message_stop")
    tool_markers = (b'"tool_use"', ESCAPE_MARKER)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._report: Json = {}
        self._has_output_count = False

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        calls += ToolCall.all_in(objects(body.get("content")), "tool_use")
        self._begin(body)
        self._finish(body.get("stop_reason"), "max_tokens")
        self._bill_report()

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        # The type is no guide here, since the SDK takes a missing one from the event's name.
        blocks = [event.get("content_block"), *listed(obj(event.get("message")).get("content"))]
        calls += ToolCall.all_in(objects(blocks), "tool_use")
        match event.get("type"):
            case "message_start":
                self._begin(event["message"])
            case "message_delta":
                self._finish(obj(event.get("delta")).get("stop_reason"), "max_tokens")
                # The counts are running totals, and null means unchanged.
                totals = {k: v for k, v in obj(event.get("usage")).items() if v is not None}
                self._report |= totals
                self._has_output_count |= "output_tokens" in totals
                if self.finish_reasons and self._has_output_count:
                    self._bill_report()
            case "message_stop" if self._has_output_count and self.usage is None:
                self._bill_report()

    def _begin(self, message: Json) -> None:
        self._identify(message.get("id"), message.get("model"))
        if self.id and self.request.body.get("thread"):
            _remember_thread(self.id, self.request)
        self._report = dict(obj(message.get("usage")))

    def _bill_report(self) -> None:
        report = self._report
        usage, separate = self._usage_of(report), objects(report.get("iterations"))
        if any(entry.get("type") == "fallback_message" for entry in separate):
            usage, separate = self._after_fallback(usage, separate)
        else:  # the top-level counts already include the iterations of type "message"
            separate = [entry for entry in separate if entry.get("type") != "message"]
        if len(separate) > MAX_ITERATIONS:
            raise ValueError("too many iterations")
        if separate:
            usage["others"] = [self._usage_of(entry) for entry in separate]
        for part in (usage, *usage.get("others", ())):
            add_options(part, service_tier=report.get("service_tier"))
            add_options(part, region=report.get("inference_geo"))
        add_options(usage, speed=report.get("speed"))
        searches = obj(report.get("server_tool_use")).get("web_search_requests")
        add_units(usage, {"web_searches": count(searches)})
        self._bill(usage, is_stored=bool(self.request.body.get("thread")))

    def _after_fallback(self, top: Usage, entries: list[Json]) -> tuple[Usage, list[Json]]:
        """The main usage, and the entries that are billed separately, when a fallback answered.

        Each attempt is billed at its own model, unless the attempts add up to less than `top`.
        """
        attempts = [e for e in entries if e.get("type") in ("message", "fallback_message")]
        if sum(self._usage_of(entry)["input_tokens"] for entry in attempts) < top["input_tokens"]:
            return top, [entry for entry in entries if entry.get("type") != "fallback_message"]
        asked = {"model": self.request.body.get("model")}
        rest = [e if e.get("model") else e | asked for e in entries if e is not attempts[-1]]
        return self._usage_of(attempts[-1]), rest

    def _usage_of(self, report: Json) -> Usage:
        split = obj(report.get("cache_creation"))
        writes = by_ttl(
            count(report.get("cache_creation_input_tokens")),
            {ttl: count(split.get(f"ephemeral_{ttl}_input_tokens")) for ttl in ("5m", "1h")},
            self.request.cache_ttl or "5m",
        )
        read = count(report.get("cache_read_input_tokens"))
        usage = tokens_used(
            count(report["input_tokens"], required=True) + read + sum(writes.values()),
            count(report["output_tokens"], required=True),
            reasoning=count(obj(report.get("output_tokens_details")).get("thinking_tokens")),
            cache_read=read,
            cache_writes=writes,
        )
        if model := label(report.get("model")):
            usage["model"] = model
        return usage


class Messages(Format):
    operation = "chat"
    reply_type = MessagesReply
    limit_field = "max_tokens"
    count_field = "input_tokens"

    def model(self, request: Request) -> str:
        if "/models/" in request.path:  # Vertex AI
            return request.path.rpartition("/models/")[2].rpartition(":")[0]
        return super().model(request)

    def _bound(self, request: Request, demand: Demand) -> None:
        body = request.body
        beta = request.headers.get("anthropic-beta")
        messages = listed(body.get("messages"))
        prompt = request.start_prompt(MessagesMeter(body), messages, _previous_id(body), beta)
        hosted = [tool for tool in _tools_of(request) if not _runs_on_client(tool)]
        edits = objects(obj(body.get("context_management")).get("edits"))
        compacts = _may_compact(edits, UNKNOWN if hosted else prompt.bound)
        # What is cleared from one request may be billed in the next.
        clears = any(not label(edit.get("type")).startswith("compact") for edit in edits)
        rewritten = compacts or clears or body.get("compaction")
        prompt.is_exact = not (hosted or rewritten or body.get("mcp_servers"))
        prompt.fill(demand)
        add_options(
            demand,
            service_tier=body.get("service_tier"),
            speed=body.get("speed"),
            region=body.get("inference_geo"),
        )
        if body.get("max_tokens") == 0:  # it only fills the cache
            set_output_limit(demand, 1, None)
        else:
            set_output_limit(demand, limit(body.get("max_tokens")), lowest_limit(body))
        if hosted:
            _bound_hosted_tools(hosted, demand)
        if body.get("mcp_servers"):
            demand["unbounded"] = hosted_tool("mcp_servers")
        if compacts:
            demand["passes"] = repeats(2 * demand.get("passes", 1))
            demand["input_tokens"] += SUMMARY_PROMPT_TOKENS
        if fallbacks := body.get("fallbacks"):
            prompt.is_exact = False
            _bound_fallbacks(fallbacks, prompt, demand)

    def offered_tools(self, request: Request) -> list[str]:
        # A toolset does not list its members, and a tool of an unknown type may be the client's.
        return [
            label(tool.get("name")) or UNLISTED_TOOLS
            for tool in _tools_of(request)
            if not label(tool.get("type")).startswith(HOSTED_TOOLS)
        ]

    def _forced_choices(self, request: Request) -> list[Any]:
        match request.body.get("tool_choice"):
            case {"type": "tool", "name": name}:
                return [name]
            case {"type": "any"} if not request.body.get("mcp_servers"):
                return [tool.get("name") for tool in _tools_of(request)]
        return []

    def _count_request(self, request: Request) -> tuple[str, Json] | None:
        if request.body.get("thread"):
            return None
        counted = pick(request.body, COUNTED_FIELDS)
        if "/models/" not in request.path:
            return f"{request.path}/count_tokens", counted
        path = f"{request.path.rpartition('/models/')[0]}/models/count-tokens:rawPredict"
        return path, {**counted, "model": self.model(request)}


def lowest_limit(fields: Json) -> int:
    """`max_tokens` must be above the thinking budget."""
    return (limit(obj(fields.get("thinking")).get("budget_tokens")) or 0) + 1


def _runs_on_client(tool: Json) -> bool:
    return (label(tool.get("type")) or "custom").startswith(CLIENT_TOOLS)


def _definition_tokens(tool: Json) -> int:
    kind = label(tool.get("type"))
    if kind in ("", "custom"):
        return 0
    return DEFINED_TOOLSET_TOKENS if "toolset" in kind else DEFINED_TOOL_TOKENS


def _may_compact(edits: list[Json], input_bound: int) -> bool:
    return any(
        input_bound >= (limit(obj(edit.get("trigger")).get("value")) or DEFAULT_COMPACTION_TRIGGER)
        for edit in edits
        if label(edit.get("type")).startswith("compact")
    )


def _bound_hosted_tools(tools: list[Json], demand: Demand) -> None:
    # There is a pass for each use, one for a use that is refused at the limit, and one to answer.
    passes = 2
    for tool in tools:
        kind, uses = label(tool.get("type")), limit(tool.get("max_uses"))
        if not kind.startswith(LIMITABLE_TOOLS):
            demand["unbounded"] = hosted_tool(kind)
        elif uses is None:
            demand.setdefault("unbounded", hosted_tool(kind, "set max_uses on it"))
        else:
            passes += uses
            if kind.startswith("web_search_"):
                add_units(demand, {"web_searches": uses})
            elif kind.startswith("advisor_"):
                demand["others"] = [_advisor(tool, demand)]
    demand["passes"] = repeats(passes)
    demand["hidden_input"] = True
    # Results may be cached between passes.
    demand.setdefault("options", {}).setdefault("cache_ttl", "5m")


def _advisor(tool: Json, demand: Demand) -> Demand:
    advisor: Demand = {
        "provider": demand["provider"],
        "host": demand["host"],
        "model": label(tool.get("model")),
        "input_tokens": demand["input_tokens"],
        "hidden_input": True,
        "passes": repeats(tool["max_uses"]),
    }
    set_output_limit(advisor, limit(tool.get("max_tokens")), None)
    add_options(advisor, region=demand.get("options", {}).get("region"))
    if caching := tool.get("caching"):
        add_options(advisor, cache_ttl=obj(caching).get("ttl") or "5m")
    return advisor


def _bound_fallbacks(fallbacks: Any, prompt: Prompt, demand: Demand) -> None:
    if not isinstance(fallbacks, list) or len(fallbacks) > MAX_FALLBACKS:
        demand["unbounded"] = f"`fallbacks` (name its models, {MAX_FALLBACKS} at most)"
        return
    others = demand.pop("others", [])
    attempts = []
    for fallback in fallbacks:
        attempt = demand.copy()
        attempt["model"] = label(fallback["model"])
        attempt["options"] = dict(demand.get("options", {}))
        add_options(attempt, speed=fallback.get("speed"))
        # The fallback has its own tokenizer, and may read what the declined attempt wrote.
        attempt["input_tokens"] = prompt.size_bound % UNKNOWN + demand.get("output_limit", 0)
        attempt["hidden_input"] = demand.get("hidden_input", False) or prompt.size_bound >= UNKNOWN
        set_output_limit(attempt, limit(fallback.get("max_tokens")), None)
        attempts.append(attempt)
    demand["others"] = others * (1 + len(attempts)) + attempts
    # A fallback with no limit of its own shares the request's.
    if "lowest_output_limit" in demand:
        lowest = max(demand["lowest_output_limit"], *map(lowest_limit, fallbacks))
        set_output_limit(demand, demand.get("output_limit"), lowest)


def _previous_id(body: Json) -> str:
    return label(obj(body.get("thread")).get("previous_message_id"))


def _tools_of(request: Request) -> list[Json]:
    """The tools that the model has. Only the first request of a thread lists them."""
    if previous_id := _previous_id(request.body):
        kept = request.memory.thread_tools.get(previous_id)
        tools = [{"name": UNLISTED_TOOLS}] if kept is None else kept
    else:
        tools = objects(request.body.get("tools"))
    return tools + _inline_tools(request)


def _inline_tools(request: Request) -> list[Json]:
    """The tools that its messages define. That takes a beta, so most requests need no search."""
    betas = [request.headers.get("anthropic-beta"), *listed(request.body.get("anthropic_beta"))]
    if not any(isinstance(beta, str) and "inline-tools" in beta for beta in betas):
        return []
    return [
        definition
        for message in objects(request.body.get("messages"))
        for block in objects(message.get("content"))
        if (definition := obj(obj(block.get("tool")).get("definition")))
    ]


def _remember_thread(reply_id: str, request: Request) -> None:
    tools = [snapshot(pick(tool, _KEPT_FIELDS)) for tool in _tools_of(request)]
    request.memory.thread_tools.put(reply_id, tools, 8 * data_bytes(tools))
