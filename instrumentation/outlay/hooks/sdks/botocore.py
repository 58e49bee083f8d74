"""Bedrock through botocore and aiobotocore. Other AWS services pass untouched."""

from functools import partial
from types import ModuleType
from typing import Any

from outlay.calls.attempt import Sender, host_and_path, read_upload, strip_baggage
from outlay.calls.replies import ReplyReader
from outlay.formats import routes
from outlay.hooks.http import urllib3
from outlay.hooks.http.sending import HookedAttempt
from outlay.hooks.patching import Patcher
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode


def install(patcher: Patcher, module: ModuleType) -> None:
    _install(patcher, BLOCKING, module.Endpoint)


def install_async(patcher: Patcher, module: ModuleType) -> None:
    _install(patcher, ASYNC, module.AioEndpoint)


def _install(patcher: Patcher, mode: Mode, endpoint: Any) -> None:
    expects = ("params", "operation_model")
    patcher.wrap(endpoint, "create_request", in_mode(mode, _create_request), expects)
    patcher.wrap(endpoint, "_send", in_mode(mode, _send), ("request",))


async def _create_request(
    mode: Mode, original: Any, endpoint: Any, /, params: Any, operation_model: Any = None
) -> Any:
    def create(changes: dict[str, Any]) -> Any:
        return original(endpoint, params | changes, operation_model)

    service = operation_model and operation_model.service_model.service_name
    if service not in routes.AWS_SERVICES:
        return await mode.call(original, endpoint, params, operation_model)
    strip_baggage(params["headers"])  # before the signature covers it
    request = await mode.call(create, {})
    request.outlay_sender = Sender("aws", sign=create)
    return request


async def _send(mode: Mode, original: Any, endpoint: Any, /, request: Any) -> Any:
    if sender := getattr(request, "outlay_sender", None):
        return await BotocoreAttempt(mode, sender, request, partial(original, endpoint)).guard()
    return await mode.call(original, endpoint, request)


class BotocoreAttempt(HookedAttempt):
    def __init__(self, mode: Mode, sender: Sender, request: Any, send: Any) -> None:
        self.mode, self.sender = mode, sender
        self.method, self.url, self.headers = request.method, request.url, request.headers
        self.host, self.path = host_and_path(request.url)
        self._request, self._send = request, partial(mode.call, send)

    async def content(self) -> bytes:
        content = read_upload(self._request.body)
        self._request.reset_stream()
        return content

    async def send(self) -> Any:
        return await self._send(self._request)

    async def send_instead(self, content: bytes, url: str | None = None) -> Any:
        assert self.sender.sign
        request = await self.mode.call(self.sender.sign, {"body": content, "url": url or self.url})
        strip_baggage(request.headers)
        return await self._send(request)

    def never_connected(self, error: BaseException) -> bool:
        if self.mode.blocking:
            return urllib3.never_connected(error)
        from outlay.hooks.http import aiohttp, httpx

        # aiobotocore also reports a lost connection as `EndpointConnectionError`.
        cause = error.__context__
        return aiohttp.never_connected(cause) or type(cause).__name__ in httpx.NEVER_CONNECTED

    async def read(self, response: Any) -> bytes:
        content: bytes = await self.mode.call(lambda: response.content)
        return content

    async def watch(self, response: Any, reader: ReplyReader) -> Any:
        if response._content is not None:
            await reader.read_all(response._content)
        elif self.mode.blocking:
            response.raw = urllib3.WatchedResponse(response.raw, reader)
        else:
            from outlay.hooks.http import aiohttp, httpx

            if hasattr(response.raw, "aiter_raw"):
                await httpx.watch(self.mode, response.raw, reader)
            else:
                await aiohttp.watch(response.raw, reader)
        return response
