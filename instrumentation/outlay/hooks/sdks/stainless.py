"""The SDKs that Stainless made: openai, anthropic and many others."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from outlay.calls.attempt import Sender, encode_json, strip_baggage
from outlay.hooks.http.sending import SENDER, above_retries
from outlay.hooks.patching import Patcher
from outlay.modes import ASYNC, BLOCKING, in_mode


def install_openai(patcher: Patcher, base_client: ModuleType) -> None:
    def provider_of(client: Any) -> str:
        return "azure" if hasattr(client, "_azure_ad_token") else "openai"

    install(patcher, base_client, provider_of, "request")


def install_anthropic(patcher: Patcher, base_client: ModuleType) -> None:
    # The newer method is below the SDK's middleware and its span, so that both see a refusal.
    has_attempts = hasattr(base_client.SyncAPIClient, "_attempt_request")
    method = "_attempt_request" if has_attempts else "request"
    install(patcher, base_client, lambda client: "anthropic", method)


def install_any(patcher: Patcher, base_client: ModuleType) -> None:
    """Any other package's requests stay plain HTTP. This only keeps it from retrying a refusal.

    The module may have no more than its name in common with Stainless's, and is then left alone.
    """
    for name in ("SyncAPIClient", "AsyncAPIClient"):
        client = vars(base_client).get(name)
        is_own = isinstance(client, type) and client.__module__ == base_client.__name__
        if is_own and hasattr(client, "_should_retry") and "request" in vars(client):
            mode = ASYNC if iscoroutinefunction(vars(client)["request"]) else BLOCKING
            patcher.wrap(client, "request", in_mode(mode, above_retries))


def install(
    patcher: Patcher, base_client: ModuleType, provider_of: Callable[[Any], str], retrying: str
) -> None:
    """`retrying` names the method that would retry a refusal, or report it as another error."""
    encode = getattr(base_client, "openapi_dumps", encode_json)

    def build_request(
        original: Any, client: Any, /, options: Any, *args: Any, **kwargs: Any
    ) -> Any:
        request = original(client, options, *args, **kwargs)
        # `extra_body` overrides the body, and may hold anything that the SDK can encode.
        is_plain = type(options.json_data) is dict and options.extra_json is None
        body = options.json_data if is_plain else None
        sender = Sender(provider_of(client), True, body, encode, client._prepare_request)
        request.extensions[SENDER] = sender
        strip_baggage(request.headers)  # before a signature covers it
        return request

    patcher.wrap(base_client.BaseClient, "_build_request", build_request, ("options",))
    for mode, client in (
        (BLOCKING, base_client.SyncAPIClient),
        (ASYNC, base_client.AsyncAPIClient),
    ):
        patcher.wrap(client, retrying, in_mode(mode, above_retries), ("options",))
