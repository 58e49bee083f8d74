"""OpenAI's Responses API, and the endpoints that take the same input."""

from typing import Any

from outlay.billing import Demand, Usage
from outlay.formats.amounts import add_options, add_units, set_output_limit
from outlay.formats.base import ESCAPE_MARKER, UNLISTED_TOOLS, Reply, Request, ToolCall, hosted_tool
from outlay.formats.bounds.meter import UNKNOWN
from outlay.formats.bounds.prompts import Prompt
from outlay.formats.fields import Json, count, label, limit, listed, obj, objects, pick, repeats
from outlay.formats.openai import hosts
from outlay.formats.openai.common import OpenAIFormat, OpenAIMeter, read_usage
from outlay.formats.openai.media import MAX_INPUT_IMAGES, bound_images, image_usage

DEFINED_TOOL_TOKENS = 2_500  # a tool whose definition OpenAI supplies
ITEM_FRAME_TOKENS = 32
IMAGE_TOOL_MODEL = "gpt-image-1"  # unless the tool names another
MAX_IMAGE_PROMPT_BYTES = 32_000
FUNCTION_TOOLS = ("function", "custom", "namespace")
DEFINED_CLIENT_TOOLS = ("computer", "computer_use_preview", "local_shell", "apply_patch")
COUNTED_FIELDS = (
    *("model", "input", "instructions", "conversation", "previous_response_id", "reasoning"),
    *("tools", "tool_choice", "parallel_tool_calls", "text", "truncation", "personality"),
)
# The provider replaces these items with results that it has kept, whose size is unknown.
_HOSTED_CALLS = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools", "video_read_call"),
)
# The calls to tools that OpenAI defines and the client runs, with the name of each tool.
_CLIENT_CALLS = {
    "computer_call": "computer",
    "local_shell_call": "local_shell",
    "apply_patch_call": "apply_patch",
}
_WRITTEN_BY_MODEL = ("reasoning", "message", "function_call", "custom_tool_call")


class ResponsesMeter(OpenAIMeter):
    content_fields = ("instructions", "questions")
    prompted_fields = ("tools",)
    settings = OpenAIMeter.settings | {
        *("input", "previous_response_id", "max_output_tokens", "max_tool_calls", "include"),
        *("background", "background_options", "truncation"),
    }

    def head_field(self, name: str, value: Any) -> int:
        if name in ("conversation", "prompt"):
            return self.changing()
        weight = super().head_field(name, value)
        if name == "tools":
            defined = sum(tool.get("type") not in FUNCTION_TOOLS for tool in objects(value))
            return weight + defined * DEFINED_TOOL_TOKENS
        formatted = name == "text" and obj(obj(value).get("format")).get("type", "text") != "text"
        return weight + formatted * self.tool_prompt_tokens

    def block(self, block: Json) -> int:
        match block.get("type"):
            case None if len(block) == 1 and "id" in block:
                return self._by_id(block)
            case "item_reference":
                return self._by_id(block)
            case "reasoning":
                return self._reasoning_item(block)
            case "input_image" | "computer_screenshot":
                weight = self.image(block.get("image_url"))
            case "input_file":
                weight = self.file(block)
            case "input_audio":
                weight = self.audio(block.get("input_audio", block))
            case "input_video":
                weight = self.linked("video", None)
            case "additional_tools" | "tool_search_output":
                return self.head_field("tools", block.get("tools")) + ITEM_FRAME_TOKENS
            case "compaction":
                return self.summary(block) if block.get("encrypted_content") else self.stored()
            case kind if kind in _HOSTED_CALLS:
                return self.reasoning(UNKNOWN)
            case _:
                return self.fields(block)
        self.mark_cache(block)
        return weight

    def _by_id(self, item: Json) -> int:
        """An item that the provider keeps is no longer than the reply that it came in."""
        tokens = self._memory.item_tokens.get(label(item.get("id")))
        return self.reasoning(UNKNOWN if tokens is None else tokens + ITEM_FRAME_TOKENS)

    def _reasoning_item(self, item: Json) -> int:
        tokens = self._memory.item_tokens.get(label(item.get("id")))
        if not (item.get("encrypted_content") or item.get("content")):
            return self._by_id(item)
        weight = self.fields(item)
        if tokens is not None and not item.get("content"):
            self.traits.media_bytes += weight
            weight = tokens + ITEM_FRAME_TOKENS
        return self.reasoning(weight)


