"""Finds the events in a stream of bytes, however the network has cut it up."""

import json
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator

from outlay.formats.base import Json


class Framing(ABC):
    # Bytes that end with one of these end with a whole event.
    endings: tuple[bytes, ...] = ()

    def __init__(self) -> None:
        self.unfinished = bytearray()

    @abstractmethod
    def complete(self, chunk: bytes) -> bytes:
        """The events that this chunk completes. What is left waits for the next."""

    @abstractmethod
    def split(self, events: bytes) -> Iterator[bytes]: ...

    @abstractmethod
    def parse(self, event: bytes) -> Json | None: ...

    def start_before(self, events: bytes, position: int) -> int:
        """The start of some event at or before this position. A later one saves splitting."""
        return 0

    def rest(self) -> bytes:
        return self._take(len(self.unfinished))

    def _take(self, size: int) -> bytes:
        taken = bytes(self.unfinished[:size])
        del self.unfinished[:size]
        return taken


class ServerSentEvents(Framing):
    endings = (b"\n\n", b"\n\r\n", b"\r\r")
    BLANK_LINE = re.compile(b"|".join(endings))

    def complete(self, chunk: bytes) -> bytes:
        searched = max(len(self.unfinished) - 2, 0)
        self.unfinished += chunk
        return self._take(self._last_end(self.unfinished, searched, len(self.unfinished)))

    def start_before(self, events: bytes, position: int) -> int:
        return self._last_end(events, 0, position)

    def _last_end(self, data: bytes | bytearray, start: int, stop: int) -> int:
        end = 0
        for blank_line in self.endings:
            if (at := data.rfind(blank_line, max(start, end - 2), stop)) >= 0:
                end = max(end, at + len(blank_line))
        return end

    def split(self, events: bytes) -> Iterator[bytes]:
        start = 0
        for blank_line in self.BLANK_LINE.finditer(events):
            yield events[start : blank_line.end()]
            start = blank_line.end()
        if start < len(events):
            yield events[start:]

    def parse(self, event: bytes) -> Json | None:
        lines = [line[5:] for line in event.splitlines() if line.startswith(b"data:")]
        return json_object(b"\n".join(lines))


class AwsEvents(Framing):
    """Each message: its length, its headers' length, a checksum, headers, payload, a checksum."""

    LENGTHS = struct.Struct(">II")
    SHORTEST = 16
    EVENT_TYPE = re.compile(rb"\x0b:event-type\x07(..)", re.DOTALL)

    def complete(self, chunk: bytes) -> bytes:
        self.unfinished += chunk
        return self._take(max(self._ends(self.unfinished), default=0))

    def split(self, events: bytes) -> Iterator[bytes]:
        start = 0
        for end in self._ends(events):
            yield events[start:end]
            start = end
        if start < len(events):
            yield events[start:]

    def _ends(self, events: bytes | bytearray) -> Iterator[int]:
        end = 0
        while len(events) - end >= self.SHORTEST:
            end += max(self.LENGTHS.unpack_from(events, end)[0], self.SHORTEST)
            if end <= len(events):
                yield end

    def parse(self, event: bytes) -> Json | None:
        """`{event type: payload}`, as boto3 gives it."""
        if len(event) < self.SHORTEST:
            return None
        payload_at = 12 + self.LENGTHS.unpack_from(event)[1]
        header = self.EVENT_TYPE.search(event, 12, payload_at)
        payload = json_object(event[payload_at:-4])
        if header is None or payload is None:
            return None
        kind = event[header.end() : header.end() + int.from_bytes(header[1])].decode()
        return {kind: payload}


def json_object(content: bytes | str) -> Json | None:
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None
