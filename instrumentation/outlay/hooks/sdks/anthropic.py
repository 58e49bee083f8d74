"""The anthropic package, with its clients for Bedrock, Vertex and the other clouds."""

from typing import Any

from outlay.hooks.patching import part
from outlay.hooks.sdks import stainless


def install(base_client: Any) -> None:
    # Below the SDK's middleware and its span, where it has them, so that both see the refusal.
    has_attempts = hasattr(part(base_client, "SyncAPIClient"), "_attempt_request")
    above_retries = "_attempt_request" if has_attempts else "request"
    stainless.install(base_client, lambda client: "anthropic", above_retries)
