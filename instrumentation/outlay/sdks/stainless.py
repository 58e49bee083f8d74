"""What openai and anthropic share, having been made by one generator."""

from collections.abc import Callable
from typing import Any

from outlay.calls import baggage, tunnel
from outlay.calls.origin import Origin, encode_json
from outlay.patching import part, patch, patch_in
from outlay.sdks.httpx import ORIGIN
from outlay.waiting import ASYNC, BLOCKING


def install(base_client: Any, provider_of: Callable[[Any], str], above_retries: str) -> None:
    """`above_retries` names the method that a refusal must get past, not to be retried."""
    encode = getattr(base_client, "openapi_dumps", encode_json)

    def build_request(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
        request = wrapped(*args, **kwargs)
        options = args[0] if args else kwargs["options"]
        # `extra_body` overrides the body, and may hold anything that the SDK can encode.
        is_plain = type(options.json_data) is dict and options.extra_json is None
        body = options.json_data if is_plain else None
        origin = Origin(provider_of(client), True, body, encode, client._prepare_request)
        request.extensions[ORIGIN] = origin
        baggage.strip(request.headers)  # before a signature covers it
        return request

    patch(part(base_client, "BaseClient"), "_build_request", build_request, ("options",))
    for mode, client in ((BLOCKING, "SyncAPIClient"), (ASYNC, "AsyncAPIClient")):
        patch_in(mode, part(base_client, client), above_retries, tunnel.leave, ("options",))
