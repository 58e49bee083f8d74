"""urllib3, which carries whatever is sent with requests, and whose responses botocore uses too."""

import io
import json
import re
import sys
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

import wrapt

from outlay.calls.attempt import Form, Sender, host_and_path, read_upload
from outlay.calls.replies import ReplyReader
from outlay.hooks.http.sending import HookedAttempt, sender_of
from outlay.hooks.patching import Patcher
from outlay.modes import BLOCKING, CallVariable, run_blocking

PARAMETERS = (
    *("method", "url", "body", "headers", "retries", "redirect", "assert_same_host"),
    *("timeout", "pool_timeout", "release_conn", "chunked", "body_pos"),
)
CHUNK_BYTES = 1 << 16
FORM_FIELD = re.compile(rb'form-data; name="([^"]*)"\r\n\r\n(.*?)\r\n--', re.DOTALL)

_under_way = CallVariable[tuple[Any, str]]("outlay_urlopen")


class _Retry(BaseException):
    """`urlopen` retries by calling itself. This unwinds it, so that each attempt reserves."""

    def __init__(self, retries: Any) -> None:
        self.retries, self.last = retries, retries.history[-1]


def install(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(module.HTTPConnectionPool, "urlopen", _urlopen, PARAMETERS)


def _urlopen(original: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    options = dict(zip(PARAMETERS, args, strict=False), **kwargs)
    target = options["url"]
    if _under_way.get() == (pool, target):
        raise _Retry(options["retries"])
    port = "" if pool.port in (None, 80, 443) else f":{pool.port}"
    # Through a proxy, the target is a whole URL.
    host, path = host_and_path(f"//{pool.host}{port}{target}" if target[:1] == "/" else target)
    sender = sender_of(options["method"].upper(), host, path)
    if sender is None:
        return original(pool, *args, **kwargs)

    def send(options: dict[str, Any]) -> Any:
        return _under_way.during((pool, target), partial(BLOCKING.call, original, pool, **options))

    options["headers"] = options.get("headers") or pool.headers
    while True:
        try:
            return run_blocking(Urllib3Attempt(sender, host, path, options, send).guard())
        except _Retry as retry:
            options["retries"] = retry.retries


class Urllib3Attempt(HookedAttempt):
    mode = BLOCKING

    def __init__(self, sender: Sender, host: str, path: str, options: Any, send: Any) -> None:
        self.sender, self.host, self.path = sender, host, path
        self.method, self.url = options["method"].upper(), options["url"]
        self.headers = {name.lower(): value for name, value in options["headers"].items()}
        self._options, self._send = options, send

    async def content(self) -> bytes | Form:
        body = self._options.get("body")
        content = read_upload(body)
        if not isinstance(body, str | bytes | None):
            self._options["body"] = content
        if not str(self.headers.get("content-type")).startswith("multipart/"):
            return content
        fields = FORM_FIELD.findall(content)
        texts = {name.decode("latin-1"): text.decode(errors="replace") for name, text in fields}
        return Form(texts, len(content), content.count(b'"; filename="'))

    async def send(self) -> Any:
        return await self._send(self._options | {"headers": self._as_spelt(self.headers)})

    async def send_instead(self, content: bytes, url: str | None = None) -> Any:
        headers = self._as_spelt({**self.headers, "content-length": str(len(content))})
        changes = {"body": content, "url": url or self.url, "headers": headers}
        return await self._send(self._options | changes)

    def _as_spelt(self, headers: Any) -> dict[str, str]:
        names = self._options["headers"]
        return {name: headers[name.lower()] for name in names if name.lower() in headers}

    def never_connected(self, error: BaseException) -> bool:
        return never_connected(error.last.error if isinstance(error, _Retry) else error)

    def status_in(self, error: BaseException) -> int | None:
        if isinstance(error, _Retry):
            return error.last.status  # type: ignore[no-any-return]
        last = re.fullmatch(r"too many (\d+) error responses", str(getattr(error, "reason", "")))
        return int(last[1]) if last else None

    def head(self, response: Any) -> Any:
        return response.status, response.headers

    async def read(self, response: Any) -> bytes:
        is_read = self._options.get("preload_content", True)
        content: bytes = response.data if is_read else response.read(decode_content=True)
        return content

    async def peek(self, response: Any) -> tuple[Any, bytes]:
        content = await self.read(response)
        if self._options.get("preload_content", True):
            return response, content
        headers = response.headers.copy()
        for name in ("content-encoding", "content-length", "transfer-encoding"):
            headers.discard(name)
        head = {"status": response.status, "reason": response.reason, "headers": headers}
        return type(response)(io.BytesIO(content), **head, preload_content=False), content

    async def watch(self, response: Any, reader: ReplyReader) -> Any:
        if self._options.get("preload_content", True):
            response._body = await reader.read_all(response.data)
            return response
        return WatchedResponse(response, reader)


def never_connected(error: BaseException | None) -> bool:
    """Whether urllib3's own error, which each library wraps in its own way, says so."""
    errors = sys.modules["urllib3.exceptions"]
    while error is not None and not isinstance(error, errors.HTTPError):
        error = error.__context__
    reason = error.reason if isinstance(error, errors.MaxRetryError) else error
    # `NewConnectionError`, for a refused connection or an unknown name, is one of these.
    return isinstance(reason, errors.ConnectTimeoutError)


class WatchedResponse(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Its bytes are always decoded, since the reader must read them."""

    def __init__(self, response: Any, reader: ReplyReader) -> None:
        super().__init__(response)
        self._self_reader = reader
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
        self._self_reader.close()
        self.__wrapped__.close()

    def _fill(self, amt: int | None) -> bool:
        if self._self_chunks is None:
            source = self.__wrapped__.stream(amt, decode_content=True)
            self._self_chunks = self._self_reader.iterate(source)
        chunk = next(self._self_chunks, b"")
        self._self_unread += chunk
        return bool(chunk)

    def _take(self, amt: int | None) -> bytes:
        taken = bytes(self._self_unread[:amt])
        del self._self_unread[:amt]
        return taken
