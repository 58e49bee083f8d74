"""google-genai. It sends through httpx, aiohttp or requests, each of which has its own hook."""

from copy import copy
from functools import partial
from types import ModuleType
from typing import Any

from outlay.calls.attempt import Sender, host_and_path
from outlay.errors import BudgetExhausted, OutlayError
from outlay.hooks.http.sending import above_retries, sent_by
from outlay.hooks.patching import Patcher
from outlay.hooks.sdks import stainless
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode


def install(patcher: Patcher, api_client: ModuleType) -> None:
    for mode, name in ((BLOCKING, "_request_once"), (ASYNC, "_async_request_once")):
        patcher.wrap(api_client.BaseApiClient, name, in_mode(mode, _request), ("http_request",))


def install_interactions(patcher: Patcher, base: ModuleType) -> None:
    patcher.wrap(base.BaseSDK, "do_request", in_mode(BLOCKING, _interact), ("request",))
    patcher.wrap(base.AsyncBaseSDK, "do_request_async", in_mode(ASYNC, _interact), ("request",))


def install_v1_interactions(patcher: Patcher, base_client: ModuleType) -> None:
    stainless.install(patcher, base_client, lambda client: "google", "request")


def install_continuations(patcher: Patcher, module: ModuleType) -> None:
    """Here the SDK would resume an interaction after a refusal, or wrap it in its own error."""
    patcher.wrap(module, "_interrupted_unary", _keep_refusal, ("error",))
    patcher.wrap(module.StreamContinuation, "end_hop", _end_at_refusal, ("error",))


def install_socket(patcher: Patcher, module: ModuleType) -> None:
    connection = module.InteractionWebSocketConnectionContext
    patcher.wrap(connection, "_open", in_mode(ASYNC, above_retries))


async def _request(
    mode: Mode, original: Any, client: Any, /, http_request: Any, *args: Any, **kwargs: Any
) -> Any:
    body = http_request.data if isinstance(http_request.data, dict) else None
    send = partial(mode.call, original, client, http_request, *args, **kwargs)
    return await sent_by(Sender("google", body=body), host_and_path(str(http_request.url))[1], send)


async def _interact(mode: Mode, original: Any, sdk: Any, /, *args: Any, **kwargs: Any) -> Any:
    request = args[1] if len(args) > 1 else kwargs["request"]
    send = partial(mode.call, original, sdk, *args, **kwargs)
    return await sent_by(Sender("google"), request.url.path, send)


def _end_at_refusal(original: Any, continuation: Any, /, *args: Any, **kwargs: Any) -> Any:
    error = args[0] if args else kwargs.get("error")
    if isinstance(error, OutlayError):
        raise error
    return original(continuation, *args, **kwargs)


def _keep_refusal(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    interrupted = original(*args, **kwargs)
    refusal = next((each for each in args if isinstance(each, OutlayError)), None)
    if isinstance(refusal, BudgetExhausted) and refusal.partial is None:
        refusal.partial = getattr(interrupted, "partial_interaction", None)
    # The SDK raises this with the refusal as its cause, and an error must not be its own cause.
    return copy(refusal) if refusal else interrupted
