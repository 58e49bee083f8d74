"""httpx and httpx2, which carry the requests of most SDKs and of LiteLLM."""

import re
import sys
from collections.abc import AsyncIterator, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import wrapt

from outlay.calls.attempt import Form, Sender
from outlay.calls.guard import end_failed
from outlay.calls.replies import ReplyReader
from outlay.hooks.http.sending import SENDER, HookedAttempt, attempt_under_way, sender_of
from outlay.hooks.patching import Patcher
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode

NEVER_CONNECTED = frozenset(
    {"ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol"}
)


def install(patcher: Patcher, httpx: ModuleType) -> None:
    # This is just below `send`. The body is still unread, and a client's `auth` has yet to sign it.
    for mode, client in ((BLOCKING, httpx.Client), (ASYNC, httpx.AsyncClient)):
        patcher.wrap(client, "_send_handling_auth", in_mode(mode, _send), ("request", "history"))
    patcher.wrap(httpx.HTTPTransport, "handle_request", in_mode(BLOCKING, _transmit))
    patcher.wrap(httpx.AsyncHTTPTransport, "handle_async_request", in_mode(ASYNC, _transmit))


async def _send(
    mode: Mode, original: Any, client: Any, /, request: Any, *args: Any, **kwargs: Any
) -> Any:
    def send(request: Any) -> Any:
        return original(client, request, *args, **kwargs)

    url = request.url
    host, path = url.netloc.decode(), url.path
    if sender := sender_of(request.method, host, path, request.extensions.get(SENDER)):
        return await HttpxAttempt(mode, sender, host, path, request, send).guard()
    return await mode.call(send, request)


async def _transmit(mode: Mode, original: Any, transport: Any, /, request: Any) -> Any:
    """A transport that retries does so beneath `_send`, and each of its repeats must reserve."""
    first = attempt_under_way()
    if not (first and first.call and first.mode is mode and _has_path_of(first, request.url)):
        return await mode.call(original, transport, request)
    if not first.was_transmitted:
        first.was_transmitted = True
        try:
            response = await mode.call(original, transport, request)
        except BaseException as error:
            first.outcome = error
            raise
        first.outcome = response.status_code
        return response
    if not first.was_repeated:
        first.was_repeated = True
        end_failed(first.call, first, first.outcome)
    host, send = request.url.netloc.decode(), partial(original, transport)
    return await HttpxAttempt(mode, first.sender, host, first.path, request, send).guard()


def _has_path_of(attempt: HookedAttempt, url: Any) -> bool:
    return url is attempt.url or url.path == attempt.path  # working out a path is slow


class HttpxAttempt(HookedAttempt):
    def __init__(
        self, mode: Mode, sender: Sender, host: str, path: str, request: Any, send: Any
    ) -> None:
        self.mode, self.sender, self.host, self.path = mode, sender, host, path
        self.method, self.url, self.headers = request.method, request.url, request.headers
        self._request, self._send = request, send

    async def content(self) -> bytes | Form:
        parts = getattr(self._request.stream, "fields", None)
        if parts is None:
            return await self.read(self._request)
        fields = {each.name: each.value for each in parts if hasattr(each, "value")}
        files = sum(hasattr(each, "file") for each in parts)
        return Form(fields, int(self.headers.get("content-length", 0)), files)

    def query(self) -> str:
        return str(self.url.query.decode())  # the whole URL is slow to write out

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
        if self.sender.sign and self.is_signed():
            await self._sign(request, self.sender.sign)
        return await self.mode.call(self._send, request)

    async def _sign(self, request: Any, sign: Any) -> None:
        """Sign the same headers as before. The others, such as trace context, may yet change."""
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

    async def watch(self, response: Any, reader: ReplyReader) -> Any:
        await watch(self.mode, response, reader)
        return response


async def watch(mode: Mode, response: Any, reader: ReplyReader) -> None:
    if hasattr(response, "_content"):
        response._content = await reader.read_all(response.content)
        return
    is_compressed = "content-encoding" in response.headers
    response.stream = (_CompressedStream if is_compressed else _WatchedStream)(
        response.stream, reader
    )
    if is_compressed:
        _watch_decoded_bytes(mode, response, reader)


def _watch_decoded_bytes(mode: Mode, response: Any, reader: ReplyReader) -> None:
    name = "iter_bytes" if mode.blocking else "aiter_bytes"

    def iterate(chunk_size: int | None = None) -> Any:
        delattr(response, name)
        chunks = (reader.iterate if mode.blocking else reader.aiterate)(getattr(response, name)())
        if chunk_size is None:
            return chunks
        return getattr(type(response)(200, content=chunks), name)(chunk_size)

    setattr(response, name, iterate)


class _WatchedStream(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, stream: Any, reader: ReplyReader) -> None:
        super().__init__(stream)
        self._self_reader: ReplyReader = reader
        self._self_ran_out = False

    def __iter__(self) -> Iterator[bytes]:
        return self._self_reader.iterate(self.__wrapped__)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._self_reader.aiterate(self.__wrapped__)

    def close(self) -> None:
        if not self._self_ran_out:
            self._self_reader.close()
        self.__wrapped__.close()

    async def aclose(self) -> None:
        if not self._self_ran_out:
            self._self_reader.close()
        await self.__wrapped__.aclose()


class _CompressedStream(_WatchedStream):
    """httpx closes this when it runs out, while the reader above the decoder has more to read."""

    def __iter__(self) -> Iterator[bytes]:
        yield from self.__wrapped__
        self._self_ran_out = True

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self.__wrapped__:
            yield chunk
        self._self_ran_out = True
