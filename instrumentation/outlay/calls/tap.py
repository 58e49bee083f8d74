"""Stands between a response's bytes and the caller, and ends the call however the reading ends."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from outlay.calls import tunnel
from outlay.calls.bodies import body_of
from outlay.calls.call import Call
from outlay.waiting import Mode, run_blocking


class Tap:
    def __init__(self, call: Call, mode: Mode, headers: Mapping[str, str], from_sdk: bool) -> None:
        self._call, self._mode, self._from_sdk = call, mode, from_sdk
        self._is_reading = self._is_exhausted = False
        call.reply.read_headers(headers)
        self._body = body_of(call, mode, headers)

    def __del__(self) -> None:
        """A stream that is never read is never closed either."""
        self.close()

    def close(self) -> None:
        # Libraries close a response as they reach its end, which `read` has yet to see.
        if not (self._is_reading or self._is_exhausted):
            self._call.end()

    def iterate(self, source: Iterable[bytes]) -> Iterator[bytes]:
        pull = partial(next, iter(source), None)
        while chunk := run_blocking(self.read(pull)):
            yield chunk

    async def aiterate(self, source: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        chunks = aiter(source)
        pull = partial(anext, chunks, None)
        try:
            while chunk := await self.read(pull):
                yield chunk
        finally:
            if close := getattr(chunks, "aclose", None):
                await close()

    async def read(self, pull: Callable[[], Any]) -> bytes:
        """The next bytes for the caller, or none at the end. `pull` gives a chunk, or None."""
        blocking = self._mode.blocking
        self._is_reading = True
        try:
            while not self._is_exhausted:
                chunk = pull() if blocking else await pull()
                if passed := await (self._finish() if chunk is None else self._body.feed(chunk)):
                    return passed
        except BaseException as error:
            self._call.end(error)
            if not (isinstance(error, Exception) and self._body.final_refusal()):
                raise
        finally:
            self._is_reading = False
        self._raise_refusal()
        return b""

    async def read_all(self, content: bytes) -> bytes:
        """For a body that the library has read already."""
        passed = await self._body.feed(content) + await self._finish()
        self._raise_refusal()
        return passed

    async def _finish(self) -> bytes:
        rest = await self._body.finish()
        self._is_exhausted = True
        self._call.end(self._body.final_refusal())
        return rest

    def _raise_refusal(self) -> None:
        if refusal := self._body.refusal:
            raise tunnel.enter(refusal) if self._from_sdk else refusal
