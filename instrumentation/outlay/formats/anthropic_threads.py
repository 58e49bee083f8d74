"""Anthropic's threads. Only a thread's first request lists its tools, and every turn is kept."""

from typing import NamedTuple

from outlay.formats.base import UNLISTED_TOOLS, Request
from outlay.formats.fields import Json, label, obj, objects
from outlay.formats.meter import data_bytes
from outlay.formats.snapshots import snapshot


class Thread(NamedTuple):
    tools: list[Json]
    note: str | None  # the last that it was sent


# Enough of a tool to bound it, and to know who runs it.
_KEPT_FIELDS = ("type", "name", "max_uses", "model", "max_tokens", "caching")


def previous_id(body: Json) -> str:
    return label(obj(body.get("thread")).get("previous_message_id"))


def tools_of(request: Request) -> list[Json]:
    """The tools that the model has, as far as this process has seen."""
    if not (continued := previous_id(request.body)):
        return objects(request.body.get("tools"))
    thread = request.memory.threads.get(continued)
    return thread.tools if thread else [{"name": UNLISTED_TOOLS}]


def last_note(request: Request) -> str | None:
    thread = request.memory.threads.get(previous_id(request.body))
    return thread.note if thread else None


def remember(reply_id: str, request: Request) -> None:
    tools = tools_of(request)
    kept = [{name: snapshot(tool[name]) for name in _KEPT_FIELDS if name in tool} for tool in tools]
    request.memory.threads.put(
        reply_id, Thread(kept, request.note or last_note(request)), 8 * data_bytes(kept)
    )
