"""Finds the tool calls in a chat reply, and puts together those that a stream sends in pieces.

Clients do this in different ways. OpenAI's SDK and pydantic-ai join the pieces at one index, names
included. LiteLLM and openai-agents keep the last name instead. LangChain begins a new call when the
id changes, and it and pydantic-ai do so at each name that has no index. This finds a call wherever
any of them would.
"""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

from outlay.formats.fields import Json, label, listed, obj, objects
from outlay.formats.tool_calls import Sightings, ToolCall


def tool_name(holder: Json) -> str:
    """The name in a tool's definition, in a choice of it, or in a call to it."""
    return label(obj(holder.get("function") or holder.get("custom") or holder).get("name"))


def listed_tools(body: Json) -> list[str]:
    tools = objects(body.get("tools")) + objects(listed(body.get("functions")))
    return list(filter(None, map(tool_name, tools)))


def calls_in(message: Json) -> list[ToolCall]:
    """The calls in a whole message. Some hosts repeat one of them in the older `function_call`."""
    calls = [
        ToolCall(label(call.get("id")), name)
        for call in objects(message.get("tool_calls"))
        if (name := tool_name(call))
    ]
    older = tool_name(obj(message.get("function_call")))
    if older and all(call.name != older for call in calls):
        calls.append(ToolCall("", older))
    return calls


class _Piece(NamedTuple):
    id: str
    name: str
    arguments: str  # without white space at either end

    @classmethod
    def of(cls, entry: Json) -> Self:
        given = obj(entry.get("function")).get("arguments")
        if not isinstance(given, str):
            given = "{}" if isinstance(given, dict) else ""  # some hosts send a whole object
        return cls(label(entry.get("id")), tool_name(entry), given.strip())


@dataclass(slots=True)
class _Call:
    """What has come of one call."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    is_counted: bool = False
    was_named_after_end: bool = False  # if more arguments follow, they are another call's

    def may_have_ended(self) -> bool:
        return bool(self.arguments) and self.arguments[-1].endswith("}")

    def has_ended(self) -> bool:
        try:
            return self.may_have_ended() and json.loads("".join(self.arguments)) is not None
        except (ValueError, RecursionError):
            return False


class StreamedCalls:
    def __init__(self, body: Json) -> None:
        self._body, self._sightings = body, Sightings()
        # The latest call at each place: the choice, the field and the index.
        self._latest: dict[tuple[str, str, int | None], _Call] = {}

    @cached_property
    def _offered(self) -> list[str]:
        return listed_tools(self._body)

    def read(self, choice: Json, position: int) -> list[ToolCall]:
        """Take in one choice of a chunk, and return the calls whose names are now known."""
        which, delta = str(choice.get("index", position)), obj(choice.get("delta"))
        calls = self._read_pieces(which, "tool_calls", objects(delta.get("tool_calls")))
        if older := obj(delta.get("function_call")):
            calls += self._read_pieces(which, "function_call", [{"index": 0, "function": older}])
        if choice.get("finish_reason"):
            for (owner, view, _), call in self._latest.items():
                calls += self._count(view, call) if owner == which else []
        if message := obj(choice.get("message")):
            calls += self._sightings.see("message", calls_in(message), place=which)
        return calls

    def _read_pieces(self, which: str, view: str, entries: list[Json]) -> list[ToolCall]:
        calls: list[ToolCall] = []
        named_here: set[int | None] = set()
        for entry in entries:
            piece, index = _Piece.of(entry), entry.get("index")
            index = index if isinstance(index, int) else None
            call = self._latest.setdefault((which, view, index), _Call())
            if self._begins_another(call, piece, index is None or index in named_here):
                calls += self._count(view, call)
                call = self._latest[which, view, index] = _Call(name=piece.name or call.name)
            self._extend(call, piece)
            if piece.name:
                named_here.add(index)
            # Until a name is whole, there is no telling which tool to charge.
            if not call.is_counted and (call.may_have_ended() or not self._is_partial(call.name)):
                calls += self._count(view, call)
        return calls

    def _begins_another(self, call: _Call, piece: _Piece, stands_apart: bool) -> bool:
        if not (piece.name and call.name):
            return call.was_named_after_end and bool(piece.arguments)
        has_new_id = bool(piece.id and call.id) and piece.id != call.id
        if (stands_apart or has_new_id) and piece.arguments[:1] in ("", "{"):
            return True
        if piece.name == call.name:
            return bool(piece.arguments) and call.has_ended()
        return not self._longer_name(call, piece)

    def _extend(self, call: _Call, piece: _Piece) -> None:
        if piece.name and piece.name == call.name:
            call.was_named_after_end = call.has_ended()
        elif piece.name:
            call.name, call.is_counted = self._longer_name(call, piece) or piece.name, False
        if piece.id and not (call.id and call.is_counted):
            call.id = piece.id
        if piece.arguments:
            call.arguments.append(piece.arguments)

    def _longer_name(self, call: _Call, piece: _Piece) -> str:
        """The call's name with this piece of it, unless the piece names some other tool."""
        joined = call.name + piece.name
        if joined in self._offered or self._is_partial(joined):
            return joined
        return piece.name if piece.name.startswith(call.name) and not call.is_counted else ""

    def _is_partial(self, name: str) -> bool:
        return name not in self._offered and any(tool.startswith(name) for tool in self._offered)

    def _count(self, view: str, call: _Call) -> list[ToolCall]:
        if call.is_counted or not call.name:
            return []
        call.is_counted = True
        return self._sightings.see(view, [ToolCall(call.id, call.name)])
