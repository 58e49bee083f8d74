"""aiohttp, for google-genai's async client and for programs that call a model with it."""

import json
from functools import partial
from types import ModuleType
from typing import Any

import aiohttp
from multidict import CIMultiDict

from outlay.calls.attempt import Form, Sender, read_upload
from outlay.calls.replies import ReplyReader
from outlay.hooks.http.sending import HookedAttempt, sender_of
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC


def install(patcher: Patcher, module: ModuleType) -> None:
    require(module.ClientSession, "_build_url")
    require(module.StreamReader, "_wait")
    expects = ("method", "str_or_url", "data", "json", "headers")
    patcher.wrap(module.ClientSession, "_request", _request, expects)


def _request(original: Any, session: Any, /, method: str, str_or_url: Any, **options: Any) -> Any:
    send = partial(original, session, method)
    try:
        url = session._build_url(str_or_url)
        host = f"{url.host}:{url.explicit_port}" if url.explicit_port else url.host or ""
    except (ValueError, TypeError):
        return send(str_or_url, **options)  # aiohttp then says what is wrong with the URL
    if sender := sender_of(method.upper(), host, url.path):
        return AiohttpAttempt(sender, host, url, send, str_or_url, options).guard()
    return send(str_or_url, **options)


class AiohttpAttempt(HookedAttempt):
    mode = ASYNC

    def __init__(
        self, sender: Sender, host: str, url: Any, send: Any, given_url: Any, options: Any
    ) -> None:
        self.sender, self.host, self.url, self.path = sender, host, url, url.path
        self.method = send.args[-1].upper()
        self.headers = CIMultiDict(options.get("headers") or ())
        self._send, self._given_url = send, given_url
        self._options = options | {"headers": self.headers}

    async def content(self) -> bytes | Form:
        body = self._options.get("data")
        if body is None:
            return json.dumps(self._options.get("json"), default=str).encode()
        if isinstance(body, aiohttp.FormData):
            return _describe_form(body)
        if isinstance(body, dict | list | tuple):
            return _describe_form(aiohttp.FormData(body))
        if isinstance(body, aiohttp.Payload):
            self.headers.setdefault("content-type", body.content_type)
            body = await body.as_bytes()
        elif hasattr(body, "__aiter__"):
            body = [chunk async for chunk in body]
        content = read_upload(body)
        if not isinstance(body, str):
            self._options["data"] = content
        return content

    async def send(self) -> Any:
        return await self._send(self._given_url, **self._options)

    async def send_instead(self, content: bytes, url: str | None = None) -> Any:
        headers = CIMultiDict(self.headers)
        headers.pop("content-length", None)
        headers.setdefault("content-type", "application/json")
        options = self._options | {"data": content, "json": None, "headers": headers}
        return await self._send(url or self._given_url, **options)

    def never_connected(self, error: BaseException) -> bool:
        return never_connected(error)

    def status_in(self, error: BaseException) -> int | None:
        # A reply that could not be parsed is raised the same way, as a 400 with a cause.
        is_status = isinstance(error, aiohttp.ClientResponseError) and not error.__cause__
        return error.status if is_status else None  # type: ignore[attr-defined]

    def head(self, response: Any) -> Any:
        return response.status, response.headers

    async def read(self, response: Any) -> bytes:
        content: bytes = await response.read()
        return content

    async def watch(self, response: Any, reader: ReplyReader) -> Any:
        await watch(response, reader)
        return response


def _describe_form(form: aiohttp.FormData) -> Form:
    given = [(options["name"], value) for options, _, value in form._fields]
    fields = {name: value for name, value in given if isinstance(value, str)}
    sizes = [aiohttp.get_payload(value).size for name, value in given if name not in fields]
    return Form(fields, 0 if None in sizes else sum(filter(None, sizes)), len(sizes))


def is_client_error(error: BaseException | None) -> bool:
    return isinstance(error, aiohttp.ClientError)


def never_connected(error: BaseException | None) -> bool:
    return isinstance(
        error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.InvalidURL
    )


async def watch(response: Any, reader: ReplyReader) -> None:
    if response._body is None:
        response.content = _WatchedReader(response.content, reader)
    else:
        response._body = await reader.read_all(response._body)


class _NoFlowControl:
    """The source sees to flow control. A `_WatchedReader` is fed only when it is empty."""

    _reading_paused = False

    def pause_reading(self, *args: Any, **kwargs: Any) -> None:
        pass

    resume_reading = pause_reading


class _WatchedReader(aiohttp.StreamReader):
    """Every way to read a `StreamReader` ends in `_wait` when it needs more."""

    def __init__(self, source: aiohttp.StreamReader, reader: ReplyReader) -> None:
        super().__init__(_NoFlowControl(), source._low_water, loop=source._loop)  # type: ignore[arg-type]
        self._source, self._reader = source, reader

    async def _wait(self, func_name: str) -> None:
        reader = self._reader
        with reader:
            chunk = await self._source.readany()
            passed = await (reader.feed(chunk) if chunk else reader.finish())
        if passed:
            self.feed_data(passed)
        elif not chunk:
            reader.raise_refusal()
            self.feed_eof()

    def set_exception(self, *error: Any) -> None:
        """A response calls this when it is closed."""
        self._reader.close()
        self._source.set_exception(*error)
        super().set_exception(*error)
