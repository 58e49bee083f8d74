"""What a model call's span says: names and counts, never content."""

from outlay.billing import Demand
from outlay.calls.holds import Hold
from outlay.formats import routes
from outlay.formats.base import Format, Reply, Request
from outlay.tracing import NO_SPAN, Attributes, Span, Tracer


def start(tracer: Tracer, request: Request, wire_format: Format, demand: Demand) -> Span:
    if not tracer.is_on:
        return NO_SPAN
    host, _, port = request.host.rpartition(":")
    candidates = demand.get("candidates", 1)
    attributes = {
        "gen_ai.operation.name": wire_format.operation,
        "gen_ai.provider.name": routes.otel_name(demand["provider"]),
        "gen_ai.request.model": demand["model"] or None,
        "gen_ai.request.max_tokens": demand.get("output_limit") or None,
        "gen_ai.request.choice.count": candidates if candidates != 1 else None,
        "server.address": host if port.isdigit() else request.host,
        "server.port": int(port) if port.isdigit() else None,
    }
    return tracer.start(f"{wire_format.operation} {demand['model']}".rstrip(), attributes)


def of_hold(hold: Hold) -> Attributes:
    return {
        "outlay.decision": "failed_open" if hold.failed_open else "granted",
        "outlay.run.id": hold.caller.run_id,
        "outlay.hold.cost_nanos": hold.cost_nanos,
        "outlay.hold.output_limit": hold.output_limit,
        "outlay.hold.waited_ms": hold.waited_ms or None,
    }


def of_reply(tracer: Tracer, reply: Reply, cut_short: bool) -> Attributes:
    described = {
        "gen_ai.response.id": reply.id,
        "gen_ai.response.model": reply.model,
        "gen_ai.response.finish_reasons": reply.finish_reasons or None,
        "outlay.cut_short": cut_short or None,
    }
    if (usage := reply.usage) is None:
        return described
    parts = [usage, *usage.get("others", ())]
    cache_writes = sum(sum(part.get("cache_write_tokens", {}).values()) for part in parts)
    counts = {
        "input_tokens": sum(part["input_tokens"] for part in parts),
        "output_tokens": sum(part["output_tokens"] for part in parts),
        "cache_read.input_tokens": sum(part.get("cache_read_tokens", 0) for part in parts) or None,
        "cache_write.input_tokens": cache_writes or None,
        "reasoning.output_tokens": sum(part.get("reasoning_tokens", 0) for part in parts) or None,
    }
    prefixes = tracer.usage_prefixes
    return {
        **described,
        **{f"{prefix}.usage.{name}": n for prefix in prefixes for name, n in counts.items()},
    }
