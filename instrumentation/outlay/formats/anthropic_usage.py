"""Replies from Anthropic's Messages API."""

from outlay.billing import Usage
from outlay.formats import anthropic_threads
from outlay.formats.base import Reply, Request, ToolCall
from outlay.formats.fields import (
    Json,
    add_options,
    add_units,
    by_lifetime,
    count,
    label,
    obj,
    objects,
    stated,
    tokens_used,
)

MOST_ITERATIONS = 1024


class MessagesReply(Reply):
    markers = (b"message_start", b"message_delta", b"message_stop")
    tool_markers = (b'"tool_use"',)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._report: Json = {}
        self._has_output_count = False

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        self._begin(body, calls)
        self._finish(body.get("stop_reason"), "max_tokens")
        self._bill_report()

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        match event.get("type"):
            case "message_start":
                self._begin(event["message"], calls)
            case "content_block_start":
                calls += _tool_calls([event["content_block"]])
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

    def _begin(self, message: Json, calls: list[ToolCall]) -> None:
        calls += _tool_calls(objects(message.get("content")))
        self._identify(message.get("id"), message.get("model"))
        if self.id and self.request.body.get("thread"):
            anthropic_threads.remember(self.id, self.request)
        self._report = dict(obj(message.get("usage")))

    def _bill_report(self) -> None:
        report = self._report
        usage, apart = self._tokens(report), objects(report.get("iterations"))
        if any(entry.get("type") == "fallback_message" for entry in apart):
            usage, apart = self._after_fallback(usage, apart)
        else:  # the top-level counts are the sum of the plain entries
            apart = [entry for entry in apart if entry.get("type") != "message"]
        if len(apart) > MOST_ITERATIONS:
            raise ValueError("too many iterations")
        if apart:
            usage["others"] = [self._tokens(entry) for entry in apart]
        for part in (usage, *usage.get("others", ())):
            add_options(part, service_tier=report.get("service_tier"))
            add_options(part, region=report.get("inference_geo"))
        add_options(usage, speed=report.get("speed"))
        searches = obj(report.get("server_tool_use")).get("web_search_requests")
        add_units(usage, {"web_searches": count(searches)})
        self._bill(usage)
        if self.request.prompt and self.id and self.request.body.get("thread"):
            self.request.prompt.remember_reply(
                self.id, usage["input_tokens"], usage["output_tokens"]
            )

    def _after_fallback(self, top: Usage, entries: list[Json]) -> tuple[Usage, list[Json]]:
        """Each attempt is billed at its own model, unless the entries leave something out."""
        attempts = [e for e in entries if e.get("type") in ("message", "fallback_message")]
        if sum(self._tokens(entry)["input_tokens"] for entry in attempts) < top["input_tokens"]:
            return top, [entry for entry in entries if entry.get("type") != "fallback_message"]
        asked = {"model": self.request.body.get("model")}
        rest = [e if e.get("model") else e | asked for e in entries if e is not attempts[-1]]
        return self._tokens(attempts[-1]), rest

    def _tokens(self, report: Json) -> Usage:
        split = obj(report.get("cache_creation"))
        writes = by_lifetime(
            count(report.get("cache_creation_input_tokens")),
            {ttl: count(split.get(f"ephemeral_{ttl}_input_tokens")) for ttl in ("5m", "1h")},
            self._cache_ttl("5m"),
        )
        read = count(report.get("cache_read_input_tokens"))
        usage = tokens_used(
            stated(report, "input_tokens") + read + sum(writes.values()),
            stated(report, "output_tokens"),
            reasoning=count(obj(report.get("output_tokens_details")).get("thinking_tokens")),
            cache_read=read,
            cache_writes=writes,
        )
        if model := label(report.get("model")):
            usage["model"] = model
        return usage


def _tool_calls(blocks: list[Json]) -> list[ToolCall]:
    return [
        ToolCall(label(block.get("id")), label(block.get("name")))
        for block in blocks
        if block.get("type") == "tool_use"
    ]
