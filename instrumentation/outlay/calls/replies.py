"""Reads a reply on its way to the program, and keeps back what must not get there."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping

from outlay.calls.call import Call
from outlay.calls.framing import AwsEvents, Framing, ServerSentEvents
from outlay.errors import OutlayError
from outlay.modes import Mode, run_blocking

_MEDIA_TYPES = ("audio/", "image/", "video/")


class ReplyReader:
    """Stands between a response's bytes and the program, and ends the call however reading ends.

    Read within `with reader`, so that a failure ends the call too.
    """

    _is_open = False

    def __init__(
        self,
        call: Call,
        mode: Mode,
        headers: Mapping[str, str],
        to_raise: Callable[[OutlayError], BaseException],
    ) -> None:
        self._call, self._to_raise = call, to_raise
        call.reply.read_headers(headers)
        self._body = _body_of(call, mode, headers)
        self._is_open = True

    def __del__(self) -> None:
        """A stream that is never read is never closed either."""
        self.close()

    def __enter__(self) -> None:
        self._reading()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            self._call.end(error)
            self.raise_refusal()
        elif error is not None:
            self.close()

    def close(self) -> None:
        if self._is_open:
            self._call.end(self._body.refusal)

    def iterate(self, source: Iterable[bytes]) -> Iterator[bytes]:
        can_pass = self._body.can_pass
        with self:
            for chunk in source:
                if can_pass(chunk):
                    yield chunk
                    continue
                if passed := run_blocking(self.feed(chunk)):
                    yield passed
                self._reading()
            if rest := run_blocking(self.finish()):
                yield rest
        self.raise_refusal()

    async def aiterate(self, source: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        can_pass, chunks = self._body.can_pass, aiter(source)
        try:
            with self:
                async for chunk in chunks:
                    if can_pass(chunk):
                        yield chunk
                        continue
                    if passed := await self.feed(chunk):
                        yield passed
                    self._reading()
                if rest := await self.finish():
                    yield rest
        finally:
            if close := getattr(chunks, "aclose", None):
                await close()
        self.raise_refusal()

    async def read_all(self, content: bytes) -> bytes:
        """For a body that the library has read already."""
        passed = await self.feed(content) + await self.finish()
        self.raise_refusal()
        return passed

    async def feed(self, chunk: bytes) -> bytes:
        """What may go on to the program, now that this chunk has come."""
        passed = await self._body.feed(chunk)
        # A program that is slow to come back for more of a stream still has a call under way.
        is_unfinished_stream = isinstance(self._body, _Events) and self._call.reply.usage is None
        self._call.hold.lease.is_in_use = is_unfinished_stream
        return passed

    async def finish(self) -> bytes:
        """The last bytes for the program. `raise_refusal` comes after they are delivered."""
        rest = await self._body.finish()
        self._call.end(self._body.final_refusal())
        self._is_open = False
        return rest

    def raise_refusal(self) -> None:
        if refusal := self._body.final_refusal():
            raise self._to_raise(refusal) from refusal.__cause__

    def _reading(self) -> None:
        self._call.hold.lease.is_in_use = self._call.reply.usage is None


class _Body(ABC):
    """Each method returns the bytes that may go on to the program now."""

    def __init__(self, call: Call, mode: Mode) -> None:
        self.call, self.mode = call, mode
        self.refusal: OutlayError | None = None  # raised once the body has ended

    def can_pass(self, chunk: bytes) -> bool:
        """Whether the chunk can go on as it is, without `feed`. Nearly all of a stream can."""
        return False

    @abstractmethod
    async def feed(self, chunk: bytes) -> bytes: ...

    @abstractmethod
    async def finish(self) -> bytes: ...

    def final_refusal(self) -> OutlayError | None:
        return self.refusal

    async def _admit(self) -> None:
        if self.call.unadmitted and self.call.gates_tools:
            try:
                await self.call.admit(self.mode)
            except OutlayError as refusal:
                self.refusal = refusal


class _Media(_Body):
    async def feed(self, chunk: bytes) -> bytes:
        return chunk

    async def finish(self) -> bytes:
        return b""


class _Whole(_Body):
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
            self.call.unadmitted[:] = self.call.reply.read(reply)[len(self.call.admitted) :]
            if self.call.was_cut:
                self.refusal = self.call.hold.cut_error(reply)
            else:
                await self._admit()
        return content if self._keeps_back and not self.refusal else b""


class _Events(_Body):
    """A stream. After a cut or a refused tool call, the rest is read for its usage and dropped."""

    def __init__(self, call: Call, mode: Mode, framing: Framing) -> None:
        super().__init__(call, mode)
        self._framing = framing
        reply = call.reply
        # Only events that hold a marker are parsed. The empty marker is found in every event.
        self._markers = (reply.markers or (b"",)) + (reply.tool_markers if call.gates_tools else ())
        # The stream so far, for the refusal to carry if the lowered output limit cuts it short.
        self._so_far: list[bytes] | None = None if call.hold.output_limit is None else []
        self._stopped = False

    def can_pass(self, chunk: bytes) -> bool:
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
        return events[:start] + await self._filter(events[start:])

    async def finish(self) -> bytes:
        rest = self._framing.rest()
        if self._so_far is not None:
            self._so_far.append(rest)
        return await self._filter(rest)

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

    async def _filter(self, events: bytes) -> bytes:
        split = self._framing.split(events)
        return b"".join([e for e in split if not self._matters(e) or await self._passes(e)])

    async def _passes(self, encoded: bytes) -> bool:
        call, event = self.call, self._framing.parse(encoded)
        if event is None:
            return not self._stopped
        tool_calls = call.reply.read_event(event)
        call.unadmitted += tool_calls
        if call.was_cut:
            self._stopped = True
            # Some hosts send the last of the text in the event that reports the cut.
            return not (self.refusal or tool_calls) and call.reply.has_text(event)
        if not self._stopped:
            await self._admit()
            self._stopped = self.refusal is not None
        return not (self._stopped or (call.was_prepared and call.reply.hides(event)))


def _body_of(call: Call, mode: Mode, headers: Mapping[str, str]) -> _Body:
    content_type = headers.get("content-type", "").lower()
    if "amazon.eventstream" in content_type:
        return _Events(call, mode, AwsEvents())
    if content_type.startswith(_MEDIA_TYPES):
        return _Media(call, mode)
    # Not every compatible host labels its streams.
    is_unlabelled = "json" not in content_type and call.reply.request.body.get("stream")
    if is_unlabelled or "event-stream" in content_type:
        return _Events(call, mode, ServerSentEvents())
    return _Whole(call, mode)
