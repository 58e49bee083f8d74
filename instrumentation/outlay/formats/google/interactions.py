"""Gemini's Interactions API."""

from typing import Any

from outlay.billing import Demand
from outlay.formats.amounts import add_options, add_units, set_output_limit
from outlay.formats.base import (
    ESCAPE_MARKER,
    UNLISTED_TOOLS,
    Format,
    Reply,
    Request,
    ToolCall,
    hosted_tool,
)
from outlay.formats.bounds.meter import UNKNOWN
from outlay.formats.fields import Json, count, label, limit, listed, obj, objects
from outlay.formats.google.content import GoogleMeter, UsageFields, bound_output_modalities

CLIENT_TOOLS = ("function", "computer_use")
MEDIA = ("image", "audio", "video", "document")
GROUNDING_UNITS = {"google_search": "web_searches", "google_maps": "maps_searches"}
USAGE = UsageFields(
    prompt=("total_input_tokens", "input_tokens_by_modality"),
    tool_prompt=("total_tool_use_tokens", "tool_use_tokens_by_modality"),
    cached=("total_cached_tokens", "cached_tokens_by_modality"),
    answer=("total_output_tokens", "output_tokens_by_modality"),
    thoughts="total_thought_tokens",
    split_count="tokens",
)


class InteractionMeter(GoogleMeter):
    content_fields = ("system_instruction",)
    settings = frozenset(
        {"model", "input", "previous_interaction_id", "stream", "store", "background", "labels"}
        | {"service_tier", "safety_settings", "webhook_config"}
    )

    def block(self, block: Json) -> int:
        match kind := label(block.get("type")):
            case _ if kind in MEDIA:
                media_type = label(block.get("mime_type")) or f"{kind}/"
                if data := block.get("data"):
                    return self.inline(media_type, data)
                return self.remote(media_type, block.get("uri"))
            case "thought":
                return self.reasoning(self.fields(block))
            case "function_call":
                return self.fields(block, "arguments")
            case "function_result":
                return self.fields(block, "result" if obj(block.get("result")) else None)
            case _ if kind.endswith(("_call", "_result")):  # of a hosted tool
                return self.reasoning(UNKNOWN)
        return self.fields(block)


class InteractionReply(Reply):
    markers = (b'"interaction":',)
    tool_markers = (b"function_call", ESCAPE_MARKER)

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        calls += _unanswered_calls(body)
        self._read_interaction(body)

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        for view in ("step", "delta"):
            shown = ToolCall.all_in([obj(event.get(view))], "function_call")
            calls += self._sightings.see(view, shown, self._place(event.get("index")))
        if interaction := event.get("interaction"):
            calls += self._sightings.see_all(_unanswered_calls(interaction))
            self._read_interaction(interaction, event.get("event_type") == "interaction.created")

    def _read_interaction(self, interaction: Json, begins: bool = False) -> None:
        self._identify(interaction.get("id"), label(interaction.get("model")).rpartition("/")[2])
        if begins or interaction.get("status") in ("queued", "in_progress"):
            request = self.request
            self.deferred = request.method == "GET" or bool(request.body.get("background"))
            return
        self.deferred = False
        self._finish(interaction.get("status"), "incomplete")
        report = interaction["usage"]
        usage = USAGE.read(report)
        for tool in objects(report.get("grounding_tool_count")):
            if grounding := GROUNDING_UNITS.get(label(tool.get("type"))):
                add_units(usage, {grounding: count(tool.get("count"))})
        add_options(usage, service_tier=interaction.get("service_tier"))
        self._bill(usage, is_stored=True)


class Interactions(Format):
    operation = "generate_content"
    reply_type = InteractionReply

    def model(self, request: Request) -> str:
        return label(request.body.get("model") or request.body.get("agent")).rpartition("/")[2]

    def _bound(self, request: Request, demand: Demand) -> None:
        body = request.body
        continues = label(body.get("previous_interaction_id"))
        prompt = request.start_prompt(InteractionMeter(body), listed(body.get("input")), continues)
        for tool in objects(body.get("tools")):
            if tool.get("type") not in CLIENT_TOOLS:
                demand["unbounded"] = hosted_tool(tool.get("type"))
        if body.get("agent") or body.get("environment"):
            demand["unbounded"] = "a hosted agent"
        prompt.is_exact = "unbounded" not in demand
        prompt.fill(demand)
        set_output_limit(demand, limit(obj(body.get("generation_config")).get("max_output_tokens")))
        formats = [item.get("type") for item in objects(listed(body.get("response_format")))]
        bound_output_modalities(demand, listed(body.get("response_modalities")) + formats)
        add_options(demand, service_tier=body.get("service_tier"))

    def with_output_limit(self, body: Json, tokens: int, request: Request) -> Json:
        config = {**obj(body.get("generation_config")), "max_output_tokens": tokens}
        return {**body, "generation_config": config}

    def offered_tools(self, request: Request) -> list[str]:
        body = request.body
        tools = [tool for tool in objects(body.get("tools")) if tool.get("type") in CLIENT_TOOLS]
        # Google supplies the actions of its computer tool, so the request does not name them.
        names = [label(tool.get("name")) or UNLISTED_TOOLS for tool in tools]
        may_keep = body.get("agent") or (body.get("previous_interaction_id") and not names)
        return names + [UNLISTED_TOOLS] * bool(may_keep)

    def _forced_choices(self, request: Request) -> list[Any]:
        match request.body["generation_config"].get("tool_choice"):
            case {"allowed_tools": {"mode": "any", "tools": [_, *_] as names}}:
                return list(names)
            case "any" | {"allowed_tools": {"mode": "any"}}:
                return [tool.get("name") for tool in request.body["tools"]]
        return []


def _unanswered_calls(interaction: Json) -> list[ToolCall]:
    """A fetched interaction lists the steps of its input too. A result answers earlier calls."""
    calls: list[ToolCall] = []
    for step in objects(interaction.get("steps") or interaction.get("outputs")):
        if step.get("type") == "function_result":
            calls = [call for call in calls if call.id != label(step.get("call_id"))]
        calls += ToolCall.all_in([step], "function_call")
    return calls
