"""google-genai. It sends through httpx, aiohttp or requests, each of which has its own hook."""

from typing import Any

from outlay.calls.attempt import host_and_path
from outlay.calls.origin import Origin, claiming
from outlay.patching import part, patch_in
from outlay.waiting import ASYNC, BLOCKING, Mode


def install(api_client: Any) -> None:
    client = part(api_client, "BaseApiClient")
    patch_in(BLOCKING, client, "_request_once", _request, ("http_request",))
    patch_in(ASYNC, client, "_async_request_once", _request, ("http_request",))


def install_interactions(base: Any) -> None:
    patch_in(BLOCKING, part(base, "BaseSDK"), "do_request", _interact, ("request",))
    patch_in(ASYNC, part(base, "AsyncBaseSDK"), "do_request_async", _interact, ("request",))


async def _request(mode: Mode, wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    request = args[0] if args else kwargs["http_request"]
    body = request.data if isinstance(request.data, dict) else None
    with claiming(host_and_path(str(request.url))[1], Origin("google", body=body)):
        return await mode.call(wrapped, *args, **kwargs)


async def _interact(mode: Mode, wrapped: Any, sdk: Any, args: Any, kwargs: Any) -> Any:
    request = args[1] if len(args) > 1 else kwargs["request"]
    with claiming(request.url.path, Origin("google")):
        return await mode.call(wrapped, *args, **kwargs)