class ResponsesReply(Reply):
    markers = (b'"response":',)
    tool_markers = (b'_call"', ESCAPE_MARKER)
    may_be_free = True  # a response that failed, or was cancelled in the queue, reports zeros

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        calls += _tool_calls(objects(body.get("output")))
        self._read_response(body)

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        if shown := _tool_calls([obj(event.get("item"))]):
            view = label(event.get("type"))
            calls += self._sightings.see(view, shown, self._place(event.get("sequence_number")))
            if call_id := shown[0].id:  # pydantic-ai takes calls from both kinds of event
                calls += self._sightings.see("any item", shown, place=call_id)
        elif response := event.get("response"):
            calls += self._sightings.see_all(_tool_calls(objects(response.get("output"))))
            self._read_response(response)

    def _read_response(self, response: Json) -> None:
        self._identify(response.get("id"), response.get("model"))
        status = response.get("status")
        if status in ("queued", "in_progress"):
            self.deferred = bool(response.get("background") or self.request.body.get("background"))
            return
        self.deferred = False
        reason = obj(response.get("incomplete_details")).get("reason")
        self._finish(reason or status, "max_output_tokens")
        usage = read_usage(
            response["usage"], "input_tokens", "output_tokens", self.request.cache_ttl
        )
        add_options(usage, service_tier=response.get("service_tier"))
        output = objects(response.get("output"))
        if tools := objects(response.get("tools") or self.request.body.get("tools")):
            _add_tool_use(usage, response, output, tools)
        self._bill(usage, is_stored=response.get("store") is not False)
        for item in output:
            if item.get("type") in _WRITTEN_BY_MODEL and (item_id := label(item.get("id"))):
                self.request.memory.item_tokens.put(item_id, usage["output_tokens"])


class Responses(OpenAIFormat):
    operation = "chat"
    reply_type = ResponsesReply
    limit_field = "max_output_tokens"
    count_field = "input_tokens"

    def _bound(self, request: Request, demand: Demand) -> None:
        body, prompt = request.body, _start_prompt(request)
        hosted = [tool for tool in objects(body.get("tools")) if not _runs_on_client(tool)]
        # In pro mode several workers read the prompt, and the API does not say how many.
        in_parallel = obj(body.get("reasoning")).get("mode") == "pro"
        compacts = any(
            hosted or prompt.bound >= (limit(edit.get("compact_threshold")) or 0)
            for edit in objects(body.get("context_management"))
        )
        prompt.is_exact = not (hosted or in_parallel or compacts or _asks_to_compact(body))
        self._fill_input(request, prompt, demand)
        lowest = hosts.lowest_limit(request, hosts.OPENAI_LOWEST_LIMIT)
        set_output_limit(demand, limit(body.get("max_output_tokens")), lowest)
        if hosted or in_parallel:
            demand["hidden_input"] = True
        if hosted:
            _bound_hosted_tools(hosted, limit(body.get("max_tool_calls")), demand)
        if compacts:  # each pass may be preceded by a summary, which no limit covers
            summaries = demand.copy()
            summaries.pop("output_limit", None)
            summaries.pop("others", None)
            demand.setdefault("others", []).append(summaries)
        if obj(body.get("multi_agent")).get("enabled"):
            demand["unbounded"] = "multi_agent, whose subagents take no use limit"

    def offered_tools(self, request: Request) -> list[str]:
        body = request.body
        names = _tool_names(list(filter(_runs_on_client, _listed_tools(body))))
        # A stored conversation keeps the tools that its items added. Listed tools are enough to
        # have the reply checked, unless one of them is the search that adds others.
        is_stored = body.get("previous_response_id") or body.get("conversation")
        may_keep = is_stored and (not names or "tool_search" in names)
        return names + [UNLISTED_TOOLS] * bool(may_keep or _has_stored_prompt(body))

    def _forced_choices(self, request: Request) -> list[Any]:
        body = request.body
        match body.get("tool_choice"):
            case "required" if not _has_stored_prompt(body):
                return _tool_names(_listed_tools(body))
            case {"type": "allowed_tools", "mode": mode, "tools": tools}:
                return _tool_names(tools) if mode == "required" else []
            case dict(choice) if choice["type"] != "mcp":
                return _tool_names([choice])
        return []

    def _count_request(self, request: Request) -> tuple[str, Json] | None:
        if request.body.get("prompt"):
            return None
        return f"{request.path}/input_tokens", pick(request.body, COUNTED_FIELDS)


class Compaction(Responses):
    """Summarises a conversation. It takes no output limit, and offers the model no tools."""

    operation = "compact"

    def _bound(self, request: Request, demand: Demand) -> None:
        prompt = _start_prompt(request)
        prompt.is_exact = False
        self._fill_input(request, prompt, demand)
        demand["input_tokens"] += DEFINED_TOOL_TOKENS  # the instructions for the task

    def offered_tools(self, request: Request) -> list[str]:
        return []


class Decisions(Compaction):
    """It is bounded like a compaction, with a pass over the input for each question."""

    operation = "decide"

    def _bound(self, request: Request, demand: Demand) -> None:
        super()._bound(request, demand)
        demand["passes"] = repeats(len(listed(request.body.get("questions"))))


