"""Replies from OpenAI's Responses API."""

from outlay.billing import Usage
from outlay.formats.base import Reply, ToolCall
from outlay.formats.fields import Json, add_options, add_units, count, label, limit, obj, objects
from outlay.formats.openai_common import DEFAULT_CACHE_TTL, read_usage
from outlay.formats.openai_images import image_usage

DEFAULT_IMAGE_MODEL = "gpt-image-1"

_CLIENT_CALLS = {
    "computer_call": "computer",
    "local_shell_call": "local_shell",
    "apply_patch_call": "apply_patch",
}
_WRITTEN_BY_MODEL = ("reasoning", "message", "function_call", "custom_tool_call")


class ResponsesReply(Reply):
    markers = (b'"response":',)
    tool_markers = (b"response.output_item.added",)
    may_be_free = True  # one that failed, or was cancelled in the queue

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        calls += _tool_calls(objects(body.get("output")))
        self._read_response(body)

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        if event.get("type") == "response.output_item.added":
            calls += _tool_calls([event["item"]])
        elif response := event.get("response"):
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
        ttl = self._cache_ttl(DEFAULT_CACHE_TTL)
        usage = read_usage(response["usage"], "input_tokens", "output_tokens", ttl)
        add_options(usage, service_tier=response.get("service_tier"))
        output = objects(response.get("output"))
        if tools := objects(response.get("tools") or self.request.body.get("tools")):
            _add_tool_use(usage, response, output, tools)
        self._bill(usage)
        if self.usage:
            self._remember_output(usage, output, response.get("store") is not False)

    def _remember_output(self, usage: Usage, output: list[Json], stored: bool) -> None:
        for item in output:
            if item.get("type") in _WRITTEN_BY_MODEL and (item_id := label(item.get("id"))):
                self.request.memory.item_tokens.put(item_id, usage["output_tokens"])
        if stored and self.id and (prompt := self.request.prompt):
            prompt.remember_reply(self.id, usage["input_tokens"], usage["output_tokens"])


def new_container_gigabytes(tool: Json) -> int:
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
        elif kind == "shell_call" and obj(item.get("environment")).get("type", "local") == "local":
            name = "shell"
        if name:
            calls.append(ToolCall(label(item.get("call_id")), name))
    return calls


def _add_tool_use(usage: Usage, response: Json, output: list[Json], tools: list[Json]) -> None:
    """Hosted tools are billed outside `usage`."""

    def made(kind: str) -> list[Json]:
        return [item for item in output if item.get("type") == f"{kind}_call"]

    report = obj(response.get("tool_usage"))
    if "web_search" in report:
        searches = count(obj(report["web_search"]).get("num_requests"))
    else:  # opening a page and looking in it are free
        actions = [obj(call.get("action")).get("type", "search") for call in made("web_search")]
        searches = actions.count("search")
    add_units(usage, {"web_searches": searches, "storage_searches": len(made("file_search"))})
    for tool in tools:
        kind = label(tool.get("type"))
        if kind in ("code_interpreter", "shell") and made(kind):
            add_units(usage, {"code_executions": new_container_gigabytes(tool)})
        elif kind == "image_generation":
            images, tokens = made(kind), obj(report.get("image_gen"))
            if images or tokens.get("total_tokens"):
                drawn = image_usage(tokens, len(images), {**tool, **(images or [{}])[-1]})
                drawn["model"] = label(tool.get("model")) or DEFAULT_IMAGE_MODEL
                usage["others"] = [drawn]
