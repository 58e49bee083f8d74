"""Chat, legacy text completions and embeddings, on OpenAI, Azure and the many compatible hosts."""

from typing import Any

from outlay.billing import ANY_SHARE, Demand
from outlay.formats.amounts import add_options, add_units, set_output_limit, tokens_used
from outlay.formats.base import ESCAPE_MARKER, UNLISTED_TOOLS, Reply, Request, ToolCall, hosted_tool
from outlay.formats.bounds.meter import data_bytes, text_bytes
from outlay.formats.fields import Json, count, label, limit, listed, obj, objects, repeats
from outlay.formats.openai import hosts
from outlay.formats.openai.chat_calls import StreamedCalls, calls_in, listed_tools, tool_name
from outlay.formats.openai.common import OpenAIFormat, OpenAIMeter, read_usage

CLIENT_TOOLS = ("function", "custom")
MAX_FALLBACKS = 15
_REASONING_FIELDS = frozenset({"reasoning", "reasoning_content", "reasoning_details"})
DEFAULT_OUTPUT_LIMIT = 16  # OpenAI's, for text completions; other hosts have their own, or none
SPECIAL_TOKENS = 16  # the marks that a tokenizer puts around a text


class ChatMeter(OpenAIMeter):
    prompted_fields = ("tools", "functions", "response_format")
    settings = OpenAIMeter.settings | {
        *("messages", "n", "seed", "stop", "prediction"),
        *hosts.LIMIT_FIELDS,
    }

    def block(self, block: Json) -> int:
        if "role" in block:
            weight = self.fields(block)
            # Most messages have only a role and content, and need no further look.
            return weight if len(block) == 2 else self._message(block, weight)
        match block.get("type"):
            case "image_url":
                image = block.get("image_url")
                weight = self.image(obj(image).get("url", image))
            case "input_audio":
                weight = self.audio(block["input_audio"])
            case "file":
                weight = self.file(obj(block.get("file")))
            case "video_url" | "audio_url" | "document_url" as kind:
                weight = self.linked(kind.removesuffix("_url"), obj(block.get(kind)).get("url"))
            case "image" | "document" | "video" | "input_video":
                weight = self.changing()
            case _:
                return self.fields(block)
        self.mark_cache(block)
        return weight

    def _message(self, message: Json, weight: int) -> int:
        if not _REASONING_FIELDS.isdisjoint(message):
            self.reasoning(weight)
        return weight + (self.stored("audio") if message.get("audio") else 0)


class ChoicesReply(Reply):
    """A reply with `choices`, to a chat or a legacy completion."""

    # Nearly every chunk has `"usage": null` and `"finish_reason": null`.
    markers = (b"prompt_tokens", b'"finish_reason":"', b'"finish_reason": "')
    tool_markers = (b'"name"', b'"arguments"', ESCAPE_MARKER)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._streamed = StreamedCalls(request.body)

    def hides(self, event: Any) -> bool:
        has_only_usage = bool(obj(event).get("usage")) and not event.get("choices")
        return has_only_usage and _must_ask_for_usage(self.request)

    def has_text(self, event: Json) -> bool:
        choices = objects(event.get("choices"))
        return any(each.get("text") or obj(each.get("delta")).get("content") for each in choices)

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        for choice in self._read_choices(body):
            calls += calls_in(obj(choice.get("message")))
        self._read_usage(body, body["usage"])

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        choices = self._read_choices(event)
        for position, choice in enumerate(choices):
            calls += self._streamed.read(choice, position)
        report = event.get("usage") or obj(event.get("x_groq")).get("usage")
        if not report and choices:
            report = choices[0].get("usage")
        # Some hosts put a running total in every chunk.
        ended = len(self.finish_reasons) >= repeats(self.request.body.get("n"))
        if report and (ended or not choices):
            self._read_usage(event, report)
        elif report:
            self.usage = None

    def _read_choices(self, body: Json) -> list[Json]:
        self._identify(body.get("id"), body.get("model"))
        choices = objects(body.get("choices"))
        for choice in choices:
            self._finish(choice.get("finish_reason"), "length")
        return choices

    def _read_usage(self, body: Json, report: Json) -> None:
        usage = read_usage(report, "prompt_tokens", "completion_tokens", self.request.cache_ttl)
        add_options(usage, service_tier=body.get("service_tier"))
        searches = count(obj(report.get("server_tool_use")).get("web_search_requests"))
        if searches := searches or int(_searches_web(self.request.body)):
            add_units(usage, {"web_searches": searches})
        self._bill(usage)


class ChoicesFormat(OpenAIFormat):
    reply_type = ChoicesReply

    def prepare(self, request: Request) -> Json:
        if not _must_ask_for_usage(request):
            return request.body
        options = {**obj(request.body.get("stream_options")), "include_usage": True}
        return {**request.body, "stream_options": options}


