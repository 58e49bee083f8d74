"""Anthropic's threads. Only a thread's first request lists its tools, and every turn is kept."""

from typing import NamedTuple

from outlay.formats.base import UNLISTED_TOOLS
from outlay.formats.fields import Json, label, obj, objects
from outlay.formats.memory import Memory
from outlay.formats.meter import data_bytes
from outlay.formats.snapshots import snapshot


class Thread(NamedTuple):
    tools: list[Json]
    note: str | None  # the last that it was sent


THREADS: Memory[Thread] = Memory(8 << 20)
# Enough of a tool to bound it, and to know who runs it.
_KEPT_FIELDS = ("type", "name", "max_uses", "model", "max_tokens", "caching")


def previous_id(body: Json) -> str:
    return label(obj(body.get("thread")).get("previous_message_id"))


def tools_of(body: Json) -> list[Json]:
    """The tools that the model has, as far as this process has seen."""
    if not (continued := previous_id(body)):
        return objects(body.get("tools"))
    thread = THREADS.get(continued)
    return thread.tools if thread else [{"name": UNLISTED_TOOLS}]


def last_note(body: Json) -> str | None:
    thread = THREADS.get(previous_id(body))
    return thread.note if thread else None


def remember(reply_id: str, body: Json, note: str | None) -> None:
    tools = tools_of(body)
    kept = [{name: snapshot(tool[name]) for name in _KEPT_FIELDS if name in tool} for tool in tools]
    THREADS.put(reply_id, Thread(kept, note or last_note(body)), 8 * data_bytes(kept))
