"""Responses of urllib3, which both requests and botocore hand to their callers."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import wrapt

from outlay.calls.tap import Tap

CHUNK_BYTES = 1 << 16


def never_connected(error: BaseException | None) -> bool:
    """Whether urllib3's own error, which each library wraps in its own way, says so."""
    errors = sys.modules["urllib3.exceptions"]
    while error is not None and not isinstance(error, errors.HTTPError):
        error = error.__context__
    reason = error.reason if isinstance(error, errors.MaxRetryError) else error
    # `NewConnectionError`, for a refused connection or an unknown name, is one of these.
    return isinstance(reason, errors.ConnectTimeoutError)


class TappedResponse(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Its bytes are always decoded, since the tap must read them."""

    def __init__(self, response: Any, tap: Tap) -> None:
        super().__init__(response)
        self._self_tap = tap
        self._self_chunks: Iterator[bytes] | None = None
        self._self_unread = bytearray()

    def stream(self, amt: int | None = CHUNK_BYTES, decode_content: Any = None) -> Iterator[bytes]:
        while chunk := self.read1(amt):
            yield chunk

    def read1(self, amt: int | None = None, decode_content: Any = None) -> bytes:
        if not self._self_unread:
            self._fill(amt)
        return self._take(amt)

    def read(self, amt: int | None = None, *options: Any, **more_options: Any) -> bytes:
        wanted = sys.maxsize if amt is None or amt < 0 else amt
        while len(self._self_unread) < wanted and self._fill(min(wanted, CHUNK_BYTES)):
            pass
        return self._take(wanted)

    @property
    def data(self) -> bytes:
        self.__wrapped__._body = self.__wrapped__._body or self.read()
        return self.__wrapped__._body  # type: ignore[no-any-return]

    def json(self) -> Any:
        return json.loads(self.data)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        chunk = self.read(len(view))
        view[: len(chunk)] = chunk
        return len(chunk)

    def readline(self, size: int | None = -1) -> bytes:
        while b"\n" not in self._self_unread and self._fill(CHUNK_BYTES):
            pass
        end = self._self_unread.find(b"\n") + 1 or len(self._self_unread)
        return self._take(end if size is None or size < 0 else min(size, end))

    def readlines(self) -> list[bytes]:
        return list(self)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")

    def close(self) -> None:
        self._self_tap.close()
        self.__wrapped__.close()

    def _fill(self, amt: int | None) -> bool:
        if self._self_chunks is None:
            source = self.__wrapped__.stream(amt, decode_content=True)
            self._self_chunks = self._self_tap.iterate(source)
        chunk = next(self._self_chunks, b"")
        self._self_unread += chunk
        return bool(chunk)

    def _take(self, amt: int | None) -> bytes:
        taken = bytes(self._self_unread[:amt])
        del self._self_unread[:amt]
        return taken
