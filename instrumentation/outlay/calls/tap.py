"""Stands between a response's bytes and the caller, and ends the call however the reading ends."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping

from outlay.calls import tunnel
from outlay.calls.call import Call
from outlay.calls.replies import body_of
from outlay.modes import Mode, run_blocking


class Tap:
    """Reading happens within `with tap`, so that a failure ends the call."""

    def __init__(self, call: Call, mode: Mode, headers: Mapping[str, str], from_sdk: bool) -> None:
        self._call, self._from_sdk = call, from_sdk
        self._is_finished = False
        call.reply.read_headers(headers)
        self._body = body_of(call, mode, headers)

    def __del__(self) -> None:
        """A stream that is never read is never closed either."""
        self.close()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            self._call.end(error)
            self.raise_refusal()
        elif error is not None:
            self.close()

    def close(self) -> None:
        if not self._is_finished:
            self._call.end(self._body.refusal)

    def iterate(self, source: Iterable[bytes]) -> Iterator[bytes]:
        is_plain = self._body.is_plain
        with self:
            for chunk in source:
                if is_plain(chunk) or (chunk := run_blocking(self.feed(chunk))):
                    yield chunk
            if rest := run_blocking(self.finish()):
                yield rest
        self.raise_refusal()

    async def aiterate(self, source: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        is_plain, chunks = self._body.is_plain, aiter(source)
        try:
            with self:
                async for chunk in chunks:
                    if is_plain(chunk) or (chunk := await self.feed(chunk)):
                        yield chunk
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
        """What may go on to the caller, now that this chunk has come."""
        return await self._body.feed(chunk)

    async def finish(self) -> bytes:
        """The last bytes for the caller. `raise_refusal` comes after they are delivered."""
        rest = await self._body.finish()
        self._is_finished = True
        self._call.end(self._body.final_refusal())
        return rest

    def raise_refusal(self) -> None:
        if refusal := self._body.final_refusal():
            raise (tunnel.enter(refusal) if self._from_sdk else refusal) from refusal.__cause__
