"""httpx and httpx2, which carry the requests of most SDKs and of LiteLLM."""

import re
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any

import wrapt

from outlay.calls.attempt import Attempt, Form
from outlay.calls.guard import guard
from outlay.calls.tap import Tap
from outlay.hooks.http.sending import Origin, flight_under_way, origin_of
from outlay.hooks.patching import part, patch_in
from outlay.modes import ASYNC, BLOCKING, Mode

# The extension in which an SDK's hook leaves a request's `Origin`.
ORIGIN = "outlay.origin"

NEVER_CONNECTED = frozenset(
    {"ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol"}
)


def install(httpx: Any) -> None:
    # Just below `send`: the body is still unread, and a client's own `auth` has yet to sign it.
    for mode, client in ((BLOCKING, "Client"), (ASYNC, "AsyncClient")):
        patch_in(mode, part(httpx, client), "_send_handling_auth", _send, ("request", "history"))
    patch_in(BLOCKING, part(httpx, "HTTPTransport"), "handle_request", _transmit)
    patch_in(ASYNC, part(httpx, "AsyncHTTPTransport"), "handle_async_request", _transmit)


async def _send(mode: Mode, wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    request = args[0]
    url = request.url
    host, path = url.netloc.decode(), url.path
    origin = origin_of(request.method, host, path, request.extensions.get(ORIGIN))
    if origin is None:
        return await mode.call(wrapped, *args, **kwargs)

    def send(request: Any) -> Any:
        return wrapped(request, *args[1:], **kwargs)

    return await guard(HttpxAttempt(mode, origin, host, path, request, send))


async def _transmit(mode: Mode, wrapped: Any, transport: Any, args: Any, kwargs: Any) -> Any:
    """A transport that retries does so beneath `_send`, and each of its repeats must reserve."""
    request = args[0] if args else kwargs["request"]
    flight = flight_under_way()
    if flight is None or flight.attempt.mode is not mode or request.url.path != flight.attempt.path:
        return await mode.call(wrapped, request)
    if not flight.has_left:
        return await flight.leave(wrapped, request)
    host, path = request.url.netloc.decode(), flight.attempt.path
    return await guard(HttpxAttempt(mode, flight.repeat(), host, path, request, wrapped))


class HttpxAttempt(Attempt):
    def __init__(
        self, mode: Mode, origin: Origin, host: str, path: str, request: Any, send: Any
    ) -> None:
        self.mode, self.origin, self.host, self.path = mode, origin, host, path
        self.method, self.url, self.headers = request.method, request.url, request.headers
        self._request, self._send = request, send

    async def content(self) -> bytes | Form:
        parts = getattr(self._request.stream, "fields", None)
        if parts is None:
            return await self.read(self._request)
        fields = {each.name: each.value for each in parts if hasattr(each, "value")}
        files = sum(hasattr(each, "file") for each in parts)
        return Form(fields, int(self.headers.get("content-length", 0)), files)

    async def send(self) -> Any:
        return await self.mode.call(self._send, self._request)

    async def send_instead(self, content: bytes, url: str | None = None) -> Any:
        original = self._request
        headers = original.headers.copy()
        headers.pop("transfer-encoding", None)
        headers["content-length"] = str(len(content))
        request = type(original)(
            self.method,
            url or self.url,
            headers=headers,
            content=content,
            extensions=original.extensions,
        )
        if self.origin.sign and self.is_signed():
            await self._sign(request, self.origin.sign)
        return await self.mode.call(self._send, request)

    async def _sign(self, request: Any, sign: Any) -> None:
        """Over the same headers as before: the others, trace context among them, may yet change."""
        headers = request.headers
        signed = re.findall(r"SignedHeaders=([^,\s]*)", headers.pop("authorization"))[0].split(";")
        unsigned = {name: headers.pop(name) for name in list(headers) if name not in signed}
        await self.mode.call(sign, request)
        request.headers.update(unsigned)

    def never_connected(self, error: BaseException) -> bool:
        # Transports built on aiohttp also report a lost connection as `ConnectError`.
        if "aiohttp" in sys.modules:
            from outlay.hooks.http import aiohttp

            if aiohttp.is_client_error(error.__cause__):
                return aiohttp.never_connected(error.__cause__)
        return type(error).__name__ in NEVER_CONNECTED

    async def read(self, response: Any) -> bytes:
        content: bytes = response.read() if self.mode.blocking else await response.aread()
        return content

    async def watch(self, response: Any, tap: Tap) -> Any:
        await watch(self.mode, response, tap)
        return response


async def watch(mode: Mode, response: Any, tap: Tap) -> None:
    if hasattr(response, "_content"):
        response._content = await tap.read_all(response.content)
        return
    is_compressed = "content-encoding" in response.headers
    response.stream = (_CompressedStream if is_compressed else _TappedStream)(response.stream, tap)
    if is_compressed:
        _tap_decoded_bytes(mode, response, tap)


def _tap_decoded_bytes(mode: Mode, response: Any, tap: Tap) -> None:
    name = "iter_bytes" if mode.blocking else "aiter_bytes"

    def iterate(chunk_size: int | None = None) -> Any:
        delattr(response, name)
        chunks = (tap.iterate if mode.blocking else tap.aiterate)(getattr(response, name)())
        if chunk_size is None:
            return chunks
        return getattr(type(response)(200, content=chunks), name)(chunk_size)

    setattr(response, name, iterate)


class _TappedStream(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, stream: Any, tap: Tap) -> None:
        super().__init__(stream)
        self._self_tap: Tap = tap
        self._self_ran_out = False

    def __iter__(self) -> Iterator[bytes]:
        return self._self_tap.iterate(self.__wrapped__)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._self_tap.aiterate(self.__wrapped__)

    def close(self) -> None:
        if not self._self_ran_out:
            self._self_tap.close()
        self.__wrapped__.close()

    async def aclose(self) -> None:
        if not self._self_ran_out:
            self._self_tap.close()
        await self.__wrapped__.aclose()


class _CompressedStream(_TappedStream):
    """The tap is above the decoder, and has more to read when httpx closes this at its end."""

    def __iter__(self) -> Iterator[bytes]:
        yield from self.__wrapped__
        self._self_ran_out = True

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self.__wrapped__:
            yield chunk
        self._self_ran_out = True