def _start_prompt(request: Request) -> Prompt:
    body = request.body
    continues, variant = label(body.get("previous_response_id")), str(body.get("image"))
    return request.start_prompt(ResponsesMeter(request), _items(body), continues, variant)


def _items(body: Json) -> list[Any]:
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else listed(given)


def _asks_to_compact(body: Json) -> bool:
    return any(obj(item).get("type") == "compaction_trigger" for item in _items(body)[-1:])


def _has_stored_prompt(body: Json) -> bool:
    """Whether the provider keeps its instructions and tools, as Foundry does for an agent."""
    return any(map(body.get, ("prompt", "agent", "agent_reference")))


def _listed_tools(body: Json) -> list[Json]:
    tools = objects(body.get("tools"))
    for item in objects(body.get("input")):
        if item.get("type") in ("additional_tools", "tool_search_output"):
            tools += objects(item.get("tools"))
    return tools


def _tool_names(tools: list[Json]) -> list[str]:
    """A namespace stands for its members, and a tool that OpenAI defines is known by its type."""
    return [
        label(member.get("name")) or label(member.get("type")).removesuffix("_use_preview")
        for tool in tools
        for member in objects(tool.get("tools")) or [tool]
    ]


def _runs_on_client(tool: Json) -> bool:
    kind = tool.get("type")
    if kind == "shell":
        return _is_local(tool)
    return kind in FUNCTION_TOOLS + DEFINED_CLIENT_TOOLS or label(tool.get("execution")) == "client"


def _is_local(shell: Json) -> bool:
    return label(obj(shell.get("environment")).get("type")) in ("", "local")


def _bound_hosted_tools(tools: list[Json], calls: int | None, demand: Demand) -> None:
    if calls is None:
        demand["unbounded"] = hosted_tool(tools[0].get("type"), "set max_tool_calls on the request")
        return
    demand["passes"] = repeats(calls + 1)
    for tool in tools:
        kind = label(tool.get("type"))
        if kind.startswith("web_search"):
            add_units(demand, {"web_searches": calls})
        elif kind == "file_search":
            add_units(demand, {"storage_searches": calls})
        elif kind == "image_generation":
            drawing: Demand = {
                "provider": demand["provider"],
                "host": demand["host"],
                "model": label(tool.get("model")) or IMAGE_TOOL_MODEL,
                "input_tokens": 0,
                "passes": repeats(calls),
            }
            bound_images(drawing, tool, calls, MAX_IMAGE_PROMPT_BYTES, MAX_INPUT_IMAGES)
            demand["others"] = [drawing]
            if feature := drawing.pop("unbounded", None):
                demand["unbounded"] = feature
        add_units(demand, {"code_executions": _new_container_gigabytes(tool)})


def _new_container_gigabytes(tool: Json) -> int:
    """The size of the container that a tool starts, by which it is billed; 0 if it starts none."""
    container = obj(tool.get("container") or tool.get("environment"))
    if container.get("type") not in ("auto", "container_auto"):
        return 0
    return limit(label(container.get("memory_limit")).removesuffix("g")) or 1


def _tool_calls(items: list[Json]) -> list[ToolCall]:
    calls = []
    for item in items:
        kind = label(item.get("type"))
        name = _CLIENT_CALLS.get(kind)
        if kind in ("function_call", "custom_tool_call"):
            name = label(item.get("name"))
        elif kind == "shell_call" and _is_local(item):
            name = "shell"
        if name:
            calls.append(ToolCall(label(item.get("call_id")), name))
    return calls


def _add_tool_use(usage: Usage, response: Json, output: list[Json], tools: list[Json]) -> None:
    """Add the use of hosted tools, which is billed but is not in the response's usage report."""

    def calls_to(kind: str) -> list[Json]:
        return [item for item in output if item.get("type") == f"{kind}_call"]

    report = obj(response.get("tool_usage"))
    if "web_search" in report:
        searches = count(obj(report["web_search"]).get("num_requests"))
    else:  # opening a page and looking in it are free
        actions = [obj(call.get("action")).get("type", "search") for call in calls_to("web_search")]
        searches = actions.count("search")
    add_units(usage, {"web_searches": searches, "storage_searches": len(calls_to("file_search"))})
    for tool in tools:
        kind = label(tool.get("type"))
        if kind in ("code_interpreter", "shell") and calls_to(kind):
            add_units(usage, {"code_executions": _new_container_gigabytes(tool)})
        elif kind == "image_generation":
            images, tokens = calls_to(kind), obj(report.get("image_gen"))
            if images or tokens.get("total_tokens"):
                drawn = image_usage(tokens, len(images), {**tool, **(images or [{}])[-1]})
                drawn["model"] = label(tool.get("model")) or IMAGE_TOOL_MODEL
                usage["others"] = [drawn]
