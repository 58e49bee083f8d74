"""Bedrock through botocore and aiobotocore. Other AWS services pass untouched."""

from functools import partial
from typing import Any

from outlay.calls import baggage
from outlay.calls.attempt import Attempt, host_and_path, read_upload
from outlay.calls.guard import guard
from outlay.calls.tap import Tap
from outlay.formats.routes import AWS_SERVICES
from outlay.hooks.http import urllib3_response
from outlay.hooks.http.sending import Origin
from outlay.hooks.patching import part, patch_in
from outlay.modes import ASYNC, BLOCKING, Mode


def install(endpoint: Any) -> None:
    _install(BLOCKING, part(endpoint, "Endpoint"))


def install_async(endpoint: Any) -> None:
    _install(ASYNC, part(endpoint, "AioEndpoint"))


def _install(mode: Mode, endpoint: Any) -> None:
    patch_in(mode, endpoint, "create_request", _create_request, ("params", "operation_model"))
    patch_in(mode, endpoint, "_send", _send, ("request",))


async def _create_request(mode: Mode, wrapped: Any, endpoint: Any, args: Any, kwargs: Any) -> Any:
    given = dict(zip(("params", "operation_model"), args, strict=False), **kwargs)
    params, operation = given["params"], given.get("operation_model")
    if operation is None or operation.service_model.service_name not in AWS_SERVICES:
        return await mode.call(wrapped, *args, **kwargs)
    baggage.strip(params["headers"])  # before the signature covers it
    request = await mode.call(wrapped, params, operation)

    def create_again(changes: dict[str, Any]) -> Any:
        return wrapped(params | changes, operation)

    request.outlay_origin = Origin("aws", sign=create_again)
    return request


async def _send(mode: Mode, wrapped: Any, endpoint: Any, args: Any, kwargs: Any) -> Any:
    request = args[0] if args else kwargs["request"]
    if origin := getattr(request, "outlay_origin", None):
        return await guard(BotocoreAttempt(mode, origin, request, wrapped))
    return await mode.call(wrapped, request)


class BotocoreAttempt(Attempt):
    def __init__(self, mode: Mode, origin: Origin, request: Any, send: Any) -> None:
        self.mode, self.origin = mode, origin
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
        assert self.origin.sign
        request = await self.mode.call(self.origin.sign, {"body": content, "url": url or self.url})
        baggage.strip(request.headers)
        return await self._send(request)

    def never_connected(self, error: BaseException) -> bool:
        if self.mode.blocking:
            return urllib3_response.never_connected(error)
        from outlay.hooks.http import aiohttp, httpx

        # aiobotocore also reports a lost connection as `EndpointConnectionError`.
        cause = error.__context__
        return aiohttp.never_connected(cause) or type(cause).__name__ in httpx.NEVER_CONNECTED

    async def read(self, response: Any) -> bytes:
        content: bytes = await self.mode.call(lambda: response.content)
        return content

    async def watch(self, response: Any, tap: Tap) -> Any:
        if response._content is not None:
            await tap.read_all(response._content)
        elif self.mode.blocking:
            response.raw = urllib3_response.TappedResponse(response.raw, tap)
        else:
            from outlay.hooks.http import aiohttp, httpx

            if hasattr(response.raw, "aiter_raw"):
                await httpx.watch(self.mode, response.raw, tap)
            else:
                await aiohttp.watch(response.raw, tap)
        return response
