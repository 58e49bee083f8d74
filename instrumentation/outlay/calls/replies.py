"""Reads a reply's body on its way to the caller, and keeps back what must not get there."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping

from outlay.calls.call import Call
from outlay.calls.framing import AwsEvents, Framing, ServerSentEvents
from outlay.errors import OutlayError
from outlay.formats.base import Json, ToolCall
from outlay.formats.fields import obj, objects
from outlay.modes import Mode

MEDIA_TYPES = ("audio/", "image/", "video/")


class Body(ABC):
    """Each method returns the bytes that may go on to the caller now."""

    def __init__(self, call: Call, mode: Mode) -> None:
        self.call, self.mode = call, mode
        self.refusal: OutlayError | None = None  # raised once the body has ended

    def is_plain(self, chunk: bytes) -> bool:
        """Whether the chunk can go on as it is, without `feed`. Nearly all of a stream can."""
        return False

    @abstractmethod
    async def feed(self, chunk: bytes) -> bytes: ...

    @abstractmethod
    async def finish(self) -> bytes: ...

    def final_refusal(self) -> OutlayError | None:
        return self.refusal

    async def _admit(self, tool_calls: list[ToolCall]) -> None:
        if tool_calls and self.call.gates_tools:
            try:
                await self.call.admit(self.mode, tool_calls)
            except OutlayError as refusal:
                self.refusal = refusal


class Media(Body):
    async def feed(self, chunk: bytes) -> bytes:
        return chunk

    async def finish(self) -> bytes:
        return b""


class Whole(Body):
    """One JSON value. If it might be refused, none of it is delivered until all of it is read."""

    def __init__(self, call: Call, mode: Mode) -> None:
        super().__init__(call, mode)
        self._chunks: list[bytes] = []
        self._keeps_back = call.gates_tools or call.hold.output_limit is not None

    async def feed(self, chunk: bytes) -> bytes:
        self._chunks.append(chunk)
        return b"" if self._keeps_back else chunk

    async def finish(self) -> bytes:
        content = b"".join(self._chunks)
        self._chunks.clear()
        try:
            reply = json.loads(content)
        except (ValueError, RecursionError):
            pass
        else:
            tool_calls = self.call.reply.read(reply)
            if self.call.was_cut:
                self.refusal = self.call.hold.cut_error(reply)
            else:
                await self._admit(tool_calls)
        return content if self._keeps_back and not self.refusal else b""


class Events(Body):
    """A stream. After a cut or a refused tool call it is read on, unseen, for the sake of usage."""

    def __init__(self, call: Call, mode: Mode, framing: Framing) -> None:
        super().__init__(call, mode)
        self._framing = framing
        reply = call.reply
        # The empty marker is found in every event.
        self._markers = (reply.markers or (b"",)) + (reply.tool_markers if call.gates_tools else ())
        self._so_far: list[bytes] | None = None if call.hold.output_limit is None else []
        self._stopped = False

    def is_plain(self, chunk: bytes) -> bool:
        if self._stopped or self._framing.unfinished or not chunk.endswith(self._framing.endings):
            return False
        for marker in self._markers:
            if chunk.find(marker) >= 0:
                return False
        if self._so_far is not None:
            self._so_far.append(chunk)
        return True

    async def feed(self, chunk: bytes) -> bytes:
        events = self._framing.complete(chunk)
        if self._so_far is not None:
            self._so_far.append(events)
        marked = [at for marker in self._markers if (at := events.find(marker)) >= 0]
        if not (marked or self._stopped):
            return events
        start = 0 if self._stopped else self._framing.start_before(events, min(marked))
        return events[:start] + await self._sift(events[start:])

    async def finish(self) -> bytes:
        rest = self._framing.rest()
        if self._so_far is not None:
            self._so_far.append(rest)
        return await self._sift(rest)

    def final_refusal(self) -> OutlayError | None:
        if self.refusal is None and self.call.was_cut:
            events = map(self._framing.parse, self._framing.split(b"".join(self._so_far or ())))
            self.refusal = self.call.hold.cut_error([event for event in events if event])
        return self.refusal

    def _matters(self, events: bytes) -> bool:
        for marker in self._markers:
            if events.find(marker) >= 0:  # quicker than `in`
                return True
        return self._stopped

    async def _sift(self, events: bytes) -> bytes:
        split = self._framing.split(events)
        return b"".join([e for e in split if not self._matters(e) or await self._passes(e)])

    async def _passes(self, encoded: bytes) -> bool:
        call, event = self.call, self._framing.parse(encoded)
        if event is None:
            return not self._stopped
        tool_calls = call.reply.read_event(event)
        if call.was_cut:
            self._stopped = True
            return not (self.refusal or tool_calls) and _has_text(event)
        if not self._stopped:
            await self._admit(tool_calls)
            self._stopped = self.refusal is not None
        return not (self._stopped or (call.was_prepared and call.reply.hides(event)))


def _has_text(event: Json) -> bool:
    """Gemini and some compatible hosts send the last text in the event that reports the cut."""
    return any(
        choice.get("text") or obj(choice.get("delta")).get("content")
        for choice in objects(event.get("choices"))
    ) or any(
        part.get("text")
        for candidate in objects(event.get("candidates"))
        for part in objects(obj(candidate.get("content")).get("parts"))
    )


def body_of(call: Call, mode: Mode, headers: Mapping[str, str]) -> Body:
    content_type = headers.get("content-type", "").lower()
    if "amazon.eventstream" in content_type:
        return Events(call, mode, AwsEvents())
    if content_type.startswith(MEDIA_TYPES):
        return Media(call, mode)
    # Not every compatible host labels its streams.
    is_unlabelled = "json" not in content_type and call.reply.request.body.get("stream")
    if is_unlabelled or "event-stream" in content_type:
        return Events(call, mode, ServerSentEvents())
    return Whole(call, mode)
