"""aiohttp, for google-genai's async client and for programs that call a model with it."""

import json
from functools import partial
from typing import Any

import aiohttp
from multidict import CIMultiDict

from outlay.calls.attempt import Attempt, Form, read_upload
from outlay.calls.guard import guard
from outlay.calls.tap import Tap
from outlay.hooks.http.sending import Origin, origin_of
from outlay.hooks.patching import check_fit, part, patch
from outlay.modes import ASYNC


def install(module: Any) -> None:
    session = part(module, "ClientSession")
    check_fit(session, "_build_url")
    check_fit(part(module, "StreamReader"), "_wait")
    patch(session, "_request", _request, ("method", "str_or_url", "data", "json", "headers"))


def _request(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    kwargs = dict(zip(("method", "str_or_url"), args, strict=False), **kwargs)
    method, given_url = kwargs.pop("method"), kwargs.pop("str_or_url")
    try:
        url = session._build_url(given_url)
        host = f"{url.host}:{url.explicit_port}" if url.explicit_port else url.host or ""
    except (ValueError, TypeError):
        return wrapped(method, given_url, **kwargs)  # which says what is wrong with it
    if origin := origin_of(method.upper(), host, url.path):
        return guard(AiohttpAttempt(origin, host, url, partial(wrapped, method), given_url, kwargs))
    return wrapped(method, given_url, **kwargs)


class AiohttpAttempt(Attempt):
    mode = ASYNC

    def __init__(
        self, origin: Origin, host: str, url: Any, send: Any, given_url: Any, options: Any
    ) -> None:
        self.origin, self.host, self.url, self.path = origin, host, url, url.path
        self.method = send.args[0].upper()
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

    async def watch(self, response: Any, tap: Tap) -> Any:
        await watch(response, tap)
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


async def watch(response: Any, tap: Tap) -> None:
    if response._body is None:
        response.content = _TappedReader(response.content, tap)
    else:
        response._body = await tap.read_all(response._body)


class _NoFlowControl:
    """The reader beneath sees to it: this one is fed only when it is empty."""

    _reading_paused = False

    def pause_reading(self, *args: Any, **kwargs: Any) -> None:
        pass

    resume_reading = pause_reading


class _TappedReader(aiohttp.StreamReader):
    """Every way to read a `StreamReader` ends in `_wait` when it needs more."""

    def __init__(self, source: aiohttp.StreamReader, tap: Tap) -> None:
        super().__init__(_NoFlowControl(), source._low_water, loop=source._loop)  # type: ignore[arg-type]
        self._source, self._tap = source, tap

    async def _wait(self, func_name: str) -> None:
        tap = self._tap
        with tap:
            chunk = await self._source.readany()
            passed = await (tap.feed(chunk) if chunk else tap.finish())
        if passed:
            self.feed_data(passed)
        elif not chunk:
            tap.raise_refusal()
            self.feed_eof()

    def set_exception(self, *error: Any) -> None:
        """How a response tells its reader that it was closed."""
        self._tap.close()
        self._source.set_exception(*error)
        super().set_exception(*error)