class Chat(ChoicesFormat):
    operation = "chat"

    def is_model_call(self, request: Request) -> bool:
        return "messages" in request.body  # a server with one model needs no name for it

    def _bound(self, request: Request, demand: Demand) -> None:
        body, model = request.body, demand["model"]
        prompt = request.start_prompt(ChatMeter(request), listed(body.get("messages")))
        searches = _searches_web(body)
        fallbacks = listed(body.get("models"))
        # A router may pick another model next time, which counts the same text differently.
        routed = fallbacks or model.endswith(("/auto", "-router"))
        prompt.is_exact = not (searches or routed or body.get("data_sources"))
        self._fill_input(request, prompt, demand)
        if searches or body.get("data_sources"):
            demand["hidden_input"] = True
            add_units(demand, {"web_searches": int(searches)})
        if (candidates := repeats(body.get("n"))) > 1:
            demand["candidates"] = candidates
        for kind in listed(body.get("modalities")):
            if kind in ("audio", "image"):
                add_units(demand, {f"output_{kind}_tokens": ANY_SHARE})
        self._bound_output(request, demand)
        for tool in objects(body.get("tools")):
            if tool.get("type", "function") not in CLIENT_TOOLS:
                demand["unbounded"] = hosted_tool(tool["type"])
        if "compound" in model and "groq" in model + request.host:
            demand["unbounded"] = hosted_tool(f"loop of {model}")
        if len(fallbacks) > MAX_FALLBACKS:
            demand["unbounded"] = f"more than {MAX_FALLBACKS} fallback models"
        elif fallbacks:
            others: list[Demand] = [{**demand, "model": label(name)} for name in fallbacks]
            demand["model"] = model or others.pop(0)["model"]
            demand["others"] = others

    def _bound_output(self, request: Request, demand: Demand) -> None:
        body = request.body
        if "grok" in demand["model"]:
            return  # Grok's limit does not cover reasoning, so it bounds nothing
        asked = max([limit(body.get(name)) or 0 for name in hosts.limit_fields(request)]) or None
        if prediction := body.get("prediction"):
            # Rejected predictions are billed as output, and the API takes no limit with them.
            rejected = data_bytes(prediction)
            demand["others"] = [{**demand, "input_tokens": 0, "output_limit": rejected}]
        set_output_limit(demand, asked, None if prediction else hosts.lowest_limit(request))

    def with_output_limit(self, body: Json, tokens: int, request: Request) -> Json:
        names = [name for name in hosts.limit_fields(request) if body.get(name) is not None]
        names = names or [hosts.limit_field_to_add(request)]
        return {**body, **{name: min(tokens, limit(body.get(name)) or tokens) for name in names}}

    def offered_tools(self, request: Request) -> list[str]:
        body = request.body
        has_preset = "preset" in body or "@preset/" in request.model  # which OpenRouter keeps
        return listed_tools(body) + [UNLISTED_TOOLS] * has_preset

    def _forced_choices(self, request: Request) -> list[Any]:
        body = request.body
        match body.get("tool_choice") or body.get("function_call"):
            case "required" | "any":  # the second is Mistral's word
                return [tool_name(tool) for tool in body["tools"]]
            case {"allowed_tools": {"mode": "required", "tools": tools}}:
                return [tool_name(tool) for tool in tools]
            case dict(choice):
                return [tool_name(choice)]
        return []


class Completions(ChoicesFormat):
    operation = "text_completion"
    limit_field = "max_tokens"

    def _bound(self, request: Request, demand: Demand) -> None:
        body = request.body
        prompts = _text_bounds(body.get("prompt") or "")
        demand["input_tokens"] = max(prompts) + sum(_text_bounds(body.get("suffix")))
        demand["passes"] = repeats(len(prompts))
        demand["candidates"] = max(repeats(body.get("n")), repeats(body.get("best_of")))
        asked = limit(body.get("max_tokens"))
        if "max_tokens" not in body and hosts.is_openai_itself(request):
            asked = DEFAULT_OUTPUT_LIMIT
        set_output_limit(demand, asked, hosts.lowest_limit(request))


class EmbeddingsReply(Reply):
    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        self._identify(None, body.get("model"))
        report = body["usage"]
        self._bill(tokens_used(count(report.get("prompt_tokens") or report["total_tokens"]), 0))


class Embeddings(OpenAIFormat):
    operation = "embeddings"
    reply_type = EmbeddingsReply

    def _bound(self, request: Request, demand: Demand) -> None:
        demand["input_tokens"] = sum(_text_bounds(request.body.get("input")))
        demand["output_limit"] = 0


def _must_ask_for_usage(request: Request) -> bool:
    """Whether the request is for a stream that reports usage only if Outlay asks."""
    body = obj(request.body)
    if not body.get("stream") or obj(body.get("stream_options")).get("include_usage"):
        return False
    return hosts.takes_stream_options(request)


def _searches_web(body: Json) -> bool:
    """Whether the host searches the web, once, before the model answers."""
    model = label(body.get("model"))
    if body.get("web_search_options") is not None or "-search-" in model or ":online" in model:
        return True
    return "plugins" in body and any(item.get("id") == "web" for item in objects(body["plugins"]))


def _text_bounds(given: Any) -> list[int]:
    """A bound for each text in a field that takes one or many, as strings or lists of tokens."""
    texts = listed(given)
    if texts and isinstance(texts[0], int):
        texts = [texts]
    if any(isinstance(text, dict) for text in texts):
        raise TypeError("not text")
    return [
        SPECIAL_TOKENS + (text_bytes(text) if isinstance(text, str) else len(text))
        for text in texts
    ]
