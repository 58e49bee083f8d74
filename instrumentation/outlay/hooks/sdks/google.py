"""google-genai. It sends through httpx, aiohttp or requests, each of which has its own hook."""

from copy import copy
from typing import Any

from outlay.calls import tunnel
from outlay.calls.attempt import host_and_path
from outlay.errors import BudgetExhausted, OutlayError
from outlay.hooks.http.sending import Origin, claiming
from outlay.hooks.patching import part, patch, patch_in
from outlay.hooks.sdks import stainless
from outlay.modes import ASYNC, BLOCKING, Mode


def install(api_client: Any) -> None:
    client = part(api_client, "BaseApiClient")
    patch_in(BLOCKING, client, "_request_once", _request, ("http_request",))
    patch_in(ASYNC, client, "_async_request_once", _request, ("http_request",))


def install_interactions(base: Any) -> None:
    patch_in(BLOCKING, part(base, "BaseSDK"), "do_request", _interact, ("request",))
    patch_in(ASYNC, part(base, "AsyncBaseSDK"), "do_request_async", _interact, ("request",))


def install_v1_interactions(base_client: Any) -> None:
    stainless.install(base_client, lambda client: "google", above_retries="request")


def install_continuations(continuation: Any) -> None:
    """Where the SDK would resume an interaction after a refusal, or wrap it in its own error."""
    patch(continuation, "_interrupted_unary", _keep_refusal, ("error",))
    patch(part(continuation, "StreamContinuation"), "end_hop", _end_at_refusal, ("error",))


def install_socket(module: Any) -> None:
    patch_in(ASYNC, part(module, "InteractionWebSocketConnectionContext"), "_open", tunnel.leave)


def _end_at_refusal(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    error = args[0] if args else kwargs.get("error")
    if isinstance(error, OutlayError):
        raise error
    return wrapped(*args, **kwargs)


def _keep_refusal(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    interrupted = wrapped(*args, **kwargs)
    refusal = next((each for each in args if isinstance(each, OutlayError)), None)
    if isinstance(refusal, BudgetExhausted) and refusal.partial is None:
        refusal.partial = getattr(interrupted, "partial_interaction", None)
    # A copy, since the SDK raises what is returned from the refusal itself.
    return copy(refusal) if refusal else interrupted


async def _request(mode: Mode, wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    request = args[0] if args else kwargs["http_request"]
    body = request.data if isinstance(request.data, dict) else None
    with claiming(host_and_path(str(request.url))[1], Origin("google", body=body)):
        return await mode.call(wrapped, *args, **kwargs)


async def _interact(mode: Mode, wrapped: Any, sdk: Any, args: Any, kwargs: Any) -> Any:
    request = args[1] if len(args) > 1 else kwargs["request"]
    with claiming(request.url.path, Origin("google")):
        return await mode.call(wrapped, *args, **kwargs)
